"""The inputs on which an export has to agree with the model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from workbench import jobs
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError
from workbench.exporting.checking.guards import is_batch_axis
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.logs import log_ignored
from workbench.runners.runner import Runner
from workbench.sampling import variations
from workbench.sampling.value_ranges import ValueRanges


class TrialPlan:
    """Finds inputs that the eager model accepts. Those that it refuses don't count against an export.

    Args:
        reference: Runs the model.
        example: The model's example.
        axes: The dynamic axes.
        ranges: The values that made-up inputs keep to.
        own_batches: The user's batches. With those, no values are made up.

    Attributes:
        trials: The inputs that were found, with the model's outputs.
        given: Those of them that are not made up.
        findings: What could not be tried.
    """

    def __init__(
        self, reference: Runner, example: Arrays, axes: DynamicAxes, ranges: ValueRanges, own_batches: Sequence[Batch]
    ) -> None:
        self._reference = reference
        self.example = example
        self._axes = axes
        self.ranges = ranges
        self.own_batches = own_batches
        self.trials: list[Trial] = []
        self.given: list[Trial] = []
        self.findings: list[Finding] = []

    def add(self, batch: Batch) -> None:
        """Add a batch that the model has to accept, or raise RunError."""
        jobs.report(f"Running PyTorch on {batch.label}")
        self.trials.append(Trial(batch, self._reference.run(batch.arrays)))
        self.given.append(self.trials[-1])

    def capture_inputs(self) -> Arrays:
        """Return the inputs to capture with: the example, but with no dynamic axis of size 1, which tracers fix."""
        grown = {axis: self._axes.limits.nearest(axis, 2) for axis, size in self._axes.sizes.items() if size < 2}
        if grown:
            inputs = variations.stretched(self.example, self._axes.shapes(grown))
            if self._attempt("a larger example", inputs):
                return inputs
        return self.example

    def keep_first(
        self,
        candidates: Iterable[tuple[str, Arrays]],
        *,
        only_finite: bool = False,
        slack: Mapping[str, float] | None = None,
        needs_fp32: bool = False,
    ) -> bool:
        """Add the first candidate that the model accepts as a trial, and return whether there was one.

        With ``only_finite``, outputs with a NaN or an infinity are ignored, and at least one output has to remain.
        """
        for label, inputs in candidates:
            expected = self._attempt(label, inputs)
            if not expected:
                continue
            ignored: frozenset[str] = frozenset()
            if only_finite:
                ignored = frozenset(name for name, array in expected.items() if not _is_finite(array))
            if len(ignored) < len(expected):
                self.trials.append(Trial(Batch(label, inputs, slack or {}, ignored, needs_fp32), expected))
                return True
        return False

    def fresh_inputs(self, change: Mapping[str, int]) -> Iterable[Arrays]:
        """Yield fresh inputs, and then ones that keep the example's integers, which may have a meaning."""
        shapes = self._axes.shapes(change)
        if self.own_batches:
            own = self.own_batches[0].arrays
            yield from self._with_lengths(variations.stretched(own, shapes), own, change)
            return
        fresh = self.ranges.clipped(variations.fresh(self.example, len(self.trials), shapes))
        yield from self._with_lengths(fresh, self.example, change)
        integers = {name for name, array in fresh.items() if not is_float(array)}
        if integers:
            kept = variations.stretched(self.example, shapes)
            yield {name: kept[name] if name in integers else array for name, array in fresh.items()}

    def _with_lengths(self, inputs: Arrays, origin: Arrays, change: Mapping[str, int]) -> Iterable[Arrays]:
        """Yield inputs with any lengths grown along with their axis, or the rest would be padding; then unchanged."""
        for axis, size in change.items():
            name, position = self._axes.places_of(axis)[0]
            old = origin[name].shape[position]
            if old and not is_batch_axis(self._axes, axis):
                lengths = variations.rescaled_lengths(origin, self._axes.shapes(change), old, size)
                if lengths:
                    yield self.ranges.clipped({**inputs, **lengths})
                    break
        yield inputs

    def _attempt(self, label: str, inputs: Arrays) -> Arrays | None:
        jobs.report(f"Running PyTorch on {label}")
        try:
            return self._reference.run(inputs)
        except RunError:
            log_ignored(f"The model fails on {label}, so those inputs are not used.")
            return None


def shapes_of(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array."""
    return {name: array.shape for name, array in arrays.items()}


def shapes_key(shapes: Mapping[str, tuple[int, ...]]) -> tuple[object, ...]:
    """Return what tells one set of shapes from another."""
    return tuple(shapes.values())


def _is_finite(array: Array) -> bool:
    return not is_float(array) or bool(np.isfinite(array).all())
