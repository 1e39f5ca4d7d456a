"""Telling for each blocker which fix removes it, or why none does."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from workbench.doctor import output_changes
from workbench.doctor.blockers import Blocker, at_nodes
from workbench.doctor.fix_search import FixSearch, Problem, Stage
from workbench.doctor.proposals import Spot, spots_of
from workbench.edits.apply_fix import cost_of
from workbench.findings import Mention
from workbench.graphs.graph import Graph, ir_of


@dataclasses.dataclass(frozen=True)
class _Outlook:
    """The ``remedy`` for a problem and any option that it ``needs``, or the ``reasons`` why there is none."""

    remedy: str | None = None
    narrows: bool = False
    cost: str | None = None
    reasons: str = ""
    needs: Mention | None = None


class Future:
    """Where a search has led from the stage ``start``."""

    def __init__(self, start: Stage, end: Stage, search: FixSearch) -> None:
        self._steps = end.steps[len(start.steps) :]
        self._reasons = search.reasons
        self._left = {end.problem_of(spot) for spot in spots_of(end.examined.blockers)}
        self._steps_for: dict[str, list[int]] = defaultdict(list)
        for index, step in enumerate(self._steps):
            for subject in {problem.subject for problem in step.problems}:
                self._steps_for[subject].append(index)

    @property
    def first_title(self) -> str:
        """What the first step does."""
        return self._steps[0].proposal.title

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


@dataclasses.dataclass(frozen=True)
class Outlooks:
    """What `repair` does about each problem.

    Attributes:
        first: The graph whose nodes the blockers name.
        plain: Where the request leads.
        offered: Where it would lead with one more option that changes the outputs.
        refusals: Why the outputs were not changed as the request asks.
    """

    first: Graph
    plain: Future
    offered: Mapping[Mention, Future]
    refusals: Sequence[str]

    def blockers(self, spots: Sequence[Spot], stage: Stage) -> list[Blocker]:
        """Make blockers at the first graph's nodes. One whose nodes have different outlooks is split."""
        groups: dict[_Outlook, list[Spot]] = defaultdict(list)
        for spot in spots:
            problem = stage.problem_of(spot)
            groups[self._outlook(problem, stage)].append(Spot(spot.blocker, problem.root))
        order = {blocker.message: index for index, blocker in enumerate(stage.examined.blockers)}
        blockers = [
            dataclasses.replace(
                blocker,
                fix=f"{outlook.reasons} {blocker.fix or ''}".strip() or None,
                remedy=outlook.remedy,
                narrows=outlook.narrows,
                cost=outlook.cost,
                _needs=outlook.needs,
            )
            for outlook, members in groups.items()
            for blocker in blockers_of(self.first, members)
        ]
        return sorted(blockers, key=lambda blocker: order[blocker.message])

    def _outlook(self, problem: Problem, stage: Stage) -> _Outlook:
        own = self.plain.outlook(problem)
        if own.remedy:
            return own
        others = {option: future.outlook(problem) for option, future in self.offered.items()}
        helpful = [option for option, other in others.items() if other.remedy]
        if not helpful:
            reasons = [*self.refusals, next(iter(others.values()), own).reasons]
            return dataclasses.replace(own, reasons=" ".join(filter(None, reasons)))
        best = helpful[0]
        advice = " ".join([*self.refusals, output_changes.advice_on(stage.graph, helpful)])
        return dataclasses.replace(others[best], remedy=self.offered[best].first_title, reasons=advice, needs=best)


def blockers_of(graph: Graph, spots: Sequence[Spot]) -> list[Blocker]:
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
