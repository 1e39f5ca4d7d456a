"""A list of editing steps that can be saved, opened and replayed on another graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench import jobs
from workbench.display import card, count
from workbench.edits.arguments.literals import Argument, python_for
from workbench.edits.edit import Edit, arguments_of
from workbench.errors import EditError, InputError
from workbench.files import StrPath, as_path
from workbench.graphs.graph import Graph, metadata_of
from workbench.recipes import fingerprints, recipe_file
from workbench.recipes.recipe_file import RecipeStep, targets_of
from workbench.recipes.scripts import Script
from workbench.saving.transaction import replacing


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
        steps, export = recipe_file.read(as_path(path), trust=trust)
        return cls(tuple(steps), export)

    def save(self, path: StrPath, *, overwrite: bool = False) -> Path:
        """Write the recipe as JSON, and return the path. ``overwrite`` replaces a file that is no recipe too."""
        path = as_path(path)
        text = recipe_file.as_text(self.steps, self.export)
        with replacing(recipe_file.recipe_output(path, len(self.steps)), overwrite=overwrite) as scratch:
            scratch.write_text(text, "utf-8")
        return path

    def save_script(self, path: StrPath, *, overwrite: bool = False) -> Path:
        """Write a Python script that makes the edits on a file. Large arrays go into a .npz file beside it.

        ``overwrite`` replaces files that are not from an earlier call too.
        """
        path = as_path(path)
        if path.suffix.lower() != ".py":
            raise InputError(f"A script's name ends in .py, and {path.name} doesn't.", code="bad-output-path")
        Script.of(self.steps).save(path, overwrite=overwrite)
        return path

    def replay(self, graph: Graph) -> Graph:
        """Make the steps on a graph, such as a re-export with new weights.

        Raises:
            EditError: A step fails, or its target is gone or is now something else. The message names the step.
        """
        if not isinstance(graph, Graph):
            raise InputError(
                f"replay takes a Graph, and got a {type(graph).__name__}; Session.replay exports first.",
                code="wrong-argument-type",
            )
        result = graph
        for replayed in replayed_graphs(self, graph):
            result = replayed
        return result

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
            problem = "fails" if first.code == "user-code-failed" else "doesn't fit this graph"
            message = f"Step {number} ({step}) {problem}. {first.message}"
            raise EditError(dataclasses.replace(first, message=message, code="replay-mismatch"), *others) from error
        yield graph


def recorded_step(edits: Sequence[Edit], before: Graph, after: Graph) -> RecipeStep:
    """Record edits with a fingerprint of each node and tensor that they named. Those that the step made have none."""
    described = {target: fingerprints.describe(before, target) for target in metadata_of(after).targets}
    targets = {target: fingerprint for target, fingerprint in described.items() if fingerprint}
    return RecipeStep(tuple(map(_with_pinned_arguments, edits)), targets)


def after_code_change(recipe: Recipe, graph: Graph) -> Recipe:
    """Return the recipe for a graph of edited code. A line that is no longer in it has been rewritten, not moved."""
    lines = {node.source.text for node in graph.nodes if node.source}

    def loosened(fingerprint: fingerprints.Fingerprint) -> fingerprints.Fingerprint:
        return {key: text for key, text in fingerprint.items() if key != "line" or text in lines}

    steps = (
        RecipeStep(step.edits, {target: loosened(item) for target, item in targets_of(step).items()})
        for step in recipe.steps
    )
    return Recipe(tuple(steps), recipe.export)


def _with_pinned_arguments(edit: Edit) -> Edit:
    pinned = {name: value.pinned() for name, value in arguments_of(edit).items() if isinstance(value, Argument)}
    return dataclasses.replace(edit, **pinned) if pinned else edit


def _check_targets(step: RecipeStep, graph: Graph) -> None:
    for (kind, name), recorded in targets_of(step).items():
        found = fingerprints.describe(graph, (kind, name))
        if found is None:
            raise EditError(f"The {kind} {name} is gone.", code="replay-mismatch")
        difference = fingerprints.difference(recorded, found)
        if difference:
            raise EditError(f"{name} is now a different {kind} ({difference}).", code="replay-mismatch")
