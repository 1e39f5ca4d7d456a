"""Choosing a factory's keyword arguments from the configs that were given, and from its checkpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import LoadError, listing, suggest
from workbench.files import StrPath
from workbench.findings import Finding, mention
from workbench.logs import ignoring
from workbench.models.checkpoints.reader import Checkpoint
from workbench.models.config_files import find_config_in, parse_config_text, read_config_file, unique_dict
from workbench.models.signature import parameters_of
from workbench.options.load import GivenConfig

Section = tuple[str, Mapping[str, Any]]  # its dotted path, which is empty for the top level, and its content

# The usual names of a parameter that takes the whole config as one object.
_WHOLE_CONFIG = ("cfg", "config", "conf", "args", "opt", "opts", "hparams", "params", "h")
_MODEL_SECTION = re.compile(r"(model|net|network|arch|architecture|generator)s?([_-]\w+)?", re.I)
_OTHER_SECTION = re.compile(r"data|aug|train|val|test|optim|sched|loss|log|transform(?!er)|preproc", re.I)
# Text that starts with NAME=, unless it is the path of a config file.
_KEYWORD_TEXT = re.compile(r"\s*[A-Za-z_]\w*\s*=(?!.*\.(?i:ya?ml|json)(:[\w.]+)?\s*$)")


@dataclass(frozen=True)
class _Factory:
    """What a factory's signature says about its arguments.

    Attributes:
        name: What the factory is called in messages.
        parameters: The names of its parameters, without ``*args`` and ``**kwargs``.
        required: Those that have no default.
        takes_any: Whether it has ``**kwargs``.
    """

    name: str
    parameters: list[str]
    required: list[str]
    takes_any: bool

    def parameter_for(self, key: object) -> str | None:
        """Return the parameter that a config's key means. Case is ignored, and ``-`` counts as ``_``."""
        if key in self.parameters:
            return str(key)
        normalized = str(key).strip().lower().replace("-", "_")
        return next((name for name in self.parameters if name.lower() == normalized), None)

    def keyword_for(self, key: Any) -> Any:
        """Return the keyword under which a config's key is passed, or None if the factory can't take it."""
        parameter = self.parameter_for(key)
        if parameter is None and self.takes_any and not str(key).startswith("_"):
            return key
        return parameter

    def check_keywords(self, given: Mapping[str, Any]) -> None:
        """Raise LoadError for a keyword that the factory doesn't take."""
        unknown = [key for key in given if key not in self.parameters]
        if unknown and not self.takes_any:
            advice = suggest(str(unknown[0]), self.parameters)
            raise LoadError(f"{self.name} takes no argument {unknown[0]!r}. {advice}", code="unknown-name")


def plain_arguments(config: GivenConfig) -> dict[str, Any]:
    """Merge configs without choosing among their keys, for a library's own constructor."""
    arguments: dict[str, Any] = {}
    for part in _parts(config):
        content = part if isinstance(part, Mapping) else read_config_file(part)[1]
        arguments.update(content)
    return arguments


