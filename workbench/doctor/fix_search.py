"""The search for fixes: examine a graph, apply what can be verified, and take back what leaves TensorRT refusing."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench import jobs
from workbench.comparison.comparison import Comparison
from workbench.doctor import proposals
from workbench.doctor.checks.examine import Examination, examine_graph
from workbench.doctor.fix_verifier import FixVerifier
from workbench.doctor.lineage import Lineage
from workbench.doctor.proposals import Attempt, Proposal, Spot, spots_of
from workbench.graphs.graph import Graph, ir_of
from workbench.options.build import BuildSettings

_MOST_ROUNDS = 40


class Problem(NamedTuple):
    """What a spot is about, in terms that last from graph to graph. ``root`` is a node of the first graph, or empty."""

    root: str
    message: str

    @property
    def subject(self) -> str:
        """The node, or for a blocker without one its message."""
        return self.root or self.message


@dataclass(frozen=True)
class Step:
    """A fix that was verified: the ``way``, the ``spots`` and ``problems`` that it was for, and its verdict."""

    way: str
    proposal: Proposal
    spots: Sequence[Spot]
    problems: Sequence[Problem]
    comparison: Comparison


@dataclass(frozen=True)
class Stage:
    """A graph after some ``steps``. ``earlier`` is the last stage before it that was examined."""

    graph: Graph
    settings: BuildSettings
    verifier: FixVerifier
    steps: tuple[Step, ...] = ()
    lineage: Lineage = field(default_factory=Lineage)
    earlier: Stage | None = None

    @functools.cached_property
    def examined(self) -> Examination:
        """What the checks find in the graph."""
        return examine_graph(self.graph, self.settings)

    def problem_of(self, spot: Spot) -> Problem:
        """Describe a spot of this stage."""
        return Problem(self.lineage.root_of(spot.node), spot.blocker.message)

    def after(self, way: str, proposal: Proposal, spots: Sequence[Spot], earlier: Stage | None) -> Stage | str:
        """Verify a fix. Return the stage that it leads to, or else the reason why it is not kept."""
        jobs.report(f"Checking the fix: {proposal.title}")
        verifier = copy.copy(self.verifier)  # judging may move its reference on
        is_kept, comparison = verifier.judge(self.graph, proposal)
        if not is_kept:
            outcome = "changes the result" if comparison.verdict == "mismatch" else "can't be verified"
            return f'The fix "{proposal.title}" {outcome}, and was not kept. {comparison.reason}'
        step = Step(way, proposal, spots, [self.problem_of(spot) for spot in spots], comparison)
        lineage = self.lineage.extended(self.graph, proposal.graph, len(self.steps), [spot.node for spot in spots])
        return Stage(proposal.graph, self.settings, verifier, (*self.steps, step), lineage, earlier)


class FixSearch:
    """Goes from a stage to the last one that verified fixes lead to.

    Args:
        allow_narrowing: Make axes static, when nothing else helps any more.
        is_wanted: Says which problems to fix.

    Attributes:
        reasons: Why fixes were not kept, by the `Problem.subject` that they were for.
        declined_narrowing: Whether static axes might have helped, and were not allowed.
    """

    def __init__(self, *, allow_narrowing: bool, is_wanted: Callable[[Problem], bool] = lambda _: True) -> None:
        self.reasons: dict[str, dict[str, None]] = defaultdict(dict)
        self.declined_narrowing = False
        self._allow_narrowing = allow_narrowing
        self._is_wanted = is_wanted
        self._dropped: set[tuple[str, bool, Problem]] = set()  # each a way, whether it narrows, and what it was for
        self._taken_back: set[str] = set()

    def run(self, start: Stage) -> Stage:
        """Apply fixes in rounds, each followed by the checks, since a fix may need another or uncover a blocker."""
        stage = start
        for _ in range(_MOST_ROUNDS):
            following = self._round(stage) or self._take_back_failures(stage, start)
            if following is None:
                return stage
            stage = following
        while following := self._take_back_failures(stage, start):
            stage = following
        return stage

    def _round(self, start: Stage) -> Stage | None:
        """Try each way once, at all the spots that it suits. Return None if nothing was kept."""
        stage = start
        spots = [spot for spot in spots_of(start.examined.blockers) if self._is_wanted(start.problem_of(spot))]
        need_static_axes = {}
        for way in proposals.ways():
            untried = self._untried(start, way, spots, narrows=False)
            suited = proposals.suited(stage.graph, way, untried) if untried else []
            if not suited:
                continue
            attempt = proposals.attempt(stage.graph, way, suited)
            need_static_axes[way] = self._untried(start, way, attempt.need_static_axes, narrows=True)
            following = self._verified(stage, way, attempt, start, narrows=False)
            if following and way == proposals.INLINING:  # the other spots may have new names
                return following
            if following:
                done = {id(spot) for spot in attempt.spots}
                stage, spots = following, [spot for spot in spots if id(spot) not in done]
        return self._narrowed(start, need_static_axes) if stage is start else stage

    def _narrowed(self, stage: Stage, need_static_axes: dict[str, list[Spot]]) -> Stage | None:
        for way, spots in need_static_axes.items():
            if spots and not self._allow_narrowing:
                self.declined_narrowing = True
            elif spots:
                attempt = proposals.narrowing_attempt(stage.graph, way, spots, stage.examined.sample)
                following = self._verified(stage, way, attempt, stage, narrows=True)
                if following:
                    return following
        return None

    def _untried(self, stage: Stage, way: str, spots: Sequence[Spot], *, narrows: bool) -> list[Spot]:
        """Leave out the spots at which a way was dropped, or was made and has left the same problem."""
        made = {
            (step.problems[index], spot.node)
            for step in stage.steps
            if step.way == way
            for index, spot in enumerate(step.spots)
        }
        pairs = ((stage.problem_of(spot), spot) for spot in spots)
        return [
            spot
            for problem, spot in pairs
            if (way, narrows, problem) not in self._dropped and (problem, spot.node) not in made
        ]

    def _verified(self, stage: Stage, way: str, attempt: Attempt, earlier: Stage, *, narrows: bool) -> Stage | None:
        for spot, reason in attempt.refused:
            # Such a way is tried again in later rounds, since another fix may have supplied what it lacked.
            self.reasons[stage.problem_of(spot).subject][reason] = None
        if attempt.proposal is None:
            return None
        following = stage.after(way, attempt.proposal, attempt.spots, earlier)
        if isinstance(following, Stage):
            return following
        for spot in attempt.spots:
            self._drop(way, stage.problem_of(spot), following, narrows=narrows)
        return None

    def _take_back_failures(self, stage: Stage, start: Stage) -> Stage | None:
        """Drop each fix that a remaining blocker is due to. Return the stage before the first, if there is one."""
        failures: dict[int, dict[str, str]] = defaultdict(dict)
        for index, subject, reason in _failed_steps(stage):
            if index >= len(start.steps):
                failures[index].setdefault(subject, reason)
        if not failures:
            return None
        for index, reasons in failures.items():
            step = stage.steps[index]
            problems = [problem for problem in step.problems if problem.subject in reasons]
            # A way gets one more chance without the nodes at which it failed.
            if not problems or step.way in self._taken_back:
                problems = list(step.problems)
            self._taken_back.add(step.way)
            for problem in problems:
                reason = reasons.get(problem.subject) or next(iter(reasons.values()))
                self._drop(step.way, problem, reason, narrows=step.proposal.narrows)
        while len(stage.steps) > min(failures):
            assert stage.earlier is not None
            stage = stage.earlier
        return stage

    def _drop(self, way: str, problem: Problem, reason: str, *, narrows: bool) -> None:
        self._dropped.add((way, narrows, problem))
        self.reasons[problem.subject][reason] = None


def _failed_steps(stage: Stage) -> Iterator[tuple[int, str, str]]:
    """Yield a step's number, a subject and a reason for each blocker that the step made, or was meant for and left."""
    last_steps = {problem: index for index, step in enumerate(stage.steps) for problem in step.problems}
    for spot in spots_of(stage.examined.blockers):
        problem, origin = stage.problem_of(spot), stage.lineage.origins.get(spot.node)
        if problem in last_steps:
            index = last_steps[problem]
            outcome = "doesn't help here, and was not kept."
        elif origin and spot.blocker.code != "baked-size":  # which node is blamed for that is only a guess
            index = origin.step
            operator = ir_of(stage.graph).nodes[spot.node].op_type
            outcome = f"was not kept, because of the {operator} that it makes. {spot.blocker.message}"
        else:
            continue
        yield index, problem.subject, f'The fix "{stage.steps[index].proposal.title}" {outcome}'
