"""The search for options with which a failing model can be exported."""

from __future__ import annotations

import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.comparison.exported_graph import ExportedGraph, export_baseline
from workbench.doctor.blockers import Blocker
from workbench.doctor.export_remedies import Options, Remedy, other_forms, remedies_for
from workbench.errors import ExportError, InputError
from workbench.exporting.onnx_export import export
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.inputs.parsing import parse_list
from workbench.models.capture.context import NEEDS_A_VALUE, value_advice
from workbench.models.model import Model
from workbench.options.build import BuildSettings
from workbench.options.shape_ranges import read_profiles
from workbench.runners.selection import runner_for
from workbench.source_lines import SourceLine

_MOST_STEPS = 5
_FROZEN = ("frozen-size", "frozen-value")
_CURED_BY_CONTROL_FLOW = ("data-dependent-value", "wrong-export")
_FAILED_IN_RUNTIME = ("export-not-runnable", "export-fails-to-run")
_ADVICE_TO_SWITCH = re.compile(r" ?[^.]*exporter=[^.]*\.")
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
        """Every blocker on the route, solved or not. Narrowing is offered only if it leads to a graph."""
        found = [*(blocker for step in _in_one_exporter(self.steps) for blocker in step.blockers), *self.unsolved]
        return found if self.graph is not None else list(without_narrowing_offers(found))

    def fitted(self, settings: BuildSettings) -> BuildSettings:
        """Return build settings whose shapes keep to the axes that this route has made static."""
        if self.graph is None or all(step.remedy.kind != "static_axes" for step in self.steps):
            return settings
        declared = {tensor.name: tensor.shape or () for tensor in self.graph.inputs}
        profiles: Any = [
            {name: [_with_sizes(shape, declared.get(name, ())) for shape in shapes] for name, shapes in profile.items()}
            for profile in read_profiles(settings.shapes)
        ]
        return dataclasses.replace(settings, shapes=profiles)


class _Attempt(NamedTuple):
    """The outcome of one export: a graph, or else the blockers. Either way, some lines may have been frozen."""

    options: Options
    graph: ExportedGraph | None
    blockers: tuple[Blocker, ...] = ()
    frozen_lines: Sequence[SourceLine | None] = ()


class ExportSearch:
    """A depth-first search through the remedies. A remedy that removes none of the blockers is dropped.

    Each export is made once, however many searches come by it.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._attempts: list[_Attempt] = []
        self._wrong_exports: list[ExportedGraph] = []

    def is_refuted(self, graph: Graph) -> bool:
        """Return whether a graph is wrong on the inputs that showed earlier exports to be wrong."""
        baselines = filter(None, map(export_baseline, self._wrong_exports))
        return any(baseline.judge(runner_for(graph)).verdict == "mismatch" for baseline in baselines)

    def route(self, options: Options, *, allow_narrowing: bool = False, avoiding: str | None = None) -> Route:
        """Export with these options, and add remedies only if that fails. Those that narrow are the last resort."""
        workarounds = options.get("workarounds")
        if workarounds and isinstance(workarounds, str):
            options = {**options, "workarounds": parse_list(workarounds)}
        start = self._attempt(options)
        route = self._search(start, (), lambda remedy: remedy.kind != avoiding and not remedy.narrows, [start])
        if route.graph is None and allow_narrowing:
            route = self._search(start, (), lambda remedy: remedy.kind != avoiding, [start])
        return route

    def detours(self, route: Route) -> Iterator[Route]:
        """Yield other exports of a model that already has one, in case TensorRT accepts one of them."""
        for remedy in other_forms(self._model, route.options):
            if remedy.narrows:
                continue
            attempt = self._attempt(remedy.applied_to(route.options))
            if attempt.graph is not None:
                yield Route(attempt.options, (*route.steps, Step(remedy)), attempt.graph)

    def _search(
        self, attempt: _Attempt, steps: tuple[Step, ...], is_allowed: Callable[[Remedy], bool], seen: list[_Attempt]
    ) -> Route:
        """Go on from the attempt that ``steps`` led to. Return the first route to a graph, or else the best failure.

        That is the one that got furthest by remedies which surely removed a cause, so never one of another exporter.
        """
        here = Route(attempt.options, steps, attempt.graph, attempt.blockers)
        further: Route | None = None
        if here.graph is not None or len(steps) == _MOST_STEPS:
            return here
        for remedy in filter(is_allowed, remedies_for(here.unsolved[0], self._model, here.options)):
            if remedy.switches_exporter and any(step.remedy.switches_exporter for step in steps):
                continue
            following = self._attempt(remedy.applied_to(here.options))
            if any(following is other for other in seen):
                continue
            solved = _solved_by(remedy, here, following)
            # If keeping the branches only ends in another error, there is no use in narrowing that export.
            is_stuck = remedy.kind == "control_flow" and not _is_further(following, here)
            if solved:
                seen.append(following)
                allowed = functools.partial(_keeps_everything, is_allowed) if is_stuck else is_allowed
                route = self._search(following, (*steps, Step(remedy, solved)), allowed, seen)
                if route.graph is not None or remedy.kind == "detection":  # no other way suits those models
                    return route
                if further is None and remedy.removes_cause and not is_stuck and not remedy.switches_exporter:
                    further = route
            here = _with_reason(here, remedy, following)
        return further or here

    def _attempt(self, options: Options) -> _Attempt:
        for attempt in self._attempts:
            if _without_order(attempt.options) == _without_order(options):
                return attempt
        self._attempts.append(self._export(options))
        return self._attempts[-1]

    def _export(self, options: Options) -> _Attempt:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the graph carries its verdict
                graph = export(self._model, **options)
        except InputError as error:
            if not self._attempts:
                raise
            return _Attempt(options, None, _blockers_of(error.findings))  # a fix rules out the person's own inputs
        except ExportError as error:
            if error.graph:
                self._wrong_exports.append(error.graph)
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


def _with_sizes(shape: Sequence[int], declared: Sequence[object]) -> tuple[int, ...]:
    fixed = {axis: size for axis, size in enumerate(declared) if isinstance(size, int)}
    return tuple(fixed.get(axis, size) for axis, size in enumerate(shape))


def _in_one_exporter(steps: Sequence[Step]) -> Sequence[Step]:
    """Fold the steps after a switch of exporters into it. Their blockers are the other exporter's."""
    for index, step in enumerate(steps[:-1]):
        if step.remedy.kind == "other_exporter":
            remedies = [later.remedy for later in steps[index:]]
            title = ". ".join(remedy.title for remedy in remedies)
            together = dataclasses.replace(step.remedy, title=title, narrows=any(item.narrows for item in remedies))
            return [*steps[:index], Step(together, _with_remedy(step.blockers, together))]
    return steps


