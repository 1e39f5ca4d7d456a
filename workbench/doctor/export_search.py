"""From a model that doesn't export to the options with which it does."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.comparison.exported_graph import ExportedGraph
from workbench.doctor.blockers import Blocker
from workbench.errors import ExportError, listing
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.missing_ops import LACKS
from workbench.exporting.names import renames
from workbench.exporting.onnx_export import export
from workbench.exporting.workarounds import TITLES
from workbench.exporting.workarounds.frozen_values import FROZEN_SIZE, FROZEN_VALUE, record
from workbench.exporting.workarounds.no_cache import uses_cache, without_cache
from workbench.findings import Finding
from workbench.inputs.parsing import parse_list
from workbench.models.capture.context import NEEDS_A_VALUE, VALUE_ADVICE
from workbench.models.model import Model, caller_of
from workbench.tracing.op_log import OpLog

_DEEPEST = 5


@dataclass(frozen=True)
class Option:
    """A change to the export's options, and the ``blockers`` that it answers."""

    title: str
    changes: Mapping[str, Any]
    narrows: bool = False
    blockers: tuple[Blocker, ...] = ()


@dataclass(frozen=True)
class Route:
    """The ``steps`` that were taken, and where they led: to a ``graph``, or to the ``unsolved``."""

    options: Mapping[str, Any]
    steps: tuple[Option, ...] = ()
    graph: ExportedGraph | None = None
    unsolved: tuple[Blocker, ...] = ()

    @property
    def blockers(self) -> list[Blocker]:
        """All that was met on the way."""
        return [*(blocker for step in self.steps for blocker in step.blockers), *self.unsolved]


class ExportSearch:
    """Tries remedies depth first, those that narrow last. One that changes nothing about the failure is dropped."""

    def __init__(self, model: Model, *, allow_narrowing: bool) -> None:
        self._model, self._allow_narrowing = model, allow_narrowing
        self._tried: list[Mapping[str, Any]] = []

    def route(self, options: Mapping[str, Any]) -> Route:
        """Export, with as little help as it takes."""
        given = options.get("workarounds") or ()
        options = {**options, "workarounds": parse_list(given)} if isinstance(given, str) else options
        return self._search(options, (), self._attempt(options))

    def detours(self, route: Route) -> Iterator[Route]:
        """Yield other exports of a model that has one, in case TensorRT likes one of them better."""
        for option in self._other_forms(route.options):
            options = {**route.options, **option.changes}
            if not option.narrows and isinstance(graph := self._attempt(options), ExportedGraph):
                yield Route(options, (*route.steps, option), graph)

    def _attempt(self, options: Mapping[str, Any]) -> ExportedGraph | Sequence[Finding]:
        self._tried.append(options)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the result has the verdict
                graph = export(self._model, **options)
        except ExportError as error:
            return error.findings
        # The legacy exporter freezes such values unasked.
        lines = [item.source for item in graph.findings if item.message == FROZEN_VALUE]
        if lines and "freeze_values" not in (options.get("workarounds") or ()):
            return [
                Finding("export", NEEDS_A_VALUE, source=line, fix=VALUE_ADVICE, code="data-dependent-value")
                for line in lines
            ]
        return graph

    def _search(self, options: Mapping[str, Any], steps: tuple[Option, ...], outcome: Any) -> Route:
        if isinstance(outcome, ExportedGraph):
            return Route(options, steps, outcome)
        blockers = _as_blockers(outcome)
        furthest = Route(options, steps, unsolved=blockers)
        for option in self._remedies(options, blockers) if len(steps) < _DEEPEST else ():
            changed = {name: value for name, value in {**options, **option.changes}.items() if value is not None}
            if option.narrows and not self._allow_narrowing:
                if furthest.steps == steps and not furthest.unsolved[0].remedy:
                    furthest = Route(options, steps, unsolved=tuple(_answered(item, option) for item in blockers))
                continue
            if changed in self._tried or ("exporter" in option.changes and any("exporter" in s.changes for s in steps)):
                continue
            following = self._attempt(changed)
            left = () if isinstance(following, ExportedGraph) else _as_blockers(following)
            if not (solved := [item for item in blockers if not any(_is_same(item, other) for other in left)]):
                continue
            if "freeze" in str(option.changes.get("workarounds", [""])[-1]):
                solved = _frozen_lines(following, steps) or solved
            step = dataclasses.replace(option, blockers=tuple(_answered(item, option) for item in solved))
            route = self._search(changed, (*steps, step), following)
            if route.graph:
                return route
            if route.unsolved[0].narrows and not furthest.unsolved[0].remedy:
                furthest = Route(options, steps, unsolved=route.unsolved)
            # Only these are sure to have removed something, and not just to fail at another place.
            if furthest.steps == steps and option.title in (
                TITLES["translations"],
                TITLES["freeze_sizes"],
                TITLES["freeze_values"],
            ):
                furthest = route
        return furthest

    def _remedies(self, options: Mapping[str, Any], blockers: Sequence[Blocker]) -> Iterator[Option]:
        first = blockers[0].message
        if first == NEEDS_A_VALUE:
            if not self._takes_value_from_data(blockers[0]):
                yield from _adding(options, "freeze_sizes")
            yield from _adding(options, "freeze_values", narrows=True)
        else:
            yield from _adding(options, "translations") if LACKS in first else ()
            yield from self._other_forms(options)
        yield from self._fixed_axes(options)

    def _other_forms(self, options: Mapping[str, Any]) -> Iterator[Option]:
        model = self._model
        if any("scaled_dot_product" in call.op for call in OpLog(model).calls):
            yield from _adding(options, "eager_attention")
        if uses_cache(model):
            yield from _adding(options, "no_cache", narrows=len(without_cache(model).outputs) < len(model.outputs))
        if not caller_of(model).has_script and (options.get("opset") or 18) >= 18:
            other = "default" if str(options.get("exporter")).lower() == "legacy" else "legacy"
            yield Option(f"Use the {other} exporter", {"exporter": other})

    def _fixed_axes(self, options: Mapping[str, Any]) -> Iterator[Option]:
        axes = dynamic_inputs(self._model, options)
        batches = {name: {0: places[0]} for name, places in axes.items() if 0 in places}
        for kept in [batches] * bool(batches and batches != axes) + [{}] * bool(axes):
            names = {axis for places in axes.values() for axis in places.values()}
            names -= {axis for places in kept.values() for axis in places.values()}
            yield Option(f"Fix {listing(sorted(names))} at the example's size", {"dynamic": kept or None}, narrows=True)

    def _takes_value_from_data(self, blocker: Blocker) -> bool:
        """Tell whether a line turns the inputs' contents into a Python value."""
        with contextlib.suppress(Exception):  # the export tells of a model that doesn't run
            values = record(self._model, list(caller_of(self._model).fresh_tensors().values()))
            return any(value.is_data and str(line) == str(blocker.source) for (line, _), value in values.items())
        return False


