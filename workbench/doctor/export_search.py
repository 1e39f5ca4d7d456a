"""The search for options with which a failing model can be exported."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.comparison.exported_graph import ExportedGraph
from workbench.doctor.blockers import Blocker
from workbench.doctor.export_remedies import Options, Remedy, other_forms, remedies_for
from workbench.errors import ExportError
from workbench.exporting.onnx_export import export
from workbench.findings import Finding
from workbench.inputs.parsing import parse_list
from workbench.models.capture.context import NEEDS_A_VALUE, VALUE_ADVICE
from workbench.models.model import Model
from workbench.source_lines import SourceLine

_MOST_STEPS = 5
_FROZEN = ("frozen-size", "frozen-value")
_FAILED_IN_RUNTIME = ("export-not-runnable", "export-fails-to-run")
_NUMBER_OR_SYMBOL = re.compile(r"-?\w*\d[\w.+-]*")  # such as 12, 1.5e-03, or torch's s77 for a dynamic size


@dataclass(frozen=True)
class Step:
    """A remedy that was applied, and the blockers that it removed."""

    remedy: Remedy
    blockers: tuple[Blocker, ...] = ()


@dataclass(frozen=True)
class Route:
    """A series of ``steps`` and the ``options`` after them. It ends in a ``graph``, or in ``unsolved`` blockers."""

    options: Options
    steps: tuple[Step, ...] = ()
    graph: ExportedGraph | None = None
    unsolved: tuple[Blocker, ...] = ()

    @property
    def blockers(self) -> list[Blocker]:
        """Every blocker on the route, solved or not."""
        return [*(blocker for step in self.steps for blocker in step.blockers), *self.unsolved]


class _Attempt(NamedTuple):
    """The outcome of one export: a graph, or else the blockers. Either way, some lines may have been frozen."""

    options: Options
    graph: ExportedGraph | None
    blockers: tuple[Blocker, ...] = ()
    frozen_lines: Sequence[SourceLine | None] = ()


class _DeadEnd(NamedTuple):
    """A remedy that led to no graph. It has no ``route`` if it wasn't tried, because narrowing is not allowed."""

    remedy: Remedy
    route: Route | None


class ExportSearch:
    """A depth-first search through the remedies. A remedy that removes none of the blockers is dropped."""

    def __init__(self, model: Model, *, allow_narrowing: bool) -> None:
        self._model = model
        self._allow_narrowing = allow_narrowing
        self._tried: list[Options] = []

    def route(self, options: Options) -> Route:
        """Export with these options, and add remedies only if that fails."""
        workarounds = options.get("workarounds")
        if workarounds and isinstance(workarounds, str):
            options = {**options, "workarounds": parse_list(workarounds)}
        return self._search(self._attempt(options), ())

    def detours(self, route: Route) -> Iterator[Route]:
        """Yield other exports of a model that already has one, in case TensorRT accepts one of them."""
        for remedy in other_forms(self._model, route.options):
            if remedy.narrows:
                continue
            attempt = self._attempt(remedy.applied_to(route.options))
            if attempt.graph is not None:
                yield Route(attempt.options, (*route.steps, Step(remedy)), attempt.graph)

    def _search(self, attempt: _Attempt, steps: tuple[Step, ...]) -> Route:
        """Go on from the attempt that ``steps`` led to. Return the first route to a graph, or else the best failure."""
        here = Route(attempt.options, steps, attempt.graph, attempt.blockers)
        if here.graph is not None or len(steps) == _MOST_STEPS:
            return here
        dead_ends = []
        for remedy in remedies_for(here.unsolved[0], self._model, here.options):
            if remedy.narrows and not self._allow_narrowing:
                dead_ends.append(_DeadEnd(remedy, None))
                continue
            if self._is_repetition(remedy, here):
                continue
            following = self._attempt(remedy.applied_to(here.options))
            solved = _solved_by(remedy, here, following)
            if not solved:
                continue
            route = self._search(following, (*steps, Step(remedy, solved)))
            if route.graph is not None:
                return route
            dead_ends.append(_DeadEnd(remedy, route))
        return _failure_to_report(here, dead_ends)

    def _is_repetition(self, remedy: Remedy, route: Route) -> bool:
        """Return whether a remedy leads to options that were tried, or back to the exporter that the route left."""
        has_switched = any(step.remedy.kind == "other_exporter" for step in route.steps)
        return remedy.applied_to(route.options) in self._tried or (remedy.kind == "other_exporter" and has_switched)

    def _attempt(self, options: Options) -> _Attempt:
        self._tried.append(options)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the graph carries its verdict
                graph = export(self._model, **options)
        except ExportError as error:
            unasked = _frozen_unasked(error.findings, options) if error.graph else ()
            return _Attempt(options, None, unasked or _blockers_of(error.findings), _frozen_lines(error.findings))
        unasked = _frozen_unasked(graph.findings, options)
        if unasked:
            return _Attempt(options, None, unasked)
        return _Attempt(options, graph, frozen_lines=_frozen_lines(graph.findings))


