"""The steps of a session, with undo and redo. A history is a value: each change returns a new one."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.comparison.comparison import Comparison
from workbench.comparison.exported_graph import export_verdict
from workbench.doctor.results import Repair, graphs_of
from workbench.edits import Edit
from workbench.engines.engine import Engine
from workbench.errors import EditError, InputError
from workbench.graphs.graph import Graph
from workbench.recipes.recipe import Recipe, recorded_step, replayed_graphs
from workbench.recipes.recipe_file import RecipeStep


@dataclass(frozen=True, eq=False)
class Step:
    """One state of the graph.

    Attributes:
        edits: What led to it from the step before. Empty for the first step.
        graph: The graph.
        comparison: Its verdict against the original model, once that is known.
        engine: The engine that was built from it, if any.
    """

    edits: tuple[Edit, ...]
    graph: Graph
    comparison: Comparison | None = None
    engine: Engine | None = None
    _recorded: RecipeStep = dataclasses.field(default=RecipeStep(()), repr=False)
    _build_options: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False, kw_only=True)

    def __str__(self) -> str:
        return "; ".join(map(str, self.edits)) or "Original"


@dataclass(frozen=True)
class History:
    """The ``steps`` from the original graph to the current one, and the ``undone`` steps that would follow it."""

    steps: tuple[Step, ...] = ()
    undone: tuple[Step, ...] = ()

    @classmethod
    def starting_at(cls, graph: Graph) -> History:
        """Begin a history. A fresh export brings its verdict along."""
        return cls((Step((), graph, export_verdict(graph)),))

    @property
    def graph(self) -> Graph:
        """The current graph."""
        return self.steps[-1].graph

    def up_to(self, step: int) -> tuple[Step, ...]:
        """Return the steps from the first to the given one, which may count from the end."""
        if not -len(self.steps) <= step < len(self.steps):
            message = f"There is no step {step}; the history has the steps 0 to {len(self.steps) - 1}."
            raise InputError(message, code="unknown-name")
        return self.steps[: step % len(self.steps) + 1]

    def apply(self, edits: tuple[Edit, ...]) -> History:
        """Make some edits as one step."""
        return self._followed_by([_step(edits, self.graph, self.graph.apply(*edits))])

    def replay(self, recipe: Recipe) -> History:
        """Make all of a recipe's steps."""
        return self._followed_by(self.replayed_steps(recipe))

    def followed_by_old(self, recipe: Recipe, what: str) -> History:
        """Make the steps that were made on an earlier ``export`` or ``model``."""
        try:
            return self.replay(recipe)
        except EditError as error:
            message = f"The old {what} is kept; undo the steps that don't fit the new one."
            raise EditError(message, *error.findings, code="replay-mismatch") from error

    def replayed_steps(self, recipe: Recipe) -> Iterator[Step]:
        """Make a recipe's steps on the current graph one by one, until one raises EditError."""
        graphs = itertools.pairwise(itertools.chain([self.graph], replayed_graphs(recipe, self.graph)))
        return (_step(step.edits, *pair) for step, pair in zip(recipe.steps, graphs, strict=True))

    def add_repair(self, repair: Repair) -> History:
        """Add the fixes of a repair that started from the current graph, or from the model if there is no graph."""
        first, *graphs = graphs_of(repair)
        history = self if self.steps else History.starting_at(first)
        fixes = [fix for fix in repair.applied if fix.edits]
        if not fixes:
            return history
        # A fix was compared with the graph before the repair, which is the original only if nothing was edited.
        is_original = len(history.steps) == 1
        return history._followed_by(
            Step(fix.edits, graph, fix.comparison if is_original else None, _recorded=recorded)
            for fix, graph, recorded in zip(fixes, graphs, repair.recipe.steps, strict=True)
        )

    def undo(self) -> History:
        """Go back one step."""
        if len(self.steps) < 2:
            raise EditError("There is nothing to undo.", code="nothing-to-do")
        return History(self.steps[:-1], (self.steps[-1], *self.undone))

    def redo(self) -> History:
        """Bring back the step that was undone last."""
        if not self.undone:
            raise EditError("There is nothing to redo.", code="nothing-to-do")
        return History((*self.steps, self.undone[0]), self.undone[1:])

    def with_results(self, graph: Graph, **results: Any) -> History:
        """Set fields of the step that has ``graph``, wherever undo and redo have put it meanwhile."""

        def updated(step: Step) -> Step:
            return dataclasses.replace(step, **results) if step.graph is graph else step

        return History(tuple(map(updated, self.steps)), tuple(map(updated, self.undone)))

    def with_engine(self, graph: Graph, engine: Engine, options: Mapping[str, Any]) -> History:
        """Give a graph's step its engine. Any other step whose engine was in the same file loses it."""
        history = self
        for step in (*self.steps, *self.undone):
            if step.engine and step.engine.path == engine.path:
                history = history.with_results(step.graph, engine=None)
        return history.with_results(graph, engine=engine, _build_options=options)

    def _followed_by(self, steps: Iterable[Step]) -> History:
        return History((*self.steps, *steps))


def recipe_of(steps: Sequence[Step], export_options: Mapping[str, Any]) -> Recipe:
    """Return the recipe that leads from the first of some steps to the last."""
    return Recipe(tuple(step._recorded for step in steps[1:]), dict(export_options))


def build_options_of(step: Step) -> Mapping[str, Any] | None:
    """Return the options with which a step's engine was built, if that was in this session."""
    return step._build_options


def _step(edits: tuple[Edit, ...], before: Graph, after: Graph) -> Step:
    return Step(edits, after, _recorded=recorded_step(edits, before, after))
