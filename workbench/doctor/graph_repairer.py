"""Diagnosing and repairing one graph. A fix is offered only after it was tried."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.doctor.blockers import Blocker, at_nodes, grouped
from workbench.doctor.fix_search import FixSearch, Problem, Stage, Step
from workbench.doctor.fix_verifier import FixVerifier
from workbench.doctor.proposals import Proposal, Spot, spots_of
from workbench.doctor.results import AppliedFix, Repair
from workbench.edits.apply_fix import cost_of
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.options.build import BuildSettings
from workbench.recipes.recipe import Recipe, recorded_step

if TYPE_CHECKING:
    from workbench.models.model import Model


@dataclasses.dataclass(frozen=True)
class RepairRequest:
    """The build ``settings`` to repair for, and the other arguments of `repair`."""

    settings: BuildSettings
    allow_narrowing: bool
    only: Finding | None


class GraphRepairer:
    """Applies fixes to one graph, and keeps the graph after each."""

    def __init__(self, model: Model | None, graph: Graph, request: RepairRequest) -> None:
        self._first = graph
        self._request = request
        self._stage = Stage(graph, request.settings, FixVerifier(model, graph))

    def diagnose(self) -> tuple[list[Blocker], list[str]]:
        """Return the blockers, also those that only show after fixes, and the checks that were left out."""
        search = FixSearch(allow_narrowing=True)
        start, end = self._stage, search.run(self._stage)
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
            blockers += _with_outlooks(self._first, new, stage, _Future(start, end, search))
        return grouped(blockers, once_per_node=False), end.examined.skipped

    def run(self, export: Mapping[str, Any], earlier: Sequence[AppliedFix] = ()) -> Repair:
        """Examine and fix in turn until no fix is left. ``earlier`` are the fixes behind the ``export`` options."""
        search = FixSearch(allow_narrowing=self._request.allow_narrowing, is_wanted=self._is_wanted)
        stage = end = search.run(self._stage)
        if search.declined_narrowing or self._request.only:
            search = FixSearch(allow_narrowing=True)
            end = search.run(stage)
        left = spots_of(stage.examined.blockers)
        remaining = _with_outlooks(self._first, left, stage, _Future(stage, end, search))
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
            blockers = tuple(_blockers_of(self._first, spots))
            proposal = step.proposal
            fix = AppliedFix(proposal.title, blockers, proposal.edits, {}, proposal.narrows, step.comparison)
            fixes.append(fix)
        return fixes


class _Outlook(NamedTuple):
    """What `repair` does about a problem: the ``remedy`` that removes it, or the ``reasons`` why none does."""

    remedy: str | None = None
    narrows: bool = False
    cost: str | None = None
    reasons: str = ""


class _Future:
    """Where a search has led from the stage ``start``."""

    def __init__(self, start: Stage, end: Stage, search: FixSearch) -> None:
        self._steps = end.steps[len(start.steps) :]
        self._reasons = search.reasons
        self._left = {end.problem_of(spot) for spot in spots_of(end.examined.blockers)}
        self._steps_for: dict[str, list[int]] = defaultdict(list)
        for index, step in enumerate(self._steps):
            for subject in {problem.subject for problem in step.problems}:
                self._steps_for[subject].append(index)

    def outlook(self, problem: Problem) -> _Outlook:
        """Say what becomes of a problem."""
        indices = self._steps_for.get(problem.subject)
        if not indices:  # a fix for another blocker may have taken its node along, or its cause
            removals = (
                at for at, step in enumerate(self._steps) if problem.root not in ir_of(step.proposal.graph).nodes
            )
            indices = list(itertools.islice(removals, 1)) if problem.root else []
        if not indices and not self._left:
            indices = list(range(len(self._steps)))
        if problem in self._left or not indices:
            return _Outlook(reasons=" ".join(self._reasons.get(problem.subject, ())))
        proposals = [self._steps[index].proposal for index in indices]
        # Narrowing is the last resort, so whatever comes after it depends on it.
        narrows = any(step.proposal.narrows for step in self._steps[: indices[-1] + 1])
        return _Outlook(proposals[0].title, narrows, cost_of(edit for item in proposals for edit in item.edits))


def _with_outlooks(first: Graph, spots: Sequence[Spot], stage: Stage, future: _Future) -> list[Blocker]:
    """Make blockers at the first graph's nodes. One whose nodes have different outlooks is split."""
    groups: dict[_Outlook, list[Spot]] = defaultdict(list)
    for spot in spots:
        problem = stage.problem_of(spot)
        groups[future.outlook(problem)].append(Spot(spot.blocker, problem.root))
    order = {blocker.message: index for index, blocker in enumerate(stage.examined.blockers)}
    blockers = [
        dataclasses.replace(
            blocker,
            fix=f"{outlook.reasons} {blocker.fix or ''}".strip() or None,
            remedy=outlook.remedy,
            narrows=outlook.narrows,
            cost=outlook.cost,
        )
        for outlook, members in groups.items()
        for blocker in _blockers_of(first, members)
    ]
    return sorted(blockers, key=lambda blocker: order[blocker.message])


def _blockers_of(graph: Graph, spots: Sequence[Spot]) -> list[Blocker]:
    """Return each of the spots' blockers, with only the nodes of those spots."""
    groups: dict[int, list[Spot]] = defaultdict(list)
    for spot in spots:
        groups[id(spot.blocker)].append(spot)
    nodes = ir_of(graph).nodes
    blockers = []
    for group in groups.values():
        names = dict.fromkeys(spot.node for spot in group)
        blockers.append(at_nodes(group[0].blocker, [nodes[name] for name in names if name in nodes]))
    return blockers


def _stages_up_to(end: Stage) -> list[Stage]:
    stages = [end]
    while stages[-1].earlier:
        stages.append(stages[-1].earlier)
    return stages[::-1]
