"""The JSON form of a recipe."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pydantic

from workbench.display import count
from workbench.edits.arguments.literals import Argument, json_for
from workbench.edits.edit import EDITS, Edit, arguments_of
from workbench.errors import LoadError, WorkbenchError, suggest
from workbench.file_formats import FileFormat
from workbench.file_kinds import refuse_lfs_pointer
from workbench.findings import mention
from workbench.graphs.draft import Target
from workbench.logs import ignoring
from workbench.options.definition import options_of
from workbench.options.export import ExportOptions, recordable
from workbench.recipes.fingerprints import Fingerprint
from workbench.saving.journal import finish_saves
from workbench.saving.rule import Output, own_files

FORMAT = FileFormat("onnx-workbench recipe", 1, "recipe")
_MAX_BYTES = 1_000_000_000


@dataclass(frozen=True)
class RecipeStep:
    """Edits that are made together."""

    edits: tuple[Edit, ...]
    _targets: Mapping[Target, Fingerprint] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return "; ".join(map(str, self.edits))


def targets_of(step: RecipeStep) -> Mapping[Target, Fingerprint]:
    """Return the fingerprint of each node and tensor that a step's edits named when it was recorded."""
    return step._targets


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
    export: dict[str, Any] = {}
    steps: list[_StoredStep]

    @pydantic.field_validator("export")
    @classmethod
    def _known_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = options_of(ExportOptions)
        for name in given:
            if name not in known:
                raise ValueError(f"there is no export option {name!r}")
        return given


def as_text(steps: Sequence[RecipeStep], export: Mapping[str, Any]) -> str:
    """Return a recipe as JSON text."""
    stored = [
        {
            "edits": [{"edit": type(edit).__name__, **json_for(arguments_of(edit))} for edit in step.edits],
            "targets": [{"kind": kind, "name": name, "was": was} for (kind, name), was in targets_of(step).items()],
        }
        for step in steps
    ]
    content = {
        "format": FORMAT.name,
        "version": FORMAT.version,
        "export": json_for(recordable(export)),
        "steps": stored,
    }
    return json.dumps(content, indent=2, default=str) + "\n"


def recipe_output(path: Path, steps: int | None = None) -> Output:
    """Describe a recipe that is to be written. Given its number of ``steps``, a widget asks before it loses some."""

    def objection(file: Path) -> str | None:
        reason = FORMAT.objection(file)
        if reason is None and steps is not None and own_files():
            with ignoring(LoadError, outcome="A damaged recipe has no steps to lose."):
                return fewer_steps(step_count(file), steps)
        return reason

    return Output(path, objection)


def fewer_steps(old: int, new: int) -> str | None:
    """Object to saving fewer steps over more."""
    return f"holds {count(old, 'step')}, and this would save only {new}" if new < old else None


def read(path: Path, *, trust: bool) -> tuple[Iterator[RecipeStep], dict[str, Any]]:
    """Read a recipe's steps, each of which may raise LoadError in its turn, and its export options. Nothing is run."""
    stored = FORMAT.read(_read_bytes(path), _Stored, path.name, pairs_hook=_object)
    steps = (_step(step, f"Step {number} of {path.name}", trust) for number, step in enumerate(stored.steps, 1))
    return steps, {name: _with_axis_numbers(value) for name, value in stored.export.items()}


def step_count(path: Path) -> int:
    """Count the steps in a recipe's file."""
    return len(FORMAT.read(_read_bytes(path), _Stored, path.name).steps)


def _read_bytes(path: Path) -> bytes:
    finish_saves(path.parent)
    refuse_lfs_pointer(path)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise LoadError(f"{path.name} is past the limit of {_MAX_BYTES:,} bytes.", code="past-limit")
        return path.read_bytes()
    except OSError as error:
        message = f"Can't read the recipe {path}: {error.strerror}."
        is_missing = isinstance(error, FileNotFoundError)
        raise LoadError(message, code="missing-file" if is_missing else "unreadable-file") from error


def _object(pairs: list[tuple[str, Any]]) -> Any:
    """Make a JSON object, refusing repeated keys, and unwrap the infinities and NaNs of `json_for`."""
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"{key} is given twice")
    return float(str(pairs[0][1])) if [key for key, _ in pairs] == ["$float"] else dict(pairs)


def _step(stored: _StoredStep, place: str, trust: bool) -> RecipeStep:
    edits = []
    for arguments in map(dict, stored.edits):
        kind = str(arguments.pop("edit", ""))
        if kind not in EDITS:
            raise LoadError(f"{place} has an unknown edit {kind!r}. {suggest(kind, EDITS)}", code="unknown-name")
        try:
            edit = EDITS[kind](**arguments)
        except (WorkbenchError, TypeError) as error:
            reason = str(error).replace(".__init__()", "")  # Python's own text for a missing or unknown argument
            raise LoadError(f"{place} is not valid. {reason}", code="damaged-file") from error
        if not trust and any(isinstance(item, Argument) and item.runs_code for item in arguments_of(edit).values()):
            message = f"{place} ({edit}) runs Python code, so it opens only with {mention('trust', True)}."
            raise LoadError(message, code="needs-trust")
        edits.append(edit)
    return RecipeStep(tuple(edits), {(target.kind, target.name): target.was for target in stored.targets})


def _with_axis_numbers(option: Any) -> Any:
    """Undo JSON's turning the keys of ``{"image": {0: "batch"}}`` into text."""
    if not isinstance(option, dict):
        return option
    return {name: _with_number_keys(axes) for name, axes in option.items()}


def _with_number_keys(axes: Any) -> Any:
    if not isinstance(axes, dict):
        return axes
    return {int(key) if key.removeprefix("-").isdecimal() else key: axis for key, axis in axes.items()}
