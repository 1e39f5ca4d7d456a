"""A list of steps that can be saved, read and made again."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workbench import jobs
from workbench.display import card, count
from workbench.edits.arguments.literals import python_for
from workbench.edits.arguments.user_code import Code
from workbench.edits.edit import Edit, arguments_of, python_call
from workbench.errors import EditError, InputError
from workbench.files import StrPath, replacing
from workbench.graphs.graph import Graph, metadata_of
from workbench.recipes import fingerprints, recipe_file
from workbench.recipes.recipe_file import RecipeStep


@dataclass(frozen=True, repr=False)
class Recipe:
    """The edits of a session, and what they were made on. Recipes come from `Session.recipe` and `Recipe.open`.

    Attributes:
        steps: Each has ``.edits``, which are made together.
        export: The options that the model was exported with.
    """

    steps: tuple[RecipeStep, ...] = ()
    export: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def open(cls, path: StrPath, *, trust: bool = False) -> Recipe:
        """Read a recipe. One with `Rewrite` or `Transform` steps holds code, and needs ``trust``."""
        return cls(*recipe_file.read(Path(path).expanduser(), trust=trust))

    def save(self, path: StrPath) -> Path:
        """Write the recipe as JSON, and return the path."""
        path, text = Path(path).expanduser(), recipe_file.as_text(self.steps, self.export)
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8")
        return path

    def save_script(self, path: StrPath) -> Path:
        """Write a Python script that makes the edits on a file. Large arrays go into a .npz file beside it."""
        path, arrays = Path(path).expanduser(), dict[str, Any]()
        if path.suffix.lower() != ".py":
            raise InputError(f"A script's name ends in .py, and {path.name} doesn't.", code="bad-output-path")
        edits = [edit for step in self.steps for edit in step.edits]
        codes = [value for edit in edits for value in arguments_of(edit).values() if isinstance(value, Code)]
        body = [line for step in self.steps for line in (*_definitions(step.edits), apply_line(step.edits, arrays))]
        head = ['"""Usage: python THIS_FILE INPUT.onnx OUTPUT.onnx"""', ""]
        head += ["from __future__ import annotations", ""] if any(code.definition for code in codes) else []
        head += ["import sys", *["from pathlib import Path"] * bool(arrays), ""]
        head += ["import numpy as np"] if arrays or "np.array(" in "".join(body) else []
        head += ["import workbench as wb", "", *['arrays = np.load(Path(__file__).with_suffix(".npz"))'] * bool(arrays)]
        lines = [
            *head,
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
        return path

    def replay(self, graph: Graph) -> Graph:
        """Make the steps on a graph, such as a re-export with new weights.

        Raises:
            EditError: Naming the step whose target is gone or is now something else, or which fails.
        """
        if not isinstance(graph, Graph):
            raise InputError(
                f"replay takes a Graph, and got a {type(graph).__name__}; Session.replay exports first.",
                code="wrong-argument-type",
            )
        return [graph, *replayed_graphs(self, graph)][-1]

    def __repr__(self) -> str:
        return f"<Recipe: {'; '.join(map(str, self.steps)) or 'no steps'}>"

    def _repr_html_(self) -> str:
        lines = [f"Exported with {python_for(dict(self.export))}."] if self.export else []
        return card(f"Recipe: {count(len(self.steps), 'step')}", lines, ("step", "edits"), enumerate(self.steps, 1))


def replayed_graphs(recipe: Recipe, graph: Graph) -> Iterator[Graph]:
    """Make a recipe's steps on a graph, and yield the graph after each."""
    for number, step in enumerate(recipe.steps, 1):
        jobs.report(f"Step {number}: {step}", (number - 1) / len(recipe.steps))
        try:
            _check_targets(step, graph)
            graph = graph.apply(*step.edits)
        except EditError as error:
            first, *others = error.findings
            message = f"Step {number} ({step}) doesn't fit this graph. {first.message}"
            raise EditError(dataclasses.replace(first, message=message), *others) from error
        yield graph


def recorded_step(edits: Sequence[Edit], before: Graph, after: Graph) -> RecipeStep:
    """Record edits with a description of each thing that they named. What the step itself made has none."""
    described = {target: fingerprints.describe(before, target) for target in metadata_of(after).targets}
    return RecipeStep(tuple(edits), {target: fingerprint for target, fingerprint in described.items() if fingerprint})


def apply_line(edits: Sequence[Edit], arrays: dict[str, Any] | None = None) -> str:
    """Write one step as Python."""
    calls = [f"wb.edits.{python_call(edit, arrays)}" for edit in edits]
    arguments = calls[0] if len(calls) == 1 else "".join(["\n", *(f"    {call},\n" for call in calls)])
    return f"graph = graph.apply({arguments})"


def _definitions(edits: Sequence[Edit]) -> Iterator[str]:
    for code in (value for edit in edits for value in arguments_of(edit).values() if isinstance(value, Code)):
        if code.definition:
            definition = code.definition.removeprefix("from __future__ import annotations").strip()
            yield "\n" + re.sub(r"\n{4,}(?=def |class |@)", "\n\n\n", definition) + "\n\n"


def _check_targets(step: RecipeStep, graph: Graph) -> None:
    for (kind, name), recorded in step._targets.items():
        if (found := fingerprints.describe(graph, (kind, name))) is None:
            raise EditError(f"The {kind} {name} is gone.", code="replay-mismatch")
        if difference := fingerprints.difference(recorded, found):
            raise EditError(f"{name} is now a different {kind} ({difference}).", code="replay-mismatch")
