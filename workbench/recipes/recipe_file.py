"""The JSON form of a recipe."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pydantic

from workbench.edits.arguments.literals import json_for
from workbench.edits.arguments.user_code import Code
from workbench.edits.edit import EDITS, Edit, arguments_of
from workbench.errors import LoadError, WorkbenchError, suggest
from workbench.findings import mention
from workbench.graphs.draft import Target
from workbench.recipes.fingerprints import Fingerprint

FORMAT, VERSION = "onnx-workbench recipe", 1
_MOST_BYTES = 1_000_000_000


@dataclass(frozen=True)
class RecipeStep:
    """Edits that are made together."""

    edits: tuple[Edit, ...]
    _targets: Mapping[Target, Fingerprint] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return "; ".join(map(str, self.edits))


class _Strict(pydantic.BaseModel, extra="forbid", defer_build=True):
    pass


class _StoredTarget(_Strict):
    kind: Literal["node", "tensor"]
    name: str
    was: dict[str, str]


class _StoredStep(_Strict):
    edits: list[dict[str, Any]] = pydantic.Field(min_length=1)
    targets: list[_StoredTarget] = []


class _Stored(_Strict):
    format: str
    version: int
    export: dict[
        Literal["dynamic", "opset", "exporter", "input_names", "output_names", "autocast", "workarounds"], Any
    ] = {}
    steps: list[_StoredStep]


def as_text(steps: Sequence[RecipeStep], export: Mapping[str, Any]) -> str:
    """Write a recipe."""
    stored = [
        {
            "edits": [{"edit": type(edit).__name__, **json_for(arguments_of(edit))} for edit in step.edits],
            "targets": [{"kind": kind, "name": name, "was": was} for (kind, name), was in step._targets.items()],
        }
        for step in steps
    ]
    content = {"format": FORMAT, "version": VERSION, "export": json_for(dict(export)), "steps": stored}
    return json.dumps(content, indent=2, default=str) + "\n"


def read(path: Path, *, trust: bool) -> tuple[tuple[RecipeStep, ...], dict[str, Any]]:
    """Read a recipe's steps and export options. Nothing in it is run."""
    content = _parse(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise LoadError(f'{path.name} is no recipe: it lacks "format": "{FORMAT}".', code="wrong-file-kind")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise LoadError(
            f"{path.name} is a recipe of version {version}, which needs a newer onnx-workbench.", code="newer-version"
        )
    try:
        stored = _Stored.model_validate(content)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise LoadError(
            f"{path.name} is not a valid recipe, at {place}: {problem['msg']}.", code="damaged-file"
        ) from error
    steps = tuple(_step(step, f"Step {number} of {path.name}", trust) for number, step in enumerate(stored.steps, 1))
    return steps, {name: _with_axis_numbers(value) for name, value in stored.export.items()}


def _parse(path: Path) -> Any:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is past the limit of {_MOST_BYTES:,} bytes")
        return json.loads(path.read_bytes(), object_pairs_hook=_object)
    except OSError as error:
        raise LoadError(f"Can't read the recipe {path}: {error.strerror}.", code="unreadable-file") from error
    except RecursionError as error:
        raise LoadError(f"{path.name} is nested too deeply for a recipe.", code="damaged-file") from error
    except ValueError as error:
        raise LoadError(f"{path.name} can't be read as a JSON recipe: {error}.", code="damaged-file") from error


def _object(pairs: list[tuple[str, Any]]) -> Any:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"{key} is given twice")
    return float(str(pairs[0][1])) if [key for key, _ in pairs] == ["$float"] else dict(pairs)


def _step(stored: _StoredStep, place: str, trust: bool) -> RecipeStep:
    edits = []
    for arguments in map(dict, stored.edits):
        if (kind := str(arguments.pop("edit", ""))) not in EDITS:
            raise LoadError(f"{place} has an unknown edit {kind!r}. {suggest(kind, EDITS)}", code="unknown-name")
        try:
            edits.append(edit := EDITS[kind](**arguments))
        except (WorkbenchError, TypeError) as error:
            raise LoadError(
                f"{place} is not valid. {str(error).replace('.__init__()', '')}", code="damaged-file"
            ) from error
        if not trust and any(isinstance(value, Code) for value in arguments_of(edit).values()):
            raise LoadError(
                f"{place} ({edit}) runs Python code, so it opens only with {mention('trust', True)}.",
                code="needs-trust",
            )
    return RecipeStep(tuple(edits), {(target.kind, target.name): target.was for target in stored.targets})


def _with_axis_numbers(option: Any) -> Any:
    """Undo JSON's turning the keys of ``{"image": {0: "batch"}}`` into text."""
    if not isinstance(option, dict):
        return option
    return {
        name: {int(at) if at.removeprefix("-").isdecimal() else at: axis for at, axis in axes.items()}
        if isinstance(axes, dict)
        else axes
        for name, axes in option.items()
    }
