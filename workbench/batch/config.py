"""build.toml: defaults, and rules for models by name or glob."""

from __future__ import annotations

import fnmatch
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator

from workbench.edits.arguments.types import Names
from workbench.errors import InputError, first_line, suggest
from workbench.findings import Finding, mention
from workbench.options.build import BuildOptions, FilePath, complaint

VERSION = 1
_MOST_BYTES = 1_000_000
_SPELLINGS = {"float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}


def _precision(given: Any) -> Any:
    return _SPELLINGS.get(word := str(given).strip().lower(), word)


class Rule(BuildOptions, frozen=True):
    """All that can be said of one model: the options of `build`, and what comes before it."""

    skip: bool = False
    precision: Annotated[Literal["fp32", "fp16", "bf16"], BeforeValidator(_precision)] = "fp32"
    keep_fp32: Names = ()
    inputs: FilePath | None = None
    tolerance: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] = 1e-2

    @property
    def settings(self) -> BuildOptions:
        """The options of `build` alone."""
        return BuildOptions.model_construct(**{name: getattr(self, name) for name in BuildOptions.model_fields})


@dataclass(frozen=True)
class Config:
    """The rules of a file. Of several that fit, a later glob beats an earlier one, and a name beats all."""

    defaults: Rule = field(default_factory=Rule)
    rules: Mapping[str, Rule] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path, *, trust: bool) -> Config:
        """Read a file, or raise InputError with the cause."""
        data = _keys_checked(_parse(path), ("version", "defaults", "models"), path.name)
        if not data:
            raise InputError(
                f"{path.name} has no settings; leave the config out to build with the defaults.", code="bad-config"
            )
        if (version := data.get("version", VERSION)) != VERSION:
            raise InputError(
                f"{path.name} has version {version!r}, and this onnx-workbench reads version = {VERSION}.",
                code="newer-version",
            )
        if not isinstance(models := data.get("models", {}), dict):
            raise InputError(f"{path.name}: write a table [models.NAME] for each rule.", code="bad-config")
        defaults = read_rule(data.get("defaults", {}), f"{path.name}, [defaults]", path.parent)
        rules = {name: read_rule(table, f"{path.name}, [models.{name}]", path.parent) for name, table in models.items()}
        if not trust and any(rule.plugins for rule in (defaults, *rules.values())):
            raise InputError(
                f"{path.name} names plugin libraries, which run code; allow that with {mention('trust', True)}.",
                code="needs-trust",
            )
        return cls(defaults, rules)

    def rule_for(self, file: Path, overrides: Rule) -> tuple[Rule, frozenset[str]]:
        """Give a model's rule, and the keys that were set for it by name and not along with other models."""
        fitting = sorted((name for name in self.rules if _fits(name, file)), key=lambda name: _is_name_of(name, file))
        layers = [self.defaults, overrides, *(self.rules[name] for name in fitting)]
        merged = {key: getattr(rule, key) for rule in layers for key in rule.model_fields_set}
        own = frozenset(key for name in fitting if _is_name_of(name, file) for key in self.rules[name].model_fields_set)
        return Rule.model_construct(**merged), own

    def idle_rules(self, files: Sequence[Path]) -> list[Finding]:
        """Name the rules that fit no file."""
        names = [file.stem for file in files]
        idle = (name for name in self.rules if not any(_fits(name, file) for file in files))
        return [
            Finding(
                "build", f"The rule [models.{name}] matches no model. {suggest(name, names)}", code="setting-ignored"
            )
            for name in idle
        ]


def read_rule(table: Any, place: str, folder: Path = Path()) -> Rule:
    """Check a table of options. Relative paths start at ``folder``."""
    try:
        return Rule.model_validate(_keys_checked(table, list(Rule.model_fields), place), context=folder)
    except pydantic.ValidationError as error:
        raise InputError(f"{place}: {complaint(error)}", code="bad-option") from None
    except InputError as error:
        raise error if str(error).startswith(place) else InputError(f"{place}: {error}", code="bad-option") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path.name} is larger than the limit of 1 MB for a build config.", code="past-limit")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.", code="unreadable-file") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text; save it with that encoding.", code="bad-config") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = 'Text needs quotes, as do globs in a table\'s name: [models."warp*"].'
        raise InputError(f"{path.name} is not valid TOML: {first_line(error)}. {advice}", code="bad-config") from error


def _keys_checked(table: Any, known: Sequence[str], place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f'{place} must be a table of settings, such as precision = "fp16".', code="bad-config")
    checked: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.strip().lower().replace("-", "_")) not in known:
            is_dotted = isinstance(value, dict) and "[models." in place
            advice = 'A name with a dot needs quotes: [models."net.v2"].' if is_dotted else suggest(name, known)
            advice = "It belongs under [defaults]." if name in Rule.model_fields else advice
            raise InputError(f"{place}: there is no key {key!r}. {advice}", code="unknown-name")
        if name in checked:
            raise InputError(f"{place}: {name} is given twice.", code="bad-config")
        checked[name] = value
    return checked


def _is_name_of(name: str, file: Path) -> bool:
    return name.strip().lower() in (file.stem.lower(), file.name.lower())


def _fits(name: str, file: Path) -> bool:
    pattern = name.strip().lower()
    return _is_name_of(name, file) or any(fnmatch.fnmatchcase(text.lower(), pattern) for text in (file.stem, file.name))
