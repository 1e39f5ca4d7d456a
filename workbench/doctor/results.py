"""What the doctor found and did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.comparison.comparison import Comparison
from workbench.display import card, count
from workbench.doctor.blockers import Blocker
from workbench.edits import Edit
from workbench.edits.apply_fix import cost_of
from workbench.graphs.graph import Graph
from workbench.recipes.recipe import Recipe

_LIMITS = (
    "not-compared",
    "unstable-reference",
    "branch-not-taken",
    "not-verified",
    "size-not-tried",
    "limit-reached",
    "nothing-detected",
)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Everything that keeps a model from becoming an engine.

    Attributes:
        findings: One for each cause, in the order of the stages. Empty for a healthy model.
        skipped: The checks that were left out, each with the reason.
        graph: The graph that was examined, or None if the export failed. The findings name its nodes.
    """

    findings: tuple[Blocker, ...]
    skipped: tuple[str, ...]
    graph: Graph | None

    @property
    def summary(self) -> str:
        """The outcome in a few words."""
        found = count(len(self.findings), "blocker") if self.findings else "No blocker found"
        if self.skipped:
            return f"{found}; not all checks ran."
        return f"{found}." if self.findings else f"{found}: it builds in TensorRT."

    def __repr__(self) -> str:
        return "\n".join([self.summary, *map(str, self.findings), *self.skipped])

    def _repr_html_(self) -> str:
        return card(self.summary, [*self.findings, *self.skipped])


@dataclass(frozen=True, repr=False)
class AppliedFix:
    """A fix that was kept.

    Attributes:
        title: What it does.
        findings: The blockers that it removes.
        edits: Its edits, which form one step. A fix to the export has none.
        export: The export options that it sets, if it is a fix to the export.
        narrows: Whether the model now accepts fewer inputs than before.
        comparison: The verdict after it.
    """

    title: str
    findings: tuple[Blocker, ...]
    edits: tuple[Edit, ...]
    export: Mapping[str, Any]
    narrows: bool
    comparison: Comparison

    @property
    def cost(self) -> str | None:
        """What it costs in speed, memory or precision, if anything."""
        return cost_of(self.edits)

    def __str__(self) -> str:
        narrowing = ", which narrows the model" if self.narrows else ""
        remarks = [
            finding.message
            for finding in self.comparison.findings
            if finding.stage == "edit" or finding.code in _LIMITS
        ]
        headline = f"{self.title}{narrowing} ({self.comparison.verdict})"
        details = " ".join(dict.fromkeys(filter(None, [self.cost, *remarks])))
        return f"{headline}. {details}" if details else headline

    def __repr__(self) -> str:
        return f"<AppliedFix: {self}>"


@dataclass(frozen=True, repr=False)
class Repair:
    """A model after the fixes that could be verified.

    Attributes:
        graph: The graph, or None if the model still can't be exported.
        applied: The fixes, in order.
        remaining: The blockers that are left, as in a `Diagnosis`.
        skipped: The checks that were left out.
        recipe: The export options and the edits, to save or to replay.
    """

    graph: Graph | None
    applied: tuple[AppliedFix, ...]
    remaining: tuple[Blocker, ...]
    skipped: tuple[str, ...]
    recipe: Recipe
    _graphs: tuple[Graph, ...] = ()  # before the first edit, and after each step

    @property
    def summary(self) -> str:
        """The outcome in a few words."""
        done = f"{len(self.applied)} {'fix' if len(self.applied) == 1 else 'fixes'} applied"
        if self.remaining:
            return f"{done}; {count(len(self.remaining), 'blocker')} left."
        return f"{done}; {'not all checks ran' if self.skipped else 'it builds in TensorRT'}."

    def __repr__(self) -> str:
        return "\n".join(
            [self.summary, *(f"Applied: {fix}" for fix in self.applied), *map(str, self.remaining), *self.skipped]
        )

    def _repr_html_(self) -> str:
        return card(self.summary, [*(f"Applied: {fix}" for fix in self.applied), *self.remaining, *self.skipped])


def graphs_of(repair: Repair) -> tuple[Graph, ...]:
    """Return the graph before a repair's first edit, and the graph after each step of its recipe."""
    return repair._graphs
