"""Reading a config: a YAML or JSON file, or typed text such as ``width=64, depth=4``."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from workbench.errors import LoadError, first_line, listing
from workbench.file_kinds import refuse_lfs_pointer
from workbench.files import StrPath, split_section
from workbench.finding_codes import Code
from workbench.findings import mention
from workbench.inputs.parsing import split_keywords
from workbench.logs import ignoring

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_BYTES = 2_000_000
_MAX_VALUES = 500_000
_MAX_DEPTH = 40
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


class _Loader(yaml.SafeLoader):
    """YAML as training code writes it: ``1e-5`` is a number, tuples are allowed, and a key may not repeat."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
        unique_dict((key, None) for key in keys)  # raises if a key repeats
        return super().construct_mapping(node, deep)

    def construct_tuple(self, node: Any) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node))


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_tuple)


def parse_config_text(text: str) -> dict[str, Any]:
    """Parse a typed config such as ``width=64, blocks=[2, 2]``."""
    try:
        return unique_dict((name, _parse_value(value)) for name, value in split_keywords(text))
    except (ValueError, yaml.YAMLError) as error:
        raise LoadError(f"The config {text!r} can't be read: {first_line(error)}.", code="bad-config") from error


def _parse_value(text: str) -> Any:
    with ignoring(ValueError, SyntaxError, outcome="A config value is not a Python literal, so it is read as YAML."):
        return ast.literal_eval(text)
    return yaml.load(text, _Loader)


def find_config_in(folder: Path, checkpoint: Path) -> Path | None:
    """Find a checkpoint's config in a folder: one with the same stem, or else ``config`` or ``hparams``."""
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in _SUFFIXES and file.is_file())
    for stem in (checkpoint.stem.lower(), "config", "hparams"):
        matches = [file for file in files if file.stem.lower() == stem]
        if len(matches) > 1:
            names = listing(file.name for file in matches)
            place = "beside" if folder == checkpoint.parent else "in the folder above"
            raise LoadError(
                f"Several configs lie {place} {checkpoint.name} ({names}); pick one with {mention('config')}.",
                code="ambiguous-choice",
            )
        if matches:
            return matches[0]
    return None


def read_config_file(given: StrPath) -> tuple[str, Mapping[str, Any]]:
    """Read ``FILE`` or ``FILE:SECTION``, and return the file's name and the content."""
    path, section = split_section(given)
    try:
        root = _parse_file(path)
        content = _look_up(_resolve_references(root, root, iter(range(_MAX_VALUES))), section)
    except OSError as error:
        code: Code = "missing-file" if isinstance(error, FileNotFoundError) else "unreadable-file"
        raise LoadError(f"Can't read the config {path}: {error.strerror}.", code=code) from error
    except KeyError as error:
        raise LoadError(f"{path.name} has no section {section!r}.", code="unknown-name") from error
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:300]
        raise LoadError(f"The config {path.name} can't be read: {reason}.", code="bad-config") from error
    if not isinstance(content, Mapping):
        problem = "is empty" if content is None else "holds no names with values"
        raise LoadError(f"The config {path.name} {problem}.", code="bad-config")
    return path.name, content


def _parse_file(path: Path) -> Any:
    refuse_lfs_pointer(path)
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is past the limit of {_MAX_BYTES:,} bytes")
    data = path.read_bytes()
    if path.suffix.lower() == ".json":
        return json.loads(data, object_pairs_hook=unique_dict)
    return yaml.load(data, _Loader)


def _resolve_references(value: Any, root: Any, budget: Iterator[int], depth: int = 0) -> Any:
    """Copy a config with its ``${a.b}`` references filled in.

    Each value takes one item from ``budget``, because YAML's aliases can make a small file expand without end.
    """
    if next(budget, None) is None or depth > _MAX_DEPTH:
        raise ValueError(f"it is past the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels")
    if isinstance(value, Mapping):
        return {key: _resolve_references(item, root, budget, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_resolve_references(item, root, budget, depth + 1) for item in value)
    reference = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    if reference:
        # It becomes an error later, if the factory needs this value.
        with ignoring(KeyError, outcome="A reference in the config leads nowhere, so it stays as text."):
            return _resolve_references(_look_up(root, reference[1]), root, budget, depth + 1)
    return value


def _look_up(content: Any, dotted_path: str | None) -> Any:
    if not dotted_path:
        return content
    for key in dotted_path.split("."):
        if not isinstance(content, Mapping):
            raise KeyError(key)
        content = content[key]
    return content


def unique_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Make a dict, or raise ValueError if a key repeats."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key} is given twice")
        mapping[key] = value
    return mapping
