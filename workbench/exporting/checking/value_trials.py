"""Trials on other values than the example's."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from workbench.comparison.informative import changed_inputs
from workbench.exporting.checking.sides import SideProbe, side_not_taken, unusual_inputs
from workbench.exporting.checking.trials import TrialPlan, shapes_key, shapes_of
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.runners.ort.onnx_runtime import OnnxRuntime
from workbench.sampling import variations

_MOST_PROBES = 250


class ValueTrials:
    """Adds trials on made-up values to a plan, unless the user has given batches."""

    def __init__(self, plan: TrialPlan) -> None:
        self._plan = plan
        self._example = plan.example
        self._ranges = plan.ranges

    def add_usual(self) -> None:
        """Add the values that are worth trying for any model."""
        if not self._plan.own_batches:
            self._try_other_values()
            self._try_other_integers()

    def add_other_scales(self) -> None:
        """Add other scales, for a model that is known to branch on its data. Close steps show a moved threshold."""
        if self._plan.own_batches or self._ranges.by_input:
            return
        for factor in (0.1, 2, 4, 8, 16, 30, 1000):
            far = variations.scaled(self._example, factor)
            if changed_inputs(self._example, far):
                self._plan.keep_first([(f"the example times {factor}", far)], only_finite=True, needs_fp32=True)

    def add_for_sides(self, probe: SideProbe) -> None:
        """Add made-up inputs that take the sides of branches which no trial takes, and report the sides left over."""
        with OnnxRuntime(probe.graph) as runner:
            left = set(probe.sides).difference(
                *(probe.taken(runner, trial.batch.arrays) for trial in self._plan.trials)
            )
            for label, inputs in itertools.islice(self._unusual_inputs(), _MOST_PROBES):
                if not left:
                    break
                taken = probe.taken(runner, inputs)
                if taken & left and self._plan.keep_first([(label, inputs)], only_finite=True, needs_fp32=True):
                    left -= taken
                left -= {side for side in taken if side.is_rejected}
        untaken = {side.source: side for side in probe.sides if side in left and not side.is_rejected}
        self._plan.findings += map(side_not_taken, untaken.values())

    def _unusual_inputs(self) -> Iterable[tuple[str, Arrays]]:
        """Yield unusual values at each of the trials' sizes, since a branch on the data may lie in one on sizes."""
        if self._plan.own_batches:
            return
        by_shapes = {shapes_key(shapes_of(trial.batch.arrays)): trial.batch for trial in reversed(self._plan.trials)}
        for batch in sorted(by_shapes.values(), key=[trial.batch for trial in self._plan.trials].index):
            for label, inputs in unusual_inputs(batch.arrays):
                is_first = batch is self._plan.trials[0].batch
                yield label if is_first else f"{batch.label}, {label}", self._ranges.clipped(inputs)

    def _try_other_values(self) -> None:
        self._plan.keep_first([("fresh inputs", inputs) for inputs in self._plan.fresh_inputs({})])
        has_data = any(is_float(array) and not variations.is_mask_name(name) for name, array in self._example.items())
        # A branch on the data's sign or size goes the other way on these.
        far = variations.scaled(self._example, -3)
        if self._ranges.by_input:
            self._plan.keep_first([("the whole range", self._ranges.spread_over(far))], only_finite=True)
        elif has_data:
            self._plan.keep_first([("the example times -3", far)], only_finite=True)
        if has_data:
            zeros = variations.scaled(self._example, 0)
            label = "the values nearest to zero" if self._ranges.first_outside(zeros) else "zeros"
            self._plan.keep_first(
                [(label, self._ranges.clipped(zeros))], only_finite=True, slack=self._slack_for_zeros()
            )
            # An epsilon shows on small values too, and there rounding doesn't decide the result as it may on zeros.
            small = self._ranges.clipped(variations.scaled(self._example, 0.001))
            label = "the example times 0.001"
            self._plan.keep_first([(label, small)], only_finite=True, slack=self._slack_for_zeros(), needs_fp32=True)

    def _try_other_integers(self) -> None:
        """Vary integers in ways that fresh values don't, since those fill the example's range."""
        smaller = variations.with_smaller_integers(self._example)
        if changed_inputs(self._example, smaller):
            self._plan.keep_first([("smaller integers", smaller)])
        for name, array in self._example.items():
            if not _holds_one_integer(array) or variations.is_mask_name(name):
                continue
            value = int(array.flat[0])  # such as a timestep
            others = dict.fromkeys(other for other in (value // 2, value - 1, value + 1) if other not in (value, -1))
            batches = ((f"{name}={other}", {**self._example, name: np.full_like(array, other)}) for other in others)
            self._plan.keep_first(item for item in batches if not self._ranges.first_outside(item[1]))

    def _slack_for_zeros(self) -> dict[str, float]:
        """Return an absolute error for each output that is small compared with its values for the example.

        An input of zeros may give exact zeros, beside which any rounding looks huge.
        """
        outputs = {
            name: np.abs(array[np.isfinite(array)].astype(float))
            for name, array in self._plan.trials[0].expected.items()
            if is_float(array)
        }
        return {
            name: 1e-5 * float(np.quantile(sizes[sizes > 0], 0.25))
            for name, sizes in outputs.items()
            if (sizes > 0).any()
        }


def _holds_one_integer(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.size > 0 and bool((array == array.flat[0]).all())
