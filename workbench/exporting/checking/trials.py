"""The inputs on which an export has to agree with the model."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from workbench import jobs
from workbench.comparison.informative import changed_inputs
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError, listing
from workbench.exporting.checking import sizes
from workbench.exporting.checking.capture_limits import CaptureLimits
from workbench.exporting.checking.guards import Change, Guard, breaking_changes, is_batch_axis
from workbench.exporting.checking.sides import SideProbe, side_not_taken, unusual_inputs
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding, mention
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.logs import log_ignored
from workbench.runners.ort.onnx_runtime import OnnxRuntime
from workbench.runners.runner import Runner
from workbench.sampling import variations
from workbench.sampling.value_ranges import ValueRanges

# The most that a trial may have, unless it is a close neighbour of the example: along one axis, and in all inputs.
_MAX_SIZE = 4097
_MAX_ELEMENTS = 4_000_000
_MOST_GUARD_TRIALS = 24
_MOST_GUESSED_TRIALS = 8
_MOST_SECOND_LOOKS = 3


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
        self._example = example
        self._axes = axes
        self._ranges = ranges
        self._own_batches = own_batches
        self._outcomes: dict[tuple[object, ...], bool] = {}  # whether the model takes each set of shapes
        self._too_large: list[str] = []
        self.trials: list[Trial] = []
        self.given: list[Trial] = []
        self.findings: list[Finding] = []

    def add(self, batch: Batch) -> None:
        """Add a batch that the model has to accept, or raise RunError."""
        jobs.report(f"Running PyTorch on {batch.label}")
        self.trials.append(Trial(batch, self._reference.run(batch.arrays)))
        self.given.append(self.trials[-1])
        self._outcomes[_key({name: batch.arrays[name].shape for name in self._axes.inputs})] = True

    def add_variations(self) -> None:
        """Add other values, unless the user has given batches, and other sizes."""
        if not self._own_batches:
            self._try_other_values()
            self._try_other_integers()
            self._try_many_ids()
        self._try_neighbours()
        for changes in (*sizes.multiples(self._axes), *sizes.ends(self._axes), *sizes.empty_caches(self._axes)):
            self._try_within_budget(changes)

    def add_beyond(self, limits: CaptureLimits) -> None:
        """Add trials at sizes where the model may take a branch that its capture never saw."""
        for axis, size in dict.fromkeys(limits.sizes):
            if axis in self._axes.sizes:
                self._try_within_budget(sizes.beyond(self._axes, axis, size), is_a_guess=bool(limits.suspects))
        for side in limits.size_sides:
            if not any(self._outcomes.get(_key(self._axes.shapes(change))) for change in side):
                self._try_within_budget(side)
        most = len(self.trials) + _MOST_GUARD_TRIALS
        for changes in breaking_changes([guard for guard in limits.guards if not guard.is_a_guess], self._axes):
            if len(self.trials) < most:
                self._try_within_budget(changes)
            elif _key(self._axes.shapes(changes[0])) not in self._outcomes:
                self._too_large.append(_label(changes[0]))
        guesses = breaking_changes([guard for guard in limits.guards if guard.is_a_guess], self._axes)
        for changes in itertools.islice(guesses, _MOST_GUESSED_TRIALS):
            self._try_within_budget(changes, is_a_guess=True)
        if self._too_large:
            untried = listing(dict.fromkeys(self._too_large), 5, "; ")
            message = f"Not tried, to keep the check quick, though the model may act otherwise there: {untried}."
            fix = f"Give {mention('inputs')} a batch of that size, or give the axis bounds that rule it out."
            self.findings.append(Finding("export", message, fix=fix, code="size-not-tried"))

    def add_behind_guards(self, guards: Sequence[Guard], guards_at: Callable[[Arrays], list[Guard]]) -> None:
        """Break the guards that show only once another is broken, as the second half of an ``and`` does."""
        if len(self._axes.sizes) < 2:
            return
        seen = {(guard.source, *guard.numbers) for guard in guards}
        for inputs in itertools.islice(self._off_the_captured_path(guards), _MOST_SECOND_LOOKS):
            new = [guard for guard in guards_at(inputs) if (guard.source, *guard.numbers) not in seen]
            there = dataclasses.replace(self._axes, example_shapes=_shapes_of(inputs))
            moved = {axis: size for axis, size in there.sizes.items() if size != self._axes.sizes[axis]}
            for changes in itertools.islice(breaking_changes(new, there), _MOST_GUESSED_TRIALS):
                self._try_within_budget([moved | change for change in changes], is_a_guess=True)

    def _off_the_captured_path(self, guards: Sequence[Guard]) -> Iterable[Arrays]:
        """Yield a trial's inputs for each set of guards that is broken. A batch of one counts, and has no guard."""
        batches = [self._axes.places_of(axis)[0] for axis in self._axes.sizes if is_batch_axis(self._axes, axis)]
        by_path: dict[tuple[bool, ...], Arrays] = {}
        for trial in self.trials:
            shapes = _shapes_of(trial.batch.arrays)
            broken = [not guard.holds(shapes) for guard in guards if not guard.is_a_guess]
            broken += [shapes[name][0] == 1 < self._axes.example_shapes[name][0] for name, _ in batches]
            if any(broken):
                by_path.setdefault(tuple(broken), trial.batch.arrays)
        return by_path.values()

    def add_for_sides(self, probe: SideProbe) -> None:
        """Add made-up inputs that take the sides of branches which no trial takes, and report the sides left over."""
        with OnnxRuntime(probe.graph) as runner:
            left = set(probe.sides).difference(*(probe.taken(runner, trial.batch.arrays) for trial in self.trials))
            for label, inputs in self._unusual_inputs():
                if not left:
                    break
                taken = probe.taken(runner, inputs)
                if taken & left and self._keep_first([(label, inputs)], only_finite=True, needs_fp32=True):
                    left -= taken
        untaken = {side.source: side for side in probe.sides if side in left}
        self.findings += map(side_not_taken, untaken.values())

    def _unusual_inputs(self) -> Iterable[tuple[str, Arrays]]:
        """Yield unusual values at each of the trials' sizes, since a branch on the data may lie in one on sizes."""
        if self._own_batches:
            return
        by_shapes = {_key(_shapes_of(trial.batch.arrays)): trial.batch for trial in reversed(self.trials)}
        for batch in sorted(by_shapes.values(), key=[trial.batch for trial in self.trials].index):
            for label, inputs in unusual_inputs(batch.arrays):
                is_first = batch is self.trials[0].batch
                yield label if is_first else f"{batch.label}, {label}", self._ranges.clipped(inputs)

    def add_other_scales(self) -> None:
        """Add other scales, for a model that is known to branch on its data. Close steps show a moved threshold."""
        if self._own_batches or self._ranges.by_input:
            return
        for factor in (0.1, 2, 4, 8, 16, 30, 1000):
            far = variations.scaled(self._example, factor)
            if changed_inputs(self._example, far):
                self._keep_first([(f"the example times {factor}", far)], only_finite=True, needs_fp32=True)

    def capture_inputs(self) -> Arrays:
        """Return the inputs to capture with: the example, but with no dynamic axis of size 1, which tracers fix."""
        grown = {axis: self._axes.limits.nearest(axis, 2) for axis, size in self._axes.sizes.items() if size < 2}
        if grown:
            inputs = variations.stretched(self._example, self._axes.shapes(grown))
            if self._attempt("a larger example", inputs):
                return inputs
        return self._example

    def _try_other_values(self) -> None:
        self._keep_first([("fresh inputs", inputs) for inputs in self._variations({})])
        has_data = any(is_float(array) and not variations.is_mask_name(name) for name, array in self._example.items())
        # A branch on the data's sign or size goes the other way on these.
        far = variations.scaled(self._example, -3)
        if self._ranges.by_input:
            self._keep_first([("the whole range", self._ranges.spread_over(far))], only_finite=True)
        elif has_data:
            self._keep_first([("the example times -3", far)], only_finite=True)
        if has_data:
            zeros = variations.scaled(self._example, 0)
            label = "the values nearest to zero" if self._ranges.first_outside(zeros) else "zeros"
            self._keep_first([(label, self._ranges.clipped(zeros))], only_finite=True, slack=self._slack_for_zeros())
            # An epsilon shows on small values too, and there rounding doesn't decide the result as it may on zeros.
            small = self._ranges.clipped(variations.scaled(self._example, 0.001))
            label = "the example times 0.001"
            self._keep_first([(label, small)], only_finite=True, slack=self._slack_for_zeros(), needs_fp32=True)

    def _try_other_integers(self) -> None:
        """Vary integers in ways that fresh values don't, since those fill the example's range."""
        smaller = variations.with_smaller_integers(self._example)
        if changed_inputs(self._example, smaller):
            self._keep_first([("smaller integers", smaller)])
        for name, array in self._example.items():
            if not _holds_one_integer(array) or variations.is_mask_name(name):
                continue
            value = int(array.flat[0])  # such as a timestep
            others = dict.fromkeys(other for other in (value // 2, value - 1, value + 1) if other not in (value, -1))
            batches = ((f"{name}={other}", {**self._example, name: np.full_like(array, other)}) for other in others)
            self._keep_first(item for item in batches if not self._ranges.first_outside(item[1]))

    def _try_many_ids(self) -> None:
        """A few ids say little about which there are, so draw many, from as wide a range as the model takes."""
        ids = [name for name, array in self._example.items() if array.dtype.kind in "iu" and array.ndim > 1]
        for name, change in sizes.crowds(self._axes, ids):
            fresh = variations.fresh(self._example, len(self.trials), self._axes.shapes(change))
            wider = ({**fresh, name: array} for array in variations.wider_ids(fresh[name]))
            self._keep_first((_label(change), self._ranges.clipped(inputs)) for inputs in wider)

    def _try_neighbours(self) -> None:
        usual = self._axes.sizes
        stuck = [axis for axis in usual if not self._try_together([axis])]
        # Axes with different names may still be tied, as the sides of a square are.
        groups = [stuck, *([axis for axis in stuck if usual[axis] == size] for size in sorted(set(usual.values())))]
        for group in groups:
            if len(group) > 1 and set(group) <= set(stuck) and self._try_together(group):
                stuck = [axis for axis in stuck if axis not in group]
        for axis in stuck:
            name, position = self._axes.places_of(axis)[0]
            if all(trial.batch.arrays[name].shape[position] == usual[axis] for trial in self.trials):
                message = f"The axis {axis!r} was checked at {usual[axis]} only: the model refused all others tried."
                fix = f"If its size is fixed, leave it out of {mention('dynamic')}."
                self.findings.append(Finding("export", message, fix=fix, code="axis-not-varied"))

    def _try_together(self, group: Sequence[str]) -> bool:
        """Look for one larger and one smaller size of some axes together, and return whether either was found."""
        found = [self._try_sizes(changes) for changes in sizes.neighbours(self._axes, group)]
        return any(found)

    def _try_within_budget(self, changes: Sequence[Change], *, is_a_guess: bool = False) -> None:
        """Try the changes that are small enough. If none is, note that, unless nothing points to these sizes."""
        most_elements = max(_MAX_ELEMENTS, 2 * sizes.elements(self._axes, {}))
        affordable = [
            change
            for change in changes
            if sizes.elements(self._axes, change) <= most_elements
            and all(size <= self._largest(axis) for axis, size in change.items())
        ]
        if affordable:
            self._try_sizes(affordable)
        elif changes and not is_a_guess:
            self._too_large.append(_label(changes[0]))

    def _largest(self, axis: str) -> float:
        # Attention takes memory by the square of a length, while a signal of floats is mostly strided first.
        arrays = [(self._example[name], position) for name, position in self._axes.places_of(axis)]
        is_signal = all(is_float(array) and position == array.ndim - 1 for array, position in arrays)
        return max(_MAX_SIZE, (16 if is_signal else 2) * self._axes.sizes[axis])

    def _try_sizes(self, changes: Iterable[Change]) -> bool:
        """Make sure of a trial at the first of some changes that the model takes, and return whether it takes any."""
        for change in changes:
            key = _key(self._axes.shapes(change))
            if key not in self._outcomes:
                self._outcomes[key] = self._keep_first((_label(change), inputs) for inputs in self._variations(change))
            if self._outcomes[key]:
                return True
        return False

    def _variations(self, change: Mapping[str, int]) -> Iterable[Arrays]:
        """Yield fresh inputs, and then ones that keep the example's integers, which may have a meaning."""
        shapes = self._axes.shapes(change)
        if self._own_batches:
            own = self._own_batches[0].arrays
            yield from self._with_lengths(variations.stretched(own, shapes), own, change)
            return
        fresh = self._ranges.clipped(variations.fresh(self._example, len(self.trials), shapes))
        yield from self._with_lengths(fresh, self._example, change)
        integers = {name for name, array in fresh.items() if not is_float(array)}
        if integers:
            kept = variations.stretched(self._example, shapes)
            yield {name: kept[name] if name in integers else array for name, array in fresh.items()}

    def _with_lengths(self, inputs: Arrays, origin: Arrays, change: Mapping[str, int]) -> Iterable[Arrays]:
        """Yield inputs with any lengths grown along with their axis, or the rest would be padding; then unchanged."""
        for axis, size in change.items():
            name, position = self._axes.places_of(axis)[0]
            old = origin[name].shape[position]
            if old and not is_batch_axis(self._axes, axis):
                lengths = variations.rescaled_lengths(origin, self._axes.shapes(change), old, size)
                if lengths:
                    yield self._ranges.clipped({**inputs, **lengths})
                    break
        yield inputs

    def _keep_first(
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


def _label(change: Mapping[str, int]) -> str:
    return ", ".join(f"{axis}={size}" for axis, size in change.items())


def _shapes_of(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def _key(shapes: Mapping[str, tuple[int, ...]]) -> tuple[object, ...]:
    return tuple(shapes.values())


def _holds_one_integer(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.size > 0 and bool((array == array.flat[0]).all())


def _is_finite(array: Array) -> bool:
    return not is_float(array) or bool(np.isfinite(array).all())
