"""Guards, the conditions on sizes that a captured graph takes for granted, and the search for sizes that break them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.logs import log_ignored
from workbench.source_lines import SourceLine

Shapes = Mapping[str, tuple[int, ...]]
Change = dict[str, int]  # other sizes of some axes

_NEARBY = 130  # sizes on each side of the example's that are all looked at
_LARGEST = 2**16
_CHOICES = 3


@dataclass(frozen=True, eq=False)
class Guard:
    """A condition that held for the example. Where it doesn't, the model may do something that the graph lacks.

    Attributes:
        condition: Tests the dynamic inputs' shapes.
        numbers: The numbers in it. A size that equals one of them may be the only one that breaks it.
        source: The line that tested it, if that is known.
        is_a_guess: The model may test no such thing, so it is not reported if it can't be broken.
        is_on_rounding: The model tests nothing. Where this is broken, the graph rounds a size to another one.
    """

    condition: Callable[[Shapes], object]
    numbers: Sequence[int] = ()
    source: SourceLine | None = None
    is_a_guess: bool = False
    is_on_rounding: bool = False

    def holds(self, shapes: Shapes) -> bool:
        """Test some shapes. Those for which the condition has no value, as by a division by zero, are not tried."""
        try:
            return bool(self.condition(shapes))
        except (ArithmeticError, ValueError, TypeError, AssertionError):
            log_ignored("The guard has no value for these sizes.")
            return True


def rounding_guard(factor: float, length: Callable[[Shapes], float], source: SourceLine | None) -> Guard:
    """Make the guard that a scaled size is the same in the graph's float32 as in Python, where 90 × 0.7 is below 63."""

    def condition(shapes: Shapes) -> bool:
        size = length(shapes)
        return int(factor * size) == int(np.float32(factor) * np.float32(size))

    return Guard(condition, source=source, is_on_rounding=True)


def breaking_changes(guards: Sequence[Guard], axes: DynamicAxes) -> Iterator[list[Change]]:
    """Yield, for each way to break a guard, a few changes of size that do so, the smallest first.

    A guard is broken along each axis alone, and along several together: ``h % 4 or w % 4`` guards only ``h``.
    """
    numbers = sorted({number for guard in guards for number in guard.numbers})
    for line in _lines_of_changes(axes, numbers):
        shapes = [axes.shapes(change) for change in line]
        seen = set()
        for guard in guards:
            breaking = (index for index, item in enumerate(shapes) if not guard.holds(item))
            found = tuple(itertools.islice(breaking, _CHOICES))
            if found and found[0] not in seen:
                seen.add(found[0])
                yield [line[index] for index in found]


def _lines_of_changes(axes: DynamicAxes, numbers: Sequence[int]) -> Iterator[list[Change]]:
    """Yield series of changes that lead away from the example: for each axis, and for groups at one size."""
    sizes = axes.sizes
    inner = tuple(axis for axis in sizes if not is_batch_axis(axes, axis))
    groups = [*((axis,) for axis in sizes), *itertools.combinations(inner, 2), inner]
    for group in dict.fromkeys(filter(None, groups)):
        start = max(sizes[axis] for axis in group)
        nearby = (start + sign * step for step in range(_NEARBY) for sign in (1, -1))
        far = [size for power in range(3, 16) for size in (2**power, 2**power + 1, 3 * 2 ** (power - 1))]
        far += [size for number in numbers for size in (number, number + 1, number - 1) if size > 0]
        line = []
        for size in dict.fromkeys([*nearby, *sorted(far, key=lambda size: abs(math.log(size / max(start, 1))))]):
            is_allowed = 0 < size <= _LARGEST and all(axes.limits.allows(axis, size) for axis in group)
            if is_allowed and any(sizes[axis] != size for axis in group):
                line.append(dict.fromkeys(group, size))
        yield line


def is_batch_axis(axes: DynamicAxes, axis: str) -> bool:
    """Return whether an axis comes first in each input that has it, and one of those has further axes."""
    places = axes.places_of(axis)
    return all(at == 0 for _, at in places) and any(len(axes.example_shapes[name]) > 1 for name, _ in places)