def _frozen_unasked(findings: Iterable[Finding], options: Options) -> tuple[Blocker, ...]:
    """The legacy exporter freezes values from the inputs without being asked, which counts as a failure."""
    lines = [finding.source for finding in findings if finding.code == "frozen-value"]
    if not lines or "freeze_values" in (options.get("workarounds") or ()):
        return ()
    return _blockers_of([_needs_a_value(line) for line in lines])


def _failure_to_report(here: Route, dead_ends: Iterable[_DeadEnd]) -> Route:
    """Choose the most useful account of a failure that no remedy ended.

    That is the route that got furthest by remedies that surely removed a cause. Where allowing narrowing would let the
    search go on, the blockers name the first remedy that needs it.
    """
    best = here
    for remedy, route in dead_ends:
        names_a_remedy = best.unsolved[0].remedy is not None
        if route is None:
            if best.steps == here.steps and not names_a_remedy:
                best = dataclasses.replace(here, unsolved=_with_remedy(here.unsolved, remedy))
            continue
        if route.unsolved[0].narrows and not names_a_remedy:
            best = dataclasses.replace(here, unsolved=route.unsolved)
        if remedy.removes_cause and best.steps == here.steps:
            best = route
    return best


def _solved_by(remedy: Remedy, before: Route, after: _Attempt) -> tuple[Blocker, ...]:
    """Return the blockers that a remedy removed, each marked with it."""
    left = {_cause(blocker) for blocker in after.blockers}
    solved = [blocker for blocker in before.unsolved if _cause(blocker) not in left]
    if solved and remedy.freezes:
        # A capture stops at the first line that needs a value, while freezing finds them all.
        reported = {blocker.source for step in before.steps for blocker in step.blockers}
        solved = [_needs_a_value(line) for line in after.frozen_lines if line not in reported] or solved
    return _with_remedy(solved, remedy)


def _cause(blocker: Blocker) -> Hashable:
    """Return a key that is equal for the same failure in two attempts."""
    if blocker.code in _FAILED_IN_RUNTIME:
        wording = ""  # it may name nodes, and those differ between exports
    elif blocker.code == "missing-translation":
        wording = blocker.message  # a digit matters here, as in max_pool2d
    else:
        wording = _NUMBER_OR_SYMBOL.sub("#", blocker.message)
    return blocker.code, str(blocker.source), wording


def _blockers_of(findings: Sequence[Finding]) -> tuple[Blocker, ...]:
    """Make one blocker for each operation without a translation, or else one of the failure and its suspects."""
    first, *others = (finding for finding in findings if finding.code not in _FROZEN)
    if first.code == "missing-translation":
        return tuple(Blocker.of(finding) for finding in findings if finding.code == "missing-translation")
    source = next((finding.source for finding in findings if finding.source), None)
    details = "\n".join([*map(str, others), first.details]).strip()
    fix = first.fix or "The details have the exporter's own words."
    return (Blocker.of(first, source=source, details=details, fix=fix, node=None, nodes=()),)


def _frozen_lines(findings: Iterable[Finding]) -> list[SourceLine | None]:
    return [finding.source for finding in findings if finding.code in _FROZEN]


def _needs_a_value(line: SourceLine | None) -> Blocker:
    return Blocker("export", NEEDS_A_VALUE, source=line, fix=VALUE_ADVICE, code="data-dependent-value")


def _with_remedy(blockers: Iterable[Blocker], remedy: Remedy) -> tuple[Blocker, ...]:
    return tuple(dataclasses.replace(blocker, remedy=remedy.title, narrows=remedy.narrows) for blocker in blockers)
