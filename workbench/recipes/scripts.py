"""Writing a recipe's steps as Python."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.edits.arguments.user_code import Code
from workbench.edits.edit import Edit, arguments_of, python_call
from workbench.file_kinds import has_only_members, head_of
from workbench.recipes.recipe_file import RecipeStep
from workbench.saving.rule import Output, unless
from workbench.saving.transaction import saving

_FUTURE_IMPORT = "from __future__ import annotations"
_USAGE = '"""Usage: python THIS_FILE INPUT.onnx OUTPUT.onnx"""'
_ARRAYS_BESIDE = 'Path(__file__).with_suffix(".npz")'


@dataclass(frozen=True)
class Script:
    """A script that makes some steps on an ONNX file.

    Attributes:
        body: The statements that make the steps.
        arrays: The large arrays that they refer to, which go into a .npz file beside the script.
        has_definitions: Whether the body defines functions of the user's.
    """

    body: Sequence[str]
    arrays: Mapping[str, Any]
    has_definitions: bool

    @classmethod
    def of(cls, steps: Sequence[RecipeStep]) -> Script:
        """Write some steps as Python."""
        arrays: dict[str, Any] = {}
        body: list[str] = []
        has_definitions = False
        for step in steps:
            for definition in _definitions(step.edits):
                body.append(definition)
                has_definitions = True
            body.append(apply_line(step.edits, arrays))
        return cls(body, arrays, has_definitions)

    def outputs(self, path: Path) -> list[Output]:
        """List the files that `save` writes."""
        outputs = [Output(path, unless(_is_our_script, "a script that the workbench wrote"))]
        if self.arrays:
            outputs.append(Output(path.with_suffix(".npz"), unless(_is_our_arrays, "the arrays of a script")))
        return outputs

    def save(self, path: Path, *, overwrite: bool) -> None:
        """Write the script, and its arrays if it has any."""
        store = path.with_suffix(".npz")

        def write_text(scratch: Path, store_name: str) -> None:
            place = _ARRAYS_BESIDE if store_name == store.name else f"Path(__file__).with_name({store_name!r})"
            scratch.write_text(self._text(place), "utf-8")

        with saving(self.outputs(path), overwrite=overwrite) as transaction:
            if self.arrays:
                content = transaction.spare_file()
                with content.open("wb") as file:
                    np.savez(file, **self.arrays)
                transaction.add_pair(path, store, content, write_text)
            else:
                write_text(transaction.scratch_for(path), store.name)

    def _text(self, arrays_place: str) -> str:
        lines = [_USAGE, ""]
        if self.has_definitions:
            lines += [_FUTURE_IMPORT, ""]
        lines.append("import sys")
        if self.arrays:
            lines.append("from pathlib import Path")
        lines.append("")
        if self.arrays or "np.array(" in "".join(self.body):
            lines.append("import numpy as np")
        lines += ["import workbench as wb", ""]
        if self.arrays:
            lines.append(f"arrays = np.load({arrays_place})")
        lines += ["if len(sys.argv) != 3:", "    sys.exit(__doc__)", "graph = wb.load(sys.argv[1])"]
        return "\n".join([*lines, *self.body, "graph.save(sys.argv[2])", ""])


def apply_line(edits: Sequence[Edit], arrays: dict[str, Any] | None = None) -> str:
    """Write one step as Python. Large arrays are put into ``arrays``, and the code refers to them there."""
    calls = [f"wb.edits.{python_call(edit, arrays)}" for edit in edits]
    if len(calls) == 1:
        return f"graph = graph.apply({calls[0]})"
    arguments = "".join(f"    {call},\n" for call in calls)
    return f"graph = graph.apply(\n{arguments})"


def _is_our_script(path: Path) -> bool:
    return head_of(path).startswith(_USAGE.encode())


def _is_our_arrays(path: Path) -> bool:
    return has_only_members(path, r"values_\d+\.npy")


def _definitions(edits: Sequence[Edit]) -> Iterator[str]:
    """Yield the source of the user's functions that some edits need."""
    for edit in edits:
        for value in arguments_of(edit).values():
            if isinstance(value, Code) and value.definition:
                definition = value.definition.removeprefix(_FUTURE_IMPORT).strip()
                yield "\n" + re.sub(r"\n{4,}(?=def |class |@)", "\n\n\n", definition) + "\n\n"