def factory_arguments(
    function: Callable[..., Any], name: str, config: GivenConfig, checkpoint: Checkpoint | None
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """Gather a factory's arguments, with findings that say where they came from.

    Later sources override earlier ones: the checkpoint's hyper-parameters, a config file near the checkpoint (only
    if no file was given), and then each given config in order.
    """
    parameters = parameters_of(function)
    named = [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    factory = _Factory(
        name,
        parameters=[item.name for item in named],
        required=[item.name for item in named if item.default is item.empty],
        takes_any=any(item.kind is item.VAR_KEYWORD for item in parameters),
    )
    parts = _parts(config)
    arguments: dict[str, Any] = {}
    findings = []
    if checkpoint and parameters:
        arguments = {key: value for key, value in checkpoint.hyper_parameters().items() if key in factory.parameters}
        if arguments:
            message = f"Took {listing(arguments)} from the checkpoint's hyper_parameters."
            findings.append(Finding("load", message, code="config-used"))
        if all(isinstance(part, Mapping) for part in parts):
            known = set(arguments).union(*parts)  # type: ignore[arg-type]
            found = _found_near(checkpoint.path, factory, is_needed=not known >= set(factory.required))
            if found:
                taken, finding = found
                arguments.update(taken)
                findings.append(finding)
    for part in parts:
        if isinstance(part, Mapping):
            factory.check_keywords(part)
            arguments.update(part)
        else:
            taken, finding = _arguments_from_file(part, factory, was_given=True)
            arguments.update(taken)
            findings.append(finding)
    missing = [key for key in factory.required if key not in arguments]
    if missing:
        raise LoadError(
            f"{name} needs {listing(missing)}; give {mention('config')} a dict, or a YAML or JSON file.",
            code="bad-config",
        )
    return arguments, tuple(findings)


def _found_near(checkpoint: Path, factory: _Factory, *, is_needed: bool) -> tuple[dict[str, Any], Finding] | None:
    """Take arguments from a config beside the checkpoint, or else in the folder above it."""
    beside = find_config_in(checkpoint.parent, checkpoint)
    found = _arguments_from_file(beside, factory, was_given=False) if beside else None
    if found and found[0]:
        return found
    # The folder above may be anything, such as the home folder. So it stops no model that can do without it.
    harmless = (OSError,) if is_needed else (OSError, LoadError)
    with ignoring(*harmless, outcome="The config in the folder above the checkpoint is not used."):
        above = find_config_in(checkpoint.parent.parent, checkpoint)
        if above:
            taken, finding = _arguments_from_file(above, factory, was_given=False, by_path=True)
            if taken:
                return taken, finding
    return found


def _parts(config: GivenConfig) -> list[Mapping[str, Any] | StrPath]:
    """Turn the ``config`` option into a list of dicts and paths."""
    if config is None:
        return []
    given = config if isinstance(config, list | tuple) else [config]
    parts: list[Mapping[str, Any] | StrPath] = []
    for part in given:
        if not isinstance(part, Mapping | str | os.PathLike):
            message = "config must be a dict, the path of a YAML or JSON file, or a list of those."
            raise LoadError(message, code="bad-option")
        if isinstance(part, str) and _KEYWORD_TEXT.match(part):
            parts.append(parse_config_text(part))
        else:
            parts.append(part)
    return parts


def _arguments_from_file(
    file: StrPath, factory: _Factory, *, was_given: bool, by_path: bool = False
) -> tuple[dict[str, Any], Finding]:
    """Take a factory's arguments from a file. A file that the user gave has to hold at least one."""
    label, content = read_config_file(file)
    label = str(file) if by_path else label
    whole = next((key for key in factory.required if key in _WHOLE_CONFIG), None)
    if whole and whole not in content:
        finding = Finding("load", f"Took all of {label} as {whole}.", code="config-used")
        return {whole: _with_attributes(content)}, finding

    path, section = _best_section(content, factory, label)
    if not _count_parameters(section, factory):
        if was_given and not factory.takes_any:
            names = listing(factory.parameters) or "none"
            message = f"{label} has none of the arguments of {factory.name}, which are {names}."
            raise LoadError(message, code="bad-config")
        if not was_given and factory.parameters:
            section = {}
    keywords = {key: factory.keyword_for(key) for key in section}
    try:
        taken = unique_dict((keyword, section[key]) for key, keyword in keywords.items() if keyword)
    except ValueError as error:
        raise LoadError(f"In {label}, {error}.", code="bad-config") from error
    _check_values(taken, label)

    origin = f"{label}, section {path}" if path else label
    message = f"Took {listing(taken) or 'nothing'} from {origin}."
    unused = [str(key) for key, keyword in keywords.items() if not keyword]
    if unused:
        message += f" {factory.name} has no use for {listing(unused, 8)}."
    return taken, Finding("load", message, code="config-used")


def _best_section(content: Mapping[str, Any], factory: _Factory, label: str) -> Section:
    """Find the model's section of a training config: the one with most of the factory's parameters."""
    sections = _model_sections(list(_all_sections(content)), factory.name)
    most = max(_count_parameters(section, factory) for _, section in sections)
    best = [(path, section) for path, section in sections if _count_parameters(section, factory) == most]
    _, first_section = best[0]
    if most and any(section != first_section for _, section in best):
        paths = [path for path, _ in best]
        names = listing(path or "the top level" for path in paths)
        example = mention("config", f"{label}:{paths[-1]}")
        raise LoadError(
            f"Several sections of {label} fit {factory.name} ({names}); pick one, as in {example}.",
            code="ambiguous-choice",
        )
    return best[0]


def _count_parameters(section: Mapping[str, Any], factory: _Factory) -> int:
    return sum(1 for key in section if factory.parameter_for(key))


def _check_values(arguments: Mapping[str, Any], label: str) -> None:
    """Refuse a reference that leads nowhere, and a number that is written with a comma."""
    for key, value in arguments.items():
        if isinstance(value, str) and ("${" in value or re.fullmatch(r"-?\d+,\d+", value)):
            raise LoadError(
                f"In {label}, {key} is {value!r}, which is neither a number nor a reference into the file.",
                code="bad-config",
            )


def _all_sections(content: Mapping[str, Any], path: str = "") -> Iterator[Section]:
    yield path, content
    for key, value in content.items():
        if isinstance(value, Mapping):
            yield from _all_sections(value, f"{path}.{key}".lstrip("."))


def _model_sections(sections: list[Section], factory_name: str) -> list[Section]:
    """Keep the sections that may describe the model. In the others, ``width`` or ``scale`` means something else."""
    targeted = [path for path, section in sections if _target_of(section).endswith(f".{factory_name}")]
    if targeted:
        return [(path, section) for path, section in sections if _is_within(path, targeted)]
    named_as_model = [path for path, _ in sections if _MODEL_SECTION.fullmatch(path.rpartition(".")[2])]
    if named_as_model:
        return [(path, section) for path, section in sections if not path or _is_within(path, named_as_model)]
    return [(path, section) for path, section in sections if not _OTHER_SECTION.match(path)]


def _target_of(section: Mapping[str, Any]) -> str:
    """Return the class that a section says it configures, as Hydra's ``_target_`` does."""
    return str(section.get("_target_", section.get("target", "")))


def _is_within(path: str, parents: list[str]) -> bool:
    return any(f"{path}.".startswith(f"{parent}.") for parent in parents)


class _Attributes(dict[str, Any]):
    """A config that can be read both as ``cfg["width"]`` and as ``cfg.width``."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"The config has no {key}.")
        return self[key]


def _with_attributes(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return _Attributes({key: _with_attributes(item) for key, item in value.items()})
