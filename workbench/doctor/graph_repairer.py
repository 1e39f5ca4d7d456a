"""Diagnosing and repairing one graph. A fix is offered only after it was tried."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.doctor import output_changes
from workbench.doctor.blockers import Blocker, grouped
from workbench.doctor.fix_search import FixSearch, Problem, Stage, Step
from workbench.doctor.fix_verifier import FixVerifier
from workbench.doctor.outlooks import Future, Outlooks, blockers_of
from workbench.doctor.proposals import Proposal, Spot, spots_of
from workbench.doctor.results import AppliedFix, Repair
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings
from workbench.options.outputs import OutputOptions
from workbench.recipes.recipe import Recipe, recorded_step

if TYPE_CHECKING:
    from workbench.models.model import Model


@dataclasses.dataclass(frozen=True)
class RepairRequest:
    """The build ``settings`` to repair for, and the other arguments of `repair`."""

    settings: BuildSettings
    allow_narrowing: bool
    only: Finding | None
    outputs: OutputOptions


class GraphRepairer:
    """Applies fixes to one graph, and keeps the graph after each."""

    def __init__(self, model: Model | None, graph: Graph, request: RepairRequest) -> None:
        self._first = graph
        self._request = request
        self._stage = Stage(graph, request.settings, FixVerifier(model, graph))

    def diagnose(self) -> tuple[list[Blocker], list[str]]:
        """Return the blockers, also those that only show after fixes, and the checks that were left out."""
        search = FixSearch(allow_narrowing=True)
        start = self._start
        end = search.run(start)
        outlooks = self._outlooks(start, end, search)
        stages = _stages_up_to(end)
        known: set[str] = set()
        blockers = []
        for stage in stages:
            own = [spot for spot in spots_of(stage.examined.blockers) if spot.node not in stage.lineage.origins]
            new = [spot for spot in own if stage.problem_of(spot).subject not in known]
            if stage is end:  # a second problem at a node, which the fix for its first leaves
                fixed = {problem.subject for step in end.steps for problem in step.problems}
                new = [spot for spot in own if stage.problem_of(spot).subject in fixed] + new
            known.update(stage.problem_of(spot).subject for spot in new)
            blockers += outlooks.blockers(new, stage)
        return grouped(blockers, once_per_node=False), end.examined.skipped

    def run(self, export: Mapping[str, Any], earlier: Sequence[AppliedFix] = ()) -> Repair:
        """Examine and fix in turn until no fix is left. ``earlier`` are the fixes behind the ``export`` options."""
        search = FixSearch(allow_narrowing=self._request.allow_narrowing, is_wanted=self._is_wanted)
        stage = end = search.run(self._start)
        if search.declined_narrowing or self._request.only:
            search = FixSearch(allow_narrowing=True)
            end = search.run(stage)
        left = spots_of(stage.examined.blockers)
        remaining = self._outlooks(stage, end, search).blockers(left, stage)
        graphs = (self._first, *(step.proposal.graph for step in stage.steps))
        pairs = zip(stage.steps, itertools.pairwise(graphs), strict=True)
        recipe = Recipe(tuple(recorded_step(step.proposal.edits, *pair) for step, pair in pairs), dict(export))
        applied = (*earlier, *self._as_fixes(stage.steps))
        return Repair(stage.graph, applied, tuple(remaining), tuple(stage.examined.skipped), recipe, graphs)

    def offer(self, proposal: Proposal, blockers: Sequence[Blocker]) -> bool:
        """Verify a fix, keep it if the outputs still match, and return whether it was kept."""
        following = self._stage.after(proposal.title, proposal, spots_of(blockers), None)
        if isinstance(following, Stage):
            self._stage = following
        return isinstance(following, Stage)

    @property
    def _start(self) -> Stage:
        return self._with_outputs_changed[0]

    @functools.cached_property
    def _with_outputs_changed(self) -> tuple[Stage, list[str]]:
        return output_changes.with_outputs_changed(self._stage, self._request.outputs)

    def _outlooks(self, stage: Stage, end: Stage, search: FixSearch) -> Outlooks:
        """Say what becomes of a stage's problems. If a search leaves some, other outputs are tried."""
        offered = {}
        if end.examined.blockers:
            for option, changed in output_changes.offers(self._start, self._request.outputs):
                further = FixSearch(allow_narrowing=True)
                offered[option] = Future(self._start, further.run(changed), further)
        return Outlooks(self._first, Future(stage, end, search), offered, self._with_outputs_changed[1])

    def _is_wanted(self, problem: Problem) -> bool:
        only = self._request.only
        if only is None:
            return True
        nodes = only.nodes if isinstance(only, Blocker) else ()
        return problem.root in nodes if nodes and problem.root else problem.message == only.message

    def _as_fixes(self, steps: Sequence[Step]) -> list[AppliedFix]:
        """Describe the steps. One for a node that an earlier fix made gets the blocker that this fix was for."""
        first_spots: dict[str, Spot] = {}
        fixes = []
        for step in steps:
            spots = []
            for spot, problem in zip(step.spots, step.problems, strict=True):
                at_root = Spot(spot.blocker, problem.root)
                first = first_spots.setdefault(problem.subject, at_root)
                spots.append(at_root if spot.node == problem.root else first)
            blockers = tuple(blockers_of(self._first, spots))
            proposal = step.proposal
            fix = AppliedFix(proposal.title, blockers, proposal.edits, {}, proposal.narrows, step.comparison)
            fixes.append(fix)
        return fixes


def _stages_up_to(end: Stage) -> list[Stage]:
    stages = [end]
    while stages[-1].earlier:
        stages.append(stages[-1].earlier)
    return stages[::-1]
