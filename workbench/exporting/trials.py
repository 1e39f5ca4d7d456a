"""The inputs on which an export has to agree with the model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from workbench import jobs
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding, mention
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.logs import log_ignored
from workbench.runners.runner import Runner
from workbench.sampling import variations

# Tried in this order until the model takes one: odd sizes reveal most, and the others suit strides and patches.
_STEPS = (1, 2, 4, 8, 14, 16, 32, 64)
_SHORT_AXIS = 32
# The most that a trial beyond a capture's limits may have: along one axis, and in all its dynamic inputs.
_MAX_SIZE = 4097
_MAX_ELEMENTS = 4_000_000


class TrialPlan:
    """Finds inputs that the eager model accepts. Those that it refuses don't count against an export.

    Attributes:
        trials: The example, fresh values, zeros, and a larger and a smaller size of each dynamic axis.
        findings: The axes that could not be varied.
    """

    def __init__(self, reference: Runner, example: Arrays, axes: DynamicAxes) -> None:
        self._reference = reference
        self._example = example
        self._axes = axes
        self.trials: list[Trial] = []
        self.findings: list[Finding] = []

    @classmethod
    def search(cls, reference: Runner, example: Arrays, axes: DynamicAxes) -> TrialPlan:
        """Run the reference on the example and on variations of it. Raises RunError if it fails on the example."""
        plan = cls(reference, example, axes)
        plan._find_trials()
        return plan

    def _find_trials(self) -> None:
        self.trials.append(Trial(Batch("the example", self._example), self._reference.run(self._example)))
        self._try_other_values()
        self._try_other_integers()
        self._try_other_sizes()

    def capture_inputs(self) -> Arrays:
        """Return the inputs to capture with: the example, but with no dynamic axis of size 1, which tracers fix."""
        grown = {axis: 2 for axis, size in self._axes.sizes.items() if size < 2}
        if grown:
            inputs = variations.stretched(self._example, self._axes.shapes(grown))
            if self._attempt("a larger example", inputs):
                return inputs
        return self._example

    def _try_other_values(self) -> None:
        self._keep_first([("fresh inputs", inputs) for inputs in self._variations({})])
        if any(is_float(array) and not variations.is_mask_name(name) for name, array in self._example.items()):
            # A branch on the data's sign or size goes the other way on these.
            self._keep_first([("the example times -3", variations.scaled(self._example, -3))], only_finite=True)
            zeros = variations.scaled(self._example, 0)
            self._keep_first([("zeros", zeros)], only_finite=True, slack=self._slack_for_zeros())

    def try_beyond(self, sizes: Iterable[tuple[str, int]]) -> list[Trial]:
        """Add and return trials at sizes where the model may take a branch that its capture never saw."""
        known = len(self.trials)
        for axis, size in dict.fromkeys(sizes):
            if axis not in self._axes.sizes or size < 1:
                continue
            shapes = self._axes.shapes({axis: size})
            if size > _MAX_SIZE or sum(map(math.prod, shapes.values())) > _MAX_ELEMENTS:
                continue
            nearby = [size]
            if size > self._axes.sizes[axis]:  # the model may only take multiples of a stride
                nearby += [math.ceil(size / step) * step for step in (8, 32)]
            self._keep_first(
                (f"{axis}={other}", inputs)
                for other in dict.fromkeys(nearby)
                for inputs in self._variations({axis: other})
            )
        return self.trials[known:]

    def _try_other_integers(self) -> None:
        """Vary inputs that hold one integer, such as a timestep. Fresh values stay in the example's range."""
        for name, array in self._example.items():
            if not _holds_one_integer(array) or variations.is_mask_name(name):
                continue
            value = int(array.flat[0])
            others = dict.fromkeys(other for other in (value // 2, value - 1, value + 1) if other not in (value, -1))
            self._keep_first(
                (f"{name}={other}", {**self._example, name: np.full_like(array, other)}) for other in others
            )

    def _try_other_sizes(self) -> None:
        sizes = self._axes.sizes
        stuck = [axis for axis in sizes if not self._try_sizes({axis: sizes[axis]})]
        # Axes with different names may still be tied, as the sides of a square are.
        groups = [stuck, *([axis for axis in stuck if sizes[axis] == size] for size in sorted(set(sizes.values())))]
        for group in groups:
            if len(group) > 1 and set(group) <= set(stuck) and self._try_sizes({axis: sizes[axis] for axis in group}):
                stuck = [axis for axis in stuck if axis not in group]
        for axis in stuck:
            message = f"The axis {axis!r} was checked at {sizes[axis]} only: the model refused every other size tried."
            fix = f"If its size is fixed, leave it out of {mention('dynamic')}."
            self.findings.append(Finding("export", message, fix=fix, code="axis-not-varied"))

    def _try_sizes(self, sizes: Mapping[str, int]) -> bool:
        """Look for one larger and one smaller size of some axes together, and return whether either was found."""
        least = min(sizes.values())
        larger = [*_STEPS, least]
        smaller = []
        if least <= _SHORT_AXIS:
            smaller.append(1 - least)  # down to size 1
        smaller += [-step for step in (3, *_STEPS[1:], least // 2) if step < least]
        found = False
        for steps in (larger, smaller):
            changes = ({axis: size + step for axis, size in sizes.items()} for step in dict.fromkeys(steps) if step)
            found |= self._keep_first(
                (", ".join(f"{axis}={size}" for axis, size in change.items()), inputs)
                for change in changes
                for inputs in self._variations(change)
            )
        return found

    def _variations(self, change: Mapping[str, int]) -> Iterable[Arrays]:
        """Yield fresh inputs, and then ones that keep the example's integers, which may have a meaning."""
        shapes = self._axes.shapes(change)
        fresh = variations.fresh(self._example, len(self.trials), shapes)
        yield fresh
        integers = {name for name, array in fresh.items() if not is_float(array)}
        if integers:
            kept = variations.stretched(self._example, shapes)
            yield {name: kept[name] if name in integers else array for name, array in fresh.items()}

    def _keep_first(
        self,
        candidates: Iterable[tuple[str, Arrays]],
        *,
        only_finite: bool = False,
        slack: Mapping[str, float] | None = None,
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
                self.trials.append(Trial(Batch(label, inputs, slack or {}, ignored), expected))
                return True
        return False

    def _attempt(self, label: str, inputs: Arrays) -> Arrays | None:
        jobs.report(f"Running PyTorch on {label}")
        try:
            return self._reference.run(inputs)
        except RunError:
            log_ignored(f"The model fails on {label}, so those inputs are not used.")
            return None

    def _slack_for_zeros(self) -> dict[str, float]:
        """Return an absolute error for each output that is small compared with its values for the example.

        An input of zeros may give exact zeros, beside which any rounding looks huge.
        """
        outputs = {
            name: np.abs(array.astype(float)) for name, array in self.trials[0].expected.items() if is_float(array)
        }
        return {
            name: 1e-5 * float(np.quantile(sizes[sizes > 0], 0.25))
            for name, sizes in outputs.items()
            if (sizes > 0).any()
        }


def _holds_one_integer(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.size > 0 and bool((array == array.flat[0]).all())


def _is_finite(array: Array) -> bool:
    return not is_float(array) or bool(np.isfinite(array).all())
