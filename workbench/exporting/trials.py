"""The inputs on which an export has to agree with the model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from workbench import jobs
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.runners.runner import Runner
from workbench.sampling import variations

# Tried in this order until the model takes one: odd sizes reveal most, and the others suit strides and patches.
_STEPS = (1, 2, 4, 8, 14, 16, 32, 64)
_SHORT_AXIS = 32
_FAR_SIZE, _FAR_ELEMENTS = 4097, 4_000_000


class TrialPlan:
    """Finds inputs that the eager model accepts. Those that it refuses don't count against an export.

    Attributes:
        trials: The example, fresh values, zeros, and a larger and a smaller size of each dynamic axis.
        findings: The axes that could not be varied.
    """

    def __init__(self, reference: Runner, example: Arrays, axes: DynamicAxes) -> None:
        self._reference, self._example, self._axes = reference, example, axes
        self.trials = [Trial(Batch("the example", example), reference.run(example))]
        self.findings: list[Finding] = []
        self._try_other_values()
        self._try_other_integers()
        self._try_other_sizes()

    def capture_inputs(self) -> Arrays:
        """Give inputs to capture with: the example, but no dynamic axis of size 1, which tracers take for fixed."""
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
            self._keep_first(
                [("zeros", variations.scaled(self._example, 0))], only_finite=True, slack=self._near_zero()
            )

    def try_beyond(self, sizes: Iterable[tuple[str, int]]) -> list[Trial]:
        """Give trials at far sizes, where the model may take a branch that its capture never saw."""
        known = len(self.trials)
        for axis, size in dict.fromkeys(sizes):
            if axis not in self._axes.sizes or size < 1:
                continue
            shapes = self._axes.shapes({axis: size})
            if size <= _FAR_SIZE and sum(map(math.prod, shapes.values())) <= _FAR_ELEMENTS:
                nearby = (size, *(-(-size // step) * step for step in (8, 32) if size > self._axes.sizes[axis]))
                self._keep_first(
                    (f"{axis}={other}", inputs)
                    for other in dict.fromkeys(nearby)
                    for inputs in self._variations({axis: other})
                )
        return self.trials[known:]

    def _try_other_integers(self) -> None:
        """Fresh values stay in the example's range, which for a timestep or a length is one number."""
        for name, array in self._example.items():
            if (
                array.dtype.kind in "iu"
                and array.size
                and (array == array.flat[0]).all()
                and not variations.is_mask_name(name)
            ):
                value = int(array.flat[0])
                others = dict.fromkeys(
                    other for other in (value // 2, value - 1, value + 1) if other not in (value, -1)
                )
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
            self.findings.append(
                Finding("export", message, fix="If its size is fixed, leave it out of dynamic.", code="axis-not-varied")
            )

    def _try_sizes(self, sizes: Mapping[str, int]) -> bool:
        least = min(sizes.values())
        larger = [*_STEPS, least]
        smaller = [1 - least] if least <= _SHORT_AXIS else []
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
        if exact := {name for name, array in fresh.items() if not is_float(array)}:
            kept = variations.stretched(self._example, shapes)
            yield {name: kept[name] if name in exact else array for name, array in fresh.items()}

    def _keep_first(
        self,
        candidates: Iterable[tuple[str, Arrays]],
        *,
        only_finite: bool = False,
        slack: Mapping[str, float] | None = None,
    ) -> bool:
        for label, inputs in candidates:
            expected = self._attempt(label, inputs)
            ignored = frozenset(
                name for name, array in (expected or {}).items() if only_finite and not _is_finite(array)
            )
            if expected and len(ignored) < len(expected):
                self.trials.append(Trial(Batch(label, inputs, slack or {}, ignored), expected))
                return True
        return False

    def _attempt(self, label: str, inputs: Arrays) -> Arrays | None:
        jobs.report(f"Running PyTorch on {label}")
        try:
            return self._reference.run(inputs)
        except RunError:
            return None

    def _near_zero(self) -> dict[str, float]:
        """Zeros may give exact zeros, beside which any rounding looks huge; the example tells what is small."""
        outputs = {
            name: np.abs(array.astype(float)) for name, array in self.trials[0].expected.items() if is_float(array)
        }
        return {
            name: 1e-5 * float(np.quantile(sizes[sizes > 0], 0.25))
            for name, sizes in outputs.items()
            if (sizes > 0).any()
        }


def _is_finite(array: Array) -> bool:
    return not is_float(array) or bool(np.isfinite(array).all())
