"""A factory's keyword arguments, from a dict or from a YAML or JSON file."""

from __future__ import annotations

import ast
import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from workbench.errors import LoadError, first_line, listing, suggest
from workbench.files import StrPath, split_section
from workbench.findings import Finding, mention
from workbench.inputs.parsing import split_keywords
from workbench.models.checkpoints.reader import Checkpoint
from workbench.models.signature import parameters_of
from workbench.options.load import GivenConfig

Section = tuple[str, Mapping[str, Any]]

_WHOLE_CONFIG = ("cfg", "config", "conf", "args", "opt", "opts", "hparams", "params", "h")
_MODEL_SECTION = re.compile(r"(model|net|network|arch|architecture|generator)s?([_-]\w+)?", re.I)
_OTHER_SECTION = re.compile(r"data|aug|train|val|test|optim|sched|loss|log|transform(?!er)|preproc", re.I)
_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_BYTES, _MOST_VALUES, _MAX_DEPTH = 2_000_000, 500_000, 40
_TYPED = re.compile(r"\s*[A-Za-z_]\w*\s*=(?!.*\.(?i:ya?ml|json)(:[\w.]+)?\s*$)")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


class _Loader(yaml.SafeLoader):
    """YAML as training code writes it: ``1e-5`` is a number, tuples are allowed, and a key may not repeat."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<")
        return super().construct_mapping(node, deep)

    def construct_tuple(self, node: Any) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node))


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_tuple)


def plain_arguments(config: GivenConfig) -> dict[str, Any]:
    """Merge configs whole, for a library's own constructor."""
    parts = (part if isinstance(part, Mapping) else _read_section(part)[1] for part in _parts(config))
    return {key: value for part in parts for key, value in part.items()}


def factory_arguments(
    factory: Callable[..., Any], name: str, config: GivenConfig, checkpoint: Checkpoint | None
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """Gather a factory's arguments. Without a file among the configs, one beside the checkpoint is used."""
    parameters = parameters_of(factory)
    named = {item.name: item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)}
    takes_any = any(item.kind is item.VAR_KEYWORD for item in parameters)
    parts = _parts(config)
    found = (
        _beside(checkpoint.path) if checkpoint and parameters and all(isinstance(p, Mapping) for p in parts) else None
    )
    stored = checkpoint.hyper_parameters() if checkpoint and parameters else {}
    arguments = {key: value for key, value in stored.items() if key in named}
    findings = (
        [Finding("load", f"Took {listing(arguments)} from the checkpoint's hyper_parameters.", code="config-used")]
        if arguments
        else []
    )
    whole = next((key for key, item in named.items() if key in _WHOLE_CONFIG and item.default is item.empty), None)
    for part in [found, *parts] if found else parts:
        if isinstance(part, Mapping):
            for key in () if takes_any else part.keys() - named.keys():
                raise LoadError(f"{name} takes no argument {key!r}. {suggest(str(key), named)}", code="unknown-name")
            arguments |= part
        elif whole and whole not in (content := _read_section(part))[1]:
            arguments[whole] = _with_attributes(content[1])
            findings.append(Finding("load", f"Took all of {content[0]} as {whole}.", code="config-used"))
        else:
            taken, finding = _from_file(part, name, list(named), takes_any, required=part is not found)
            arguments |= taken
            findings.append(finding)
    if lacking := [
        key for key, item in named.items() if item.default is inspect.Parameter.empty and key not in arguments
    ]:
        raise LoadError(
            f"{name} needs {listing(lacking)}; give {mention('config')} a dict, or a YAML or JSON file.",
            code="bad-config",
        )
    return arguments, tuple(findings)


def _parts(config: GivenConfig) -> list[Mapping[str, Any] | StrPath]:
    parts = list(config) if isinstance(config, list | tuple) else [] if config is None else [config]
    if not all(isinstance(part, Mapping | str | os.PathLike) for part in parts):
        raise LoadError(
            "config must be a dict, the path of a YAML or JSON file, or a list of those.", code="bad-option"
        )
    return [_typed(part) if isinstance(part, str) and _TYPED.match(part) else part for part in parts]  # type: ignore[misc]


def _typed(text: str) -> dict[str, Any]:
    """Read ``width=64, blocks=[2, 2]``."""
    try:
        return _unique((name, _typed_value(value)) for name, value in split_keywords(text))
    except (ValueError, yaml.YAMLError) as error:
        raise LoadError(f"The config {text!r} can't be read: {first_line(error)}.", code="bad-config") from error


def _typed_value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return yaml.load(text, _Loader)


def _beside(checkpoint: Path) -> Path | None:
    files = sorted(file for file in checkpoint.parent.iterdir() if file.suffix.lower() in _SUFFIXES)
    for stem in (checkpoint.stem.lower(), "config", "hparams"):
        if len(matches := [file for file in files if file.stem.lower() == stem]) > 1:
            names = listing(file.name for file in matches)
            raise LoadError(
                f"Several configs lie beside {checkpoint.name} ({names}); pick one with {mention('config')}.",
                code="ambiguous-choice",
            )
        if matches:
            return matches[0]
    return None


