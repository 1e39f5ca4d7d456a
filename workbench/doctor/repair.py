"""`repair`: verified fixes, until the model builds or none is left."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench import jobs
from workbench.doctor.blockers import Blocker
from workbench.doctor.checks.examine import Examination, examine_graph
from workbench.doctor.diagnose import NO_GRAPH, split_options
from workbench.doctor.fix_verifier import FixVerifier
from workbench.doctor.proposals import Proposal, proposals
from workbench.doctor.results import AppliedFix, Repair
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.loading.load import load
from workbench.options.build import BuildSettings
from workbench.recipes.recipe import Recipe, recorded_step

if TYPE_CHECKING:
    from workbench.models.model import Model

_MOST_ROUNDS = 10


def repair(source: Any, *, allow_narrowing: bool = False, only: Finding | None = None, **options: Any) -> Repair:
    """Apply the doctor's fixes. Each is kept only if the outputs still match, at several sizes of the dynamic axes.

    Args:
        source: Anything that `load` takes or returns. It is not changed.
        allow_narrowing: Allow fixes after which the model accepts less: fixed sizes, and frozen values.
        only: One of `diagnose`'s findings. Of the graph's blockers, only that is fixed.
        **options: Those of `export`, and the settings of `build`.
    """
    subject = load(source)
    export_options, settings = split_options(subject, options)

    def treat(model: Model | None, graph: Graph) -> GraphRepairer:
        return GraphRepairer(model, graph, settings, allow_narrowing=allow_narrowing, only=only)

    if isinstance(subject, Graph):
        return treat(None, subject).run().result({})
    from workbench.doctor.model_repair import repair_model  # torch is slow to import

    return repair_model(subject, export_options, treat, allow_narrowing=allow_narrowing, may_detour=only is None)


class GraphRepairer:
    """One graph on its way through the fixes."""

    def __init__(
        self, model: Model | None, graph: Graph, settings: BuildSettings, *, allow_narrowing: bool, only: Finding | None
    ) -> None:
        self._verifier, self._settings = FixVerifier(model, graph), settings
        self._allow_narrowing, self._only = allow_narrowing, only
        self._graphs, self._applied = [graph], list[AppliedFix]()
        self._tried: set[object] = set()
        self._refusals: dict[str, str] = {}  # why the fix for a blocker was not kept, by its message
        self.examined = Examination([], [], None)

    def run(self) -> GraphRepairer:
        """Examine and fix in turn."""
        for round_number in itertools.count():
            self.examined = examine_graph(self._graphs[-1], self._settings)
            wanted = [
                item for item in self.examined.blockers if self._only is None or item.message == self._only.message
            ]
            if round_number == _MOST_ROUNDS or not any([self._fix(blocker) for blocker in wanted]):  # noqa: C419
                break
        return self

    def offer(self, proposal: Proposal, blockers: Sequence[Blocker]) -> bool:
        """Verify a fix, and keep it if it holds."""
        jobs.report(f"Checking the fix: {proposal.title}")
        is_kept, comparison = self._verifier.judge(self._graphs[-1], proposal)
        if is_kept:
            self._graphs.append(proposal.graph)
            self._applied.append(
                AppliedFix(proposal.title, tuple(blockers), proposal.edits, {}, proposal.narrows, comparison)
            )
        else:
            outcome = "changes the result" if comparison.verdict == "mismatch" else "can't be verified"
            refusal = f'The fix "{proposal.title}" {outcome}, and was not kept. {comparison.reason}'
            self._refusals |= {blocker.message: refusal for blocker in blockers}
        return is_kept

    def result(self, export: Mapping[str, Any], earlier: Sequence[AppliedFix] = ()) -> Repair:
        """Sum up, after the fixes to the export."""
        pairs = zip(self._applied, itertools.pairwise(self._graphs), strict=True)
        recipe = Recipe(tuple(recorded_step(fix.edits, *graphs) for fix, graphs in pairs), dict(export))
        remaining = tuple(map(self._with_refusal, self.examined.blockers))
        applied, skipped = (*earlier, *self._applied), tuple(self.examined.skipped)
        return Repair(self._graphs[-1], applied, remaining, skipped, recipe, tuple(self._graphs))

    def _fix(self, blocker: Blocker) -> bool:
        for proposal in proposals(self._graphs[-1], blocker, self.examined.sample):
            is_new = (key := repr(proposal.edits)) not in self._tried
            if is_new and (self._allow_narrowing or not proposal.narrows):
                self._tried.add(key)
                if self.offer(proposal, [blocker]):
                    return True
        return False

    def _with_refusal(self, blocker: Blocker) -> Blocker:
        if (refusal := self._refusals.get(blocker.message)) is None:
            return blocker
        return dataclasses.replace(blocker, fix=f"{refusal} {blocker.fix or ''}".strip(), remedy=None, narrows=False)


Treat = Callable[["Model | None", Graph], GraphRepairer]


def without_graph(blockers: Sequence[Blocker], export: Mapping[str, Any]) -> Repair:
    """Give the result for a model that can't be exported. No fix counts as applied, since none was verified."""
    return Repair(None, (), tuple(blockers), (NO_GRAPH,), Recipe((), dict(export)))
