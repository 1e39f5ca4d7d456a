"""The changes to an export's options that may get a failing model exported, in the order in which to try them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from workbench.errors import listing
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.names import renames
from workbench.exporting.workarounds.data_shapes import lines_reading_data_shapes
from workbench.exporting.workarounds.detection import has_torchvision_detector
from workbench.exporting.workarounds.frozen_values import record
from workbench.exporting.workarounds.no_cache import uses_cache, without_cache
from workbench.exporting.workarounds.selection import TITLES
from workbench.exporting.workarounds.translations import calls_translated_op
from workbench.findings import Finding
from workbench.inputs.axis_limits import without_bounds
from workbench.logs import ignoring
from workbench.models.model import Model, caller_of
from workbench.source_lines import SourceLine
from workbench.tracing.op_log import OpLog

Options = Mapping[str, Any]  # keyword arguments of `export`
Axes = dict[str, dict[int, str]]  # the names of dynamic axes, by input and position
Workaround = Literal[
    "translations", "eager_attention", "detection", "no_cache", "control_flow", "freeze_sizes", "freeze_values"
]

_OLDEST_DEFAULT_OPSET = 18  # below it, only the legacy exporter works
_NOT_FROM_PYTHON = ("missing-translation", "export-not-runnable", "out-of-memory")


@dataclass(frozen=True)
class Remedy:
    """One change to an export's options.

    Attributes:
        kind: The workaround that it adds; or it switches the exporter, or makes dynamic axes static.
        title: What it does, for people.
        changes: The options that it sets. None removes an option.
        narrows: Whether the exported graph accepts fewer inputs, or has fewer outputs, than the model.
    """

    kind: Workaround | Literal["other_exporter", "static_axes"]
    title: str
    changes: Options
    narrows: bool = False

    @property
    def freezes(self) -> bool:
        """Whether it turns Python values into constants."""
        return self.kind in ("freeze_sizes", "freeze_values")

    @property
    def switches_exporter(self) -> bool:
        """Whether it changes from one exporter to the other, alone or for the sake of a workaround."""
        return "exporter" in self.changes

    @property
    def removes_cause(self) -> bool:
        """Whether a failure that it ends is surely gone. After the others, the export may just fail earlier."""
        return self.freezes or self.kind in ("translations", "control_flow")

    def applied_to(self, options: Options) -> Options:
        """Return the options with this change."""
        return {name: value for name, value in {**options, **self.changes}.items() if value is not None}


def remedies_for(failure: Finding, model: Model, options: Options) -> Iterator[Remedy]:
    """Yield the remedies for a failed export, the most specific first. Each is worked out only when it is needed."""
    yield from _detection(model, options)
    if failure.code == "data-dependent-value":
        follows_from_shapes = not _reads_input_contents(model, failure.source)
        # A frozen size is the simpler graph, but it is likely to be wrong if more than the batch may vary.
        if follows_from_shapes and not any(map(_has_inner_axis, dynamic_inputs(model, options).values())):
            yield from _workaround("freeze_sizes", options)
        yield from _control_flow(model, options)
        if follows_from_shapes:
            yield from _workaround("freeze_sizes", options)
        yield from _translations(model, options)
        yield from _other_exporter(model, options)
        yield from _workaround("freeze_values", options, narrows=True)
    else:
        if failure.code not in _NOT_FROM_PYTHON and dynamic_inputs(model, options):
            yield from _control_flow(model, options)
        if failure.code == "capture-failed" and _takes_numbers_from_constants(model):
            yield from _workaround("freeze_sizes", options)
        yield from other_forms(model, options)
    yield from _static_axes(model, options)


def other_forms(model: Model, options: Options) -> Iterator[Remedy]:
    """Yield the changes that export the same model as a different graph."""
    yield from _translations(model, options)
    if any("scaled_dot_product" in call.op for call in OpLog.from_run(model).calls):
        yield from _workaround("eager_attention", options)
    if uses_cache(model):
        drops_outputs = len(without_cache(model).outputs) < len(model.outputs)
        yield from _workaround("no_cache", options, narrows=drops_outputs)
    yield from _other_exporter(model, options)


def dynamic_inputs(model: Model, options: Options) -> Axes:
    """Return the input axes that the options make dynamic, with their bounds, by the inputs' names in the export."""
    new_names = renames(model, options.get("input_names"), options.get("output_names"))
    axes = DynamicAxes.of(model, options.get("dynamic"), new_names)
    return {
        new_names.get(name, name): {position: axes.limits.text(axis) for position, axis in places.items()}
        for name, places in axes.inputs.items()
    }