def _without_order(options: Options) -> Options:
    return {**options, "workarounds": set(options.get("workarounds") or ())}


def _is_further(attempt: _Attempt, before: Route) -> bool:
    """Return whether an attempt got past a line, and didn't just fail there with another message."""
    known_lines = (None, before.unsolved[0].source)
    return all(item.code == "missing-translation" or item.source not in known_lines for item in attempt.blockers)


def _keeps_everything(is_allowed: Callable[[Remedy], bool], remedy: Remedy) -> bool:
    return is_allowed(remedy) and not remedy.narrows


def _with_reason(route: Route, remedy: Remedy, attempt: _Attempt) -> Route:
    """Say what came of a remedy that a reader would expect to work. The other exporter's own error would mislead."""
    first, *others = route.unsolved
    advice = first.fix or ""
    if remedy.kind == "other_exporter":
        advice = _ADVICE_TO_SWITCH.sub("", advice)
        outcome = "It gives no right graph either."
    elif remedy.kind == "control_flow" and attempt.blockers and first.code in _CURED_BY_CONTROL_FLOW:
        failure = attempt.blockers[0]
        if failure.message == first.message and first.code == "wrong-export":  # so no branch is to blame
            return route
        outcome = "It fails in the same way." if failure.message == first.message else failure.message
    else:
        return route
    fix = f'{advice} The fix "{remedy.title}" was tried. {outcome}'.lstrip()
    return dataclasses.replace(route, unsolved=(dataclasses.replace(first, fix=fix), *others))


def without_narrowing_offers(blockers: Iterable[Blocker]) -> tuple[Blocker, ...]:
    """Withdraw the remedies that would narrow the model, for a route on which they don't help in the end."""
    return tuple(dataclasses.replace(item, remedy=None, narrows=False) if item.narrows else item for item in blockers)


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
    advice = (f"{item.message} {item.fix}" for item in others if item.fix and item.source == source)
    fix = first.fix or next(advice, "The details have the exporter's own words.")
    return (Blocker.of(first, source=source, details=details, fix=fix, node=None, nodes=()),)


def _frozen_lines(findings: Iterable[Finding]) -> list[SourceLine | None]:
    return [finding.source for finding in findings if finding.code in _FROZEN]


def _needs_a_value(line: SourceLine | None) -> Blocker:
    return Blocker("export", NEEDS_A_VALUE, source=line, fix=value_advice(line), code="data-dependent-value")


def _with_remedy(blockers: Iterable[Blocker], remedy: Remedy) -> tuple[Blocker, ...]:
    return tuple(dataclasses.replace(blocker, remedy=remedy.title, narrows=remedy.narrows) for blocker in blockers)