def _from_file(
    given: StrPath, name: str, parameters: Sequence[str], takes_any: bool, *, required: bool
) -> tuple[dict[str, Any], Finding]:
    label, content = _read_section(given)

    def parameter(key: object) -> str | None:
        spelt = str(key).strip().lower().replace("-", "_")
        return str(key) if key in parameters else next((item for item in parameters if item.lower() == spelt), None)

    # A training config has a section for the model. It is the one with most of the factory's parameters.
    sections = _about_the_model(list(_sections(content)), name)
    scored = [(sum(1 for key in section if parameter(key)), path, section) for path, section in sections]
    most = max(score for score, _, _ in scored)
    best = [(path, section) for score, path, section in scored if score == most]
    path, section = best[0]
    if most and any(other != section for _, other in best):
        names = listing(path or "the top level" for path, _ in best)
        last = mention("config", f"{label}:{best[-1][0]}")
        raise LoadError(
            f"Several sections of {label} fit {name} ({names}); pick one, as in {last}.",
            code="ambiguous-choice",
        )
    if not most and not takes_any and required:
        raise LoadError(
            f"{label} has none of the arguments of {name}, which are {listing(parameters) or 'none'}.",
            code="bad-config",
        )
    if not most and not required and parameters:
        section = {}
    keys = {key: parameter(key) or (key if takes_any and not str(key).startswith("_") else None) for key in section}
    try:
        taken = _unique((own, section[key]) for key, own in keys.items() if own)
    except ValueError as error:
        raise LoadError(f"In {label}, {error}.", code="bad-config") from error
    for key, value in taken.items():
        if isinstance(value, str) and ("${" in value or re.fullmatch(r"-?\d+,\d+", value)):
            raise LoadError(
                f"In {label}, {key} is {value!r}, which is neither a number nor a reference into the file.",
                code="bad-config",
            )
    unused = [str(key) for key, own in keys.items() if not own]
    message = f"Took {listing(taken) or 'nothing'} from {label}{f', section {path}' if path else ''}."
    return taken, Finding(
        "load", message + (f" {name} has no use for {listing(unused, 8)}." if unused else ""), code="config-used"
    )


def _about_the_model(sections: list[Section], name: str) -> list[Section]:
    """Leave out the sections of a training config whose ``width`` or ``scale`` means something else."""
    targeted = [
        path
        for path, section in sections
        if str(section.get("_target_", section.get("target", ""))).endswith(f".{name}")
    ]
    models = targeted or [path for path, _ in sections if _MODEL_SECTION.fullmatch(path.rpartition(".")[2])]
    if models:
        return [
            item
            for item in sections
            if (not item[0] and not targeted) or any(f"{item[0]}.".startswith(f"{path}.") for path in models)
        ]
    return [item for item in sections if not _OTHER_SECTION.match(item[0])]


class _Attributes(dict[str, Any]):
    """A config that reads as ``cfg["width"]`` and as ``cfg.width``."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"The config has no {key}.")
        return self[key]


def _with_attributes(value: Any) -> Any:
    return (
        _Attributes({key: _with_attributes(item) for key, item in value.items()})
        if isinstance(value, Mapping)
        else value
    )


def _sections(content: Mapping[str, Any], path: str = "") -> Iterator[Section]:
    yield path, content
    for key, value in content.items():
        if isinstance(value, Mapping):
            yield from _sections(value, f"{path}.{key}".lstrip("."))


def _read_section(given: StrPath) -> tuple[str, Mapping[str, Any]]:
    path, section = split_section(given)
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is past the limit of {_MOST_BYTES:,} bytes")
        data = path.read_bytes()
        root = (
            json.loads(data, object_pairs_hook=_unique) if path.suffix.lower() == ".json" else yaml.load(data, _Loader)
        )
        content = _look_up(_resolved(root, root, iter(range(_MOST_VALUES))), section)
    except OSError as error:
        raise LoadError(f"Can't read the config {path}: {error.strerror}.", code="unreadable-file") from error
    except KeyError as error:
        raise LoadError(f"{path.name} has no section {section!r}.", code="unknown-name") from error
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise LoadError(
            f"The config {path.name} can't be read: {' '.join(str(error).split())[:300]}.", code="bad-config"
        ) from error
    if not isinstance(content, Mapping):
        raise LoadError(
            f"The config {path.name} {'is empty' if content is None else 'holds no names with values'}.",
            code="bad-config",
        )
    return path.name, content


def _resolved(value: Any, root: Any, budget: Iterator[int], depth: int = 0) -> Any:
    """Copy a config with its ``${a.b}`` references filled in. YAML's aliases can make a small file endless."""
    if next(budget, None) is None or depth > _MAX_DEPTH:
        raise ValueError(f"it is past the limit of {_MOST_VALUES:,} values or {_MAX_DEPTH} levels")
    if isinstance(value, Mapping):
        return {key: _resolved(item, root, budget, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_resolved(item, root, budget, depth + 1) for item in value)
    if isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
        try:
            return _resolved(_look_up(root, reference[1]), root, budget, depth + 1)
        except KeyError:
            return value  # an error only if the factory needs it
    return value


def _look_up(content: Any, path: str | None) -> Any:
    for key in path.split(".") if path else ():
        content = (content if isinstance(content, Mapping) else {})[key]
    return content


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key} is given twice")
        mapping[key] = value
    return mapping
