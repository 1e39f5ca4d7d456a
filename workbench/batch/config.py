"""build.toml: defaults, and rules for models by name or glob."""

from __future__ import annotations

import dataclasses
import fnmatch
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pydantic

from workbench.comparison.accuracy.goal import Goal
from workbench.comparison.accuracy.task_metrics import METRICS
from workbench.edits.arguments.types import Names
from workbench.errors import InputError, first_line, listing, suggest
from workbench.file_kinds import refuse_lfs_pointer
from workbench.findings import Finding, mention
from workbench.number_formats import FP32, HALF_FORMATS, QUANTIZED_FORMATS, format_named, quantized_format_named
from workbench.options.build import BuildSettings, read_path
from workbench.options.checking import checked
from workbench.options.definition import option, options_of

VERSION = 1
_MOST_BYTES = 1_000_000
PRECISIONS = (FP32.short, *(item.short for item in HALF_FORMATS.values()), *QUANTIZED_FORMATS)

Keys = Mapping[str, Any]  # some of a rule's fields, checked


def read_precision(given: Any) -> str:
    """Return a precision's short name, or raise ValueError."""
    found = quantized_format_named(str(given)) or format_named(str(given))
    if found is None or found.short not in PRECISIONS:
        raise ValueError(f"it should be one of {listing(map(repr, PRECISIONS))}")
    return found.short


def _metric(given: Any) -> str | None:
    if given is None:
        return None
    try:
        Goal(0, str(given))
    except InputError as error:
        raise ValueError(f"it should be one of {listing(map(repr, METRICS))}") from error
    return str(given)


@dataclass(frozen=True, kw_only=True)
class Rule(BuildSettings):
    """All that a config can say about one model: the settings of its build, and the conversion that comes first."""

    skip: bool = option(False, "Leave the model out.")
    precision: str = option(FP32.short, "The precision to convert to.", read=read_precision)
    keep_fp32: Names = option((), "The operators, nodes or modules that stay in fp32.")
    inputs: Path | None = option(None, "Real inputs, with which the nodes that need fp32 are found.", read=read_path)
    tolerance: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] | None = option(
        None, "The relative L2 error that the conversion may cause, or the drop of the metric."
    )
    metric: str | None = option(None, "The metric whose drop the tolerance bounds.", read=_metric)


@dataclass(frozen=True)
class Config:
    """The defaults and the rules of a config file.

    Where several rules match a model and set the same key, a rule with the model's own name wins. Among globs, the
    one that comes last in the file wins.
    """

    defaults: Keys = field(default_factory=dict)
    rules: Mapping[str, Keys] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path, *, trust: bool) -> Config:
        """Read a file, or raise InputError with the cause."""
        data = _keys_checked(_parse(path), ("version", "defaults", "models"), path.name)
        if not data:
            message = f"{path.name} has no settings; leave the config out to build with the defaults."
            raise InputError(message, code="bad-config")
        version = data.get("version", VERSION)
        if version != VERSION:
            message = f"{path.name} has version {version!r}, and this onnx-workbench reads version = {VERSION}."
            raise InputError(message, code="newer-version")
        models = data.get("models", {})
        if not isinstance(models, dict):
            raise InputError(f"{path.name}: write a table [models.NAME] for each rule.", code="bad-config")
        defaults = read_rule(data.get("defaults", {}), f"{path.name}, [defaults]", path.parent)
        rules = {
            name: read_rule(table, f"{path.name}, [models.{name}]", path.parent, is_for_model=True)
            for name, table in models.items()
        }
        if not trust and any(rule.get("plugins") for rule in (defaults, *rules.values())):
            message = f"{path.name} names plugin libraries, which run code; allow that with {mention('trust', True)}."
            raise InputError(message, code="needs-trust")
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

    def unused_rules(self, files: Sequence[Path]) -> list[Finding]:
        """Return a finding for each rule that matches no file."""
        model_names = [file.stem for file in files]
        findings = []
        for name in self.rules:
            if not any(_fits(name, file) for file in files):
                message = f"The rule [models.{name}] matches no model. {suggest(name, model_names)}"
                findings.append(Finding("build", message, code="setting-ignored"))
        return findings


def read_rule(table: Any, place: str, folder: Path = Path(), *, is_for_model: bool = False) -> Keys:
    """Check a table of options, and convert its values to their types.

    Args:
        table: The options by name.
        place: Where they come from, for error messages.
        folder: Where relative paths start.
        is_for_model: The table is a ``[models.NAME]`` of a config.
    """
    given = _keys_checked(table, list(options_of(Rule)), place, is_for_model=is_for_model)
    try:
        return checked(Rule, given, folder)
    except InputError as error:
        cause = error.findings[0]
        raise InputError(dataclasses.replace(cause, message=f"{place}: {cause.message}")) from None


def _parse(path: Path) -> dict[str, Any]:
    refuse_lfs_pointer(path, InputError)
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


def _keys_checked(table: Any, known: Sequence[str], place: str, *, is_for_model: bool = False) -> dict[str, Any]:
    """Return a table with its keys in lower case and with underscores. An unknown or repeated key is an error."""
    if not isinstance(table, dict):
        raise InputError(f'{place} must be a table of settings, such as precision = "fp16".', code="bad-config")
    found: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name not in known:
            if name in options_of(Rule):
                advice = "It belongs under [defaults]."
            elif is_for_model and isinstance(value, dict):  # TOML reads [models.net.v2] as a table inside net
                advice = 'A name with a dot needs quotes: [models."net.v2"].'
            else:
                advice = suggest(name, known)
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