def dynamic_inputs(model: Model, options: Mapping[str, Any]) -> dict[str, dict[int, str]]:
    """Give the axes that some export options free, by input."""
    new_names = renames(model, options.get("input_names"), options.get("output_names"))
    axes = DynamicAxes.of(model, options.get("dynamic"), new_names).inputs
    return {new_names.get(name, name): places for name, places in axes.items()}


def _adding(options: Mapping[str, Any], name: str, *, narrows: bool = False) -> Iterator[Option]:
    if name not in (present := list(options.get("workarounds") or ())):
        yield Option(TITLES[name], {"workarounds": [*present, name]}, narrows)


def _as_blockers(findings: Sequence[Finding]) -> tuple[Blocker, ...]:
    """Make one blocker of a failure and its suspects, or one for each op that is missing."""
    first, *others = (item for item in findings if item.message not in (FROZEN_SIZE, FROZEN_VALUE))
    if LACKS in first.message:
        return tuple(Blocker.of(item) for item in (first, *others) if LACKS in item.message)
    source = next((item.source for item in findings if item.source), None)
    details = "\n".join([*map(str, others), first.details]).strip()
    fix = first.fix or "The details have the exporter's own words."
    return (Blocker.of(first, source=source, details=details, fix=fix, node=None, nodes=()),)


def _frozen_lines(outcome: Any, steps: Sequence[Option]) -> list[Blocker]:
    told = {blocker.source for step in steps for blocker in step.blockers}
    findings = outcome.findings if isinstance(outcome, ExportedGraph) else outcome
    lines = [
        item.source for item in findings if item.message in (FROZEN_SIZE, FROZEN_VALUE) and item.source not in told
    ]
    return [
        Blocker("export", NEEDS_A_VALUE, source=line, fix=VALUE_ADVICE, code="data-dependent-value") for line in lines
    ]


def _answered(blocker: Blocker, option: Option) -> Blocker:
    return dataclasses.replace(blocker, remedy=option.title, narrows=option.narrows)


def _is_same(first: Finding, second: Finding) -> bool:
    return (first.message[:80], str(first.source)) == (second.message[:80], str(second.source))
