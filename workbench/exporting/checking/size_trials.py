"""Trials at other sizes of the dynamic axes."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from workbench.errors import listing
from workbench.exporting.checking import sizes
from workbench.exporting.checking.capture_limits import CaptureLimits
from workbench.exporting.checking.guards import Change, Guard, breaking_changes, is_batch_axis
from workbench.exporting.checking.product_limit import ProductTooLarge, product_limit
from workbench.exporting.checking.trials import TrialPlan, shapes_key, shapes_of
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding, mention
from workbench.inputs.tensors import Arrays, is_float
from workbench.logs import log_ignored
from workbench.sampling import variations

# The most that a trial may have, unless it is a close neighbour of the example: along one axis, and in all inputs.
_MAX_SIZE = 4097
_MAX_ELEMENTS = 4_000_000
_MOST_GUARD_TRIALS = 24
_MOST_GUESSED_TRIALS = 8
_MOST_SECOND_LOOKS = 3


class SizeTrials:
    """Adds trials at other sizes to a plan that has its given batches. Each set of shapes is tried once."""

    def __init__(self, plan: TrialPlan, axes: DynamicAxes) -> None:
        self._plan = plan
        self._axes = axes
        given = ({name: trial.batch.arrays[name].shape for name in axes.inputs} for trial in plan.given)
        self._outcomes = dict.fromkeys(map(shapes_key, given), True)  # whether the model takes each set of shapes
        self._too_large: list[str] = []

    def add_usual(self) -> None:
        """Add the sizes that are worth trying for any model."""
        if not self._plan.own_batches:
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
            if not any(self._outcomes.get(shapes_key(self._axes.shapes(change))) for change in side):
                self._try_within_budget(side)
        most = len(self._plan.trials) + _MOST_GUARD_TRIALS
        for changes in breaking_changes([guard for guard in limits.guards if not guard.is_a_guess], self._axes):
            if len(self._plan.trials) < most:
                self._try_within_budget(changes)
            elif shapes_key(self._axes.shapes(changes[0])) not in self._outcomes:
                self._too_large.append(_label(changes[0]))
        guesses = breaking_changes([guard for guard in limits.guards if guard.is_a_guess], self._axes)
        for changes in itertools.islice(guesses, _MOST_GUESSED_TRIALS):
            self._try_within_budget(changes, is_a_guess=True)
        if self._too_large:
            untried = listing(dict.fromkeys(self._too_large), 5, "; ")
            message = f"Not tried, to keep the check quick, though the model may act otherwise there: {untried}."
            fix = f"Give {mention('inputs')} a batch of that size, or give the axis bounds that rule it out."
            self._plan.findings.append(Finding("export", message, fix=fix, code="size-not-tried"))

    def add_behind_guards(self, guards: Sequence[Guard], guards_at: Callable[[Arrays], list[Guard]]) -> None:
        """Break the guards that show only once another is broken, as the second half of an ``and`` does."""
        if len(self._axes.sizes) < 2:
            return
        seen = {(guard.source, *guard.numbers) for guard in guards}
        for inputs in itertools.islice(self._off_the_captured_path(guards), _MOST_SECOND_LOOKS):
            new = [guard for guard in guards_at(inputs) if (guard.source, *guard.numbers) not in seen]
            there = dataclasses.replace(self._axes, example_shapes=shapes_of(inputs))
            moved = {axis: size for axis, size in there.sizes.items() if size != self._axes.sizes[axis]}
            for changes in itertools.islice(breaking_changes(new, there), _MOST_GUESSED_TRIALS):
                self._try_within_budget([moved | change for change in changes], is_a_guess=True)

    def _off_the_captured_path(self, guards: Sequence[Guard]) -> Iterable[Arrays]:
        """Yield a trial's inputs for each set of guards that is broken. A batch of one counts, and has no guard."""
        batches = [self._axes.places_of(axis)[0] for axis in self._axes.sizes if is_batch_axis(self._axes, axis)]
        by_path: dict[tuple[bool, ...], Arrays] = {}
        for trial in self._plan.trials:
            shapes = shapes_of(trial.batch.arrays)
            broken = [not guard.holds(shapes) for guard in guards if not (guard.is_a_guess or guard.is_on_rounding)]
            broken += [shapes[name][0] == 1 < self._axes.example_shapes[name][0] for name, _ in batches]
            if any(broken):
                by_path.setdefault(tuple(broken), trial.batch.arrays)
        return by_path.values()

    def _try_many_ids(self) -> None:
        """A few ids say little about which there are, so draw many, from as wide a range as the model takes."""
        ids = [name for name, array in self._plan.example.items() if array.dtype.kind in "iu" and array.ndim > 1]
        for name, change in sizes.crowds(self._axes, ids):
            fresh = variations.fresh(self._plan.example, len(self._plan.trials), self._axes.shapes(change))
            wider = ({**fresh, name: array} for array in variations.wider_ids(fresh[name]))
            self._plan.keep_first((_label(change), self._plan.ranges.clipped(inputs)) for inputs in wider)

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
            if all(trial.batch.arrays[name].shape[position] == usual[axis] for trial in self._plan.trials):
                message = f"The axis {axis!r} was checked at {usual[axis]} only: the model refused all others tried."
                fix = f"If its size is fixed, leave it out of {mention('dynamic')}."
                self._plan.findings.append(Finding("export", message, fix=fix, code="axis-not-varied"))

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
        was_tried = bool(affordable) and self._try_unless_products_explode(affordable)
        if changes and not was_tried and not is_a_guess:
            self._too_large.append(_label(changes[0]))

    def _try_unless_products_explode(self, changes: Sequence[Change]) -> bool:
        """Try some changes, and return False if the model would make far larger tensors there than its inputs."""
        is_near = all(sizes.elements(self._axes, change) <= 2 * sizes.elements(self._axes, {}) for change in changes)
        try:
            with contextlib.nullcontext() if is_near else product_limit():
                self._try_sizes(changes)
        except ProductTooLarge:
            log_ignored("These sizes would take too much memory, so they are not tried.")
            return False
        return True

    def _largest(self, axis: str) -> float:
        # Attention takes memory by the square of a length, while a signal of floats is mostly strided first.
        arrays = [(self._plan.example[name], position) for name, position in self._axes.places_of(axis)]
        is_signal = all(is_float(array) and position == array.ndim - 1 for array, position in arrays)
        return max(_MAX_SIZE, (16 if is_signal else 2) * self._axes.sizes[axis])

    def _try_sizes(self, changes: Iterable[Change]) -> bool:
        """Make sure of a trial at the first of some changes that the model takes, and return whether it takes any."""
        for change in changes:
            key = shapes_key(self._axes.shapes(change))
            if key not in self._outcomes:
                self._outcomes[key] = self._plan.keep_first(
                    (_label(change), inputs) for inputs in self._plan.fresh_inputs(change)
                )
            if self._outcomes[key]:
                return True
        return False


def _label(change: Mapping[str, int]) -> str:
    return ", ".join(f"{axis}={size}" for axis, size in change.items())