def _workaround(name: Workaround, options: Options, *, narrows: bool = False) -> Iterator[Remedy]:
    """Yield the remedy that adds a workaround, unless the options have it already."""
    present = list(options.get("workarounds") or ())
    if name not in present:
        yield Remedy(name, TITLES[name], {"workarounds": [*present, name]}, narrows)


def _translations(model: Model, options: Options) -> Iterator[Remedy]:
    for remedy in _workaround("translations", options):
        if calls_translated_op(model):
            yield remedy


def _detection(model: Model, options: Options) -> Iterator[Remedy]:
    """Torchvision's detectors are written for the legacy exporter."""
    for remedy in _workaround("detection", options):
        if not has_torchvision_detector(model) or "control_flow" in (options.get("workarounds") or ()):
            return
        if _is_legacy(options):
            yield remedy
        else:
            title = f"{remedy.title}, and use the legacy exporter"
            yield Remedy(remedy.kind, title, {**remedy.changes, "exporter": "legacy"})


def _control_flow(model: Model, options: Options) -> Iterator[Remedy]:
    for remedy in _workaround("control_flow", options):
        if not _suits_both_exporters(model, options):
            return
        if _is_legacy(options):
            title = f"{remedy.title}, with the default exporter"
            yield Remedy(remedy.kind, title, {**remedy.changes, "exporter": "default"})
        else:
            yield remedy


def _other_exporter(model: Model, options: Options) -> Iterator[Remedy]:
    if _suits_both_exporters(model, options) and "control_flow" not in (options.get("workarounds") or ()):
        other = "default" if _is_legacy(options) else "legacy"
        yield Remedy("other_exporter", f"Use the {other} exporter", {"exporter": other})


def _suits_both_exporters(model: Model, options: Options) -> bool:
    return not caller_of(model).has_script and (options.get("opset") or _OLDEST_DEFAULT_OPSET) >= _OLDEST_DEFAULT_OPSET


def _is_legacy(options: Options) -> bool:
    return str(options.get("exporter")).strip().lower() == "legacy"


def _has_inner_axis(places: Mapping[int, str]) -> bool:
    return any(position > 0 for position in places)


def _static_axes(model: Model, options: Options) -> Iterator[Remedy]:
    """Yield the remedy that keeps only the batch axes dynamic, and then the one that keeps none."""
    axes = dynamic_inputs(model, options)
    batch_axes = {name: {0: places[0]} for name, places in axes.items() if 0 in places}
    if batch_axes and batch_axes != axes:
        yield _keeping_only(batch_axes, axes)
    if axes:
        yield _keeping_only({}, axes)


def _keeping_only(kept: Axes, axes: Axes) -> Remedy:
    title = f"Keep {listing(sorted(_axis_names(axes) - _axis_names(kept)))} at the example's size"
    return Remedy("static_axes", title, {"dynamic": kept or None}, narrows=True)


def _axis_names(axes: Axes) -> set[str]:
    return {without_bounds(axis) for places in axes.values() for axis in places.values()}


def _takes_numbers_from_constants(model: Model) -> bool:
    """Return whether a model takes Python values from tensors that follow from shapes and weights."""
    with ignoring(Exception, outcome="No value is known that could be frozen."):
        values = record(model, list(caller_of(model).fresh_tensors().values()))
        return not all(value.is_data for value in values.values())
    return False


def _reads_input_contents(model: Model, source: SourceLine | None) -> bool:
    """Return whether a line takes a Python value from the inputs' contents, and not just from shapes or weights."""
    with ignoring(Exception, outcome="The line is taken to depend on shapes only, and the next export tests that."):
        inputs = list(caller_of(model).fresh_tensors().values())
        lines = [line for (line, _), value in record(model, inputs).items() if value.is_data]
        return str(source) in map(str, [*lines, *lines_reading_data_shapes(model, inputs)])
    return False
