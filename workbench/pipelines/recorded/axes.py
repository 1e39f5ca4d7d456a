"""Naming the dynamic axes of a part, from the shapes of all its calls."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from workbench.pipelines.plans import AxisRange

Shapes = Mapping[str, tuple[int, ...]]
Series = tuple[int, ...]  # an axis's size in each call

_FEWEST_FOR_A_RULE = 3  # any two calls fit some rule by chance


def axes_from(calls: Sequence[Shapes]) -> tuple[dict[str, dict[int, str]], dict[str, AxisRange]]:
    """Return each input's axes that vary, and the ranges of those that follow from no others.

    Axes that always had one size share a name, and one that always was a sum is named as that.
    """
    places: dict[Series, list[tuple[str, int]]] = {}
    for name, shape in calls[0].items():
        for position in range(len(shape)):
            series = tuple(call[name][position] for call in calls)
            if len(set(series)) > 1:
                places.setdefault(series, []).append((name, position))
    free: dict[str, Series] = {}
    axes: dict[str, dict[int, str]] = {}
    for series in sorted(places, key=sum):  # terms come before their sums
        axis = next(_rules_for(series, free), None)
        if axis is None:
            axis = _new_name(*places[series][0], free)
            free[axis] = series
        for name, position in places[series]:
            axes.setdefault(name, {})[position] = axis
    # The usual sizes are those of one real call, so that they fit together.
    usual = sorted(range(len(calls)), key=lambda call: sum(series[call] for series in free.values()))[len(calls) // 2]
    return axes, {axis: AxisRange(min(series), series[usual], max(series)) for axis, series in free.items()}


def _rules_for(series: Series, free: Mapping[str, Series]) -> Iterator[str]:
    sizes = np.array(series)
    for (first, one), (second, other) in itertools.combinations(free.items(), 2):
        if (sizes == np.add(one, other)).all():
            yield f"{first}+{second}"
    for axis, other in free.items():
        step = (max(series) - min(series)) // (max(other) - min(other))
        offset = min(series) - step * min(other)
        is_simple = step == 1 or not offset or len(set(series)) >= _FEWEST_FOR_A_RULE
        if step > 0 and is_simple and (sizes == step * np.array(other) + offset).all():
            yield (axis if step == 1 else f"{step}*{axis}") + (f"{offset:+}" if offset else "")


def _new_name(input_name: str, position: int, taken: Mapping[str, Series]) -> str:
    if position == 0 and "batch" not in taken:
        return "batch"
    return re.sub(r"\W|^(?=\d)", "_", f"{input_name}_{position}")
