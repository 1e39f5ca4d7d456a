"""build.toml: defaults, and rules for models by name or glob."""

from __future__ import annotations

import fnmatch
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pydantic

from workbench.edits.arguments.types import Names
from workbench.errors import InputError, first_line, listing, suggest
from workbench.findings import Finding, mention
from workbench.number_formats import FP32, HALF_FORMATS, format_named
from workbench.options.build import BuildSettings, read_path
from workbench.options.checking import checked
from workbench.options.definition import option, options_of
from workbench.precision.change import DEFAULT_TOLERANCE

VERSION = 1
_MOST_BYTES = 1_000_000
PRECISIONS = (FP32.short, *(item.short for item in HALF_FORMATS.values()))

Keys = Mapping[str, Any]  # some of a rule's fields, checked


def _precision(given: Any) -> str:
    found = format_named(str(given))
    if found is None or found.short not in PRECISIONS:
        raise ValueError(f"it should be one of {listing(map(repr, PRECISIONS))}")
    return found.short


@dataclass(frozen=True, kw_only=True)
class Rule(BuildSettings):
    """All that a config can say about one model: the settings of its build, and the conversion that comes first."""

    skip: bool = option(False, "Leave the model out.")
    precision: str = option(FP32.short, "The precision to convert to.", read=_precision)
    keep_fp32: Names = option((), "The operators, nodes or modules that stay in fp32.")
    inputs: Path | None = option(None, "Real inputs, with which the nodes that need fp32 are found.", read=read_path)
    tolerance: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] = option(
        DEFAULT_TOLERANCE, "The relative L2 error that the conversion may cause."
    )


@dataclass(frozen=True)
class Config:
    """The rules of a file. Of several that fit a model, a later glob beats an earlier one, and a name beats all."""

    defaults: Keys = field(default_factory=dict)
    rules: Mapping[str, Keys] = field(default_factory=dict)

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
        if not trust and any(rule.get("plugins") for rule in (defaults, *rules.values())):
            raise InputError(
                f"{path.name} names plugin libraries, which run code; allow that with {mention('trust', True)}.",
                code="needs-trust",
            )
        return cls(defaults, rules)

    def keys_for(self, file: Path, overrides: Keys) -> Keys:
        """Merge all that is set for a model. ``overrides`` beat the defaults, and the rules beat both."""
        fitting = sorted((name for name in self.rules if _fits(name, file)), key=lambda name: _is_name_of(name, file))
        layers = [self.defaults, overrides, *(self.rules[name] for name in fitting)]
        return {key: value for layer in layers for key, value in layer.items()}

    def rule_for(self, file: Path, overrides: Keys) -> tuple[Rule, frozenset[str]]:
        """Return a model's rule, and the keys that were set for it by name rather than along with other models."""
        own = frozenset(key for name, keys in self.rules.items() if _is_name_of(name, file) for key in keys)
        return Rule(**self.keys_for(file, overrides)), own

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


def read_rule(table: Any, place: str, folder: Path = Path()) -> Keys:
    """Check a table of options. Relative paths start at ``folder``."""
    given = _keys_checked(table, list(options_of(Rule)), place)
    try:
        return checked(Rule, given, folder)
    except InputError as error:
        raise InputError(f"{place}: {error}", code=error.findings[0].code) from None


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
    found: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.strip().lower().replace("-", "_")) not in known:
            is_dotted = isinstance(value, dict) and "[models." in place
            advice = 'A name with a dot needs quotes: [models."net.v2"].' if is_dotted else suggest(name, known)
            advice = "It belongs under [defaults]." if name in options_of(Rule) else advice
            raise InputError(f"{place}: there is no key {key!r}. {advice}", code="unknown-name")
        if name in found:
            raise InputError(f"{place}: {name} is given twice.", code="bad-config")
        found[name] = value
    return found


def _is_name_of(name: str, file: Path) -> bool:
    return name.strip().lower() in (file.stem.lower(), file.name.lower())


def _fits(name: str, file: Path) -> bool:
    pattern = name.strip().lower()
    return _is_name_of(name, file) or any(fnmatch.fnmatchcase(text.lower(), pattern) for text in (file.stem, file.name))
