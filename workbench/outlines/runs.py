"""Finding stretches of a sequence that repeat, and the places at which it is best cut."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.inputs.tensors import Array

_LONGEST_PERIOD = 256
_LONG_PERIOD = 12  # this many alike in a row are no chance, so twice is enough
_CUT_LEEWAY = 0.4


class Run(NamedTuple):
    """``times`` units of ``period`` items each, from ``start`` on."""

    start: int
    period: int
    times: int

    @property
    def end(self) -> int:
        """The position after its last item."""
        return self.start + self.period * self.times


def find_runs(
    rough: Sequence[Hashable], exact: Sequence[Hashable], widths: Callable[[], Array], suits: Callable[[Run], bool]
) -> list[Run]:
    """Return runs that don't overlap, in order. A run's units are roughly alike, and most are exactly alike.

    Args:
        rough: For each item, a key that similar items share.
        exact: A key that only equal items share.
        widths: Returns how many tensors would be cut before each item. A unit begins where that is least.
        suits: Says whether a run is wanted.
    """
    exact_ids = _numbered(exact)
    taken = np.zeros(len(exact), bool)
    runs = []
    for ids in (_numbered(rough), exact_ids):
        for start, end, period in sorted(_stretches(ids), key=lambda found: (found[0] + found[2] - found[1], found[2])):
            free = start + np.flatnonzero(~taken[start:end])
            times, slack = divmod(len(free), period)
            if times < _fewest_times(period) or free[-1] - free[0] >= len(free):
                continue
            first = int(free[0])
            # A unit is given up for a narrower cut, if enough remain.
            shifts = period if times > _fewest_times(period) else slack + 1
            shift = int(widths()[first + period : first + period + shifts].argmin()) if shifts > 1 else 0
            times = (len(free) - shift) // period
            run = Run(first + shift, period, times)
            units = Counter(unit.tobytes() for unit in exact_ids[run.start : run.end].reshape(times, period))
            if 2 * max(units.values()) > times and suits(run):
                taken[run.start : run.end] = True
                runs.append(run)
    return sorted(runs)


def narrow_cuts(widths: Array, parts: int) -> list[int]:
    """Return the bounds of about equal parts of a sequence, each moved to where the fewest tensors are cut."""
    size = len(widths) / parts
    cuts = [0]
    for part in range(1, parts):
        ideal = part * size
        places = range(round(ideal - _CUT_LEEWAY * size), round(ideal + _CUT_LEEWAY * size) + 1)
        cuts.append(min((widths[place], abs(place - ideal), place) for place in places)[-1])
    return [*cuts, len(widths)]


def _numbered(keys: Iterable[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _fewest_times(period: int) -> int:
    return 2 if period >= _LONG_PERIOD else 3


def _stretches(ids: Array) -> Iterator[tuple[int, int, int]]:
    """Yield the start, the end and the period of each stretch that equals itself, shifted by that period."""
    for period in range(1, min(len(ids) // 2, _LONGEST_PERIOD) + 1):
        same = np.concatenate([[False], ids[period:] == ids[:-period], [False]])
        starts, ends = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        is_long = ends - starts >= (_fewest_times(period) - 1) * period
        for start, end in zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True):
            yield start, end + period, period
