"""Writing a recipe's steps as Python."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.edits.arguments.user_code import Code
from workbench.edits.edit import Edit, arguments_of, python_call
from workbench.files import replacing
from workbench.recipes.recipe_file import RecipeStep

_FUTURE_IMPORT = "from __future__ import annotations"


def write_script(steps: Sequence[RecipeStep], path: Path) -> None:
    """Write a script that makes the steps on an ONNX file. Large arrays go into a .npz file beside it."""
    arrays: dict[str, Any] = {}
    body: list[str] = []
    has_definitions = False
    for step in steps:
        for definition in _definitions(step.edits):
            body.append(definition)
            has_definitions = True
        body.append(apply_line(step.edits, arrays))
    lines = [
        *_header(has_definitions=has_definitions, loads_arrays=bool(arrays), makes_arrays="np.array(" in "".join(body)),
        "if len(sys.argv) != 3:",
        "    sys.exit(__doc__)",
        "graph = wb.load(sys.argv[1])",
        *body,
        "graph.save(sys.argv[2])",
        "",
    ]
    with replacing(path) as scratch:
        scratch.write_text("\n".join(lines), "utf-8")
        if arrays:
            with replacing(path.with_suffix(".npz")) as store, store.open("wb") as file:
                np.savez(file, **arrays)


def apply_line(edits: Sequence[Edit], arrays: dict[str, Any] | None = None) -> str:
    """Write one step as Python. Large arrays are put into ``arrays``, and the code refers to them there."""
    calls = [f"wb.edits.{python_call(edit, arrays)}" for edit in edits]
    if len(calls) == 1:
        return f"graph = graph.apply({calls[0]})"
    arguments = "".join(f"    {call},\n" for call in calls)
    return f"graph = graph.apply(\n{arguments})"


def _header(*, has_definitions: bool, loads_arrays: bool, makes_arrays: bool) -> list[str]:
    lines = ['"""Usage: python THIS_FILE INPUT.onnx OUTPUT.onnx"""', ""]
    if has_definitions:
        lines += [_FUTURE_IMPORT, ""]
    lines.append("import sys")
    if loads_arrays:
        lines.append("from pathlib import Path")
    lines.append("")
    if loads_arrays or makes_arrays:
        lines.append("import numpy as np")
    lines += ["import workbench as wb", ""]
    if loads_arrays:
        lines.append('arrays = np.load(Path(__file__).with_suffix(".npz"))')
    return lines


def _definitions(edits: Sequence[Edit]) -> Iterator[str]:
    """Yield the source of the user's functions that some edits need."""
    for edit in edits:
        for value in arguments_of(edit).values():
            if isinstance(value, Code) and value.definition:
                definition = value.definition.removeprefix(_FUTURE_IMPORT).strip()
                yield "\n" + re.sub(r"\n{4,}(?=def |class |@)", "\n\n\n", definition) + "\n\n"
