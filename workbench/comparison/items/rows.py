"""Bringing two sides' rows into line: padding is dropped, and rows whose scores are equal may change places."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.graphs.processing.steps import Table
from workbench.inputs.tensors import Array, Arrays, is_float

_SCORE_NAME = re.compile(r"score|conf|prob", re.IGNORECASE)
_WIDEST_ROW = 64  # wider outputs, such as masks, follow the others and don't decide the order


class Rows(NamedTuple):
    """A table's real rows, on the first axis of each of its ``columns``, and the picture that each is ``of``."""

    columns: dict[str, Array]
    of: Array


def rows_of(table: Table, outputs: Arrays) -> Rows | None:
    """Read a table. Return None if the outputs don't have its form, which then shows as their own mismatch."""
    arrays = {name: outputs[name] for name in table.axes if name in outputs}
    counts = outputs.get(table.length or "")
    if not arrays or any(array.ndim <= table.axes[name] for name, array in arrays.items()):
        return None
    lead = 0 if counts is None else counts.ndim
    arrays = {name: np.moveaxis(array, table.axes[name], lead) for name, array in arrays.items()}
    first, *others = {array.shape[: lead + 1] for array in arrays.values()}
    if others or (counts is not None and counts.shape != first[:lead]):
        return None
    is_real = np.arange(first[-1]) < (first[-1] if counts is None else counts[..., None])
    pictures = np.nonzero(is_real)[0] * lead
    # A slice needs no copy, which matters for masks.
    columns = {name: array[is_real] if lead else array[: len(pictures)] for name, array in arrays.items()}
    return Rows(columns, pictures)


def in_line(tables: Sequence[Table], expected: Arrays, actual: Arrays, tolerance: float) -> tuple[Arrays, Arrays]:
    """Return both sides' outputs with only the real rows, and the candidate's in the reference's order."""
    expected, actual = dict(expected), dict(actual)
    for table in tables:
        first, second = rows_of(table, expected), rows_of(table, actual)
        if first is None or second is None:
            continue
        order = _order(first, second, tolerance)
        for side, rows, chosen in ((expected, first, slice(None)), (actual, second, order)):
            for name, column in rows.columns.items():
                is_by_picture = table.length in side and side[table.length or ""].ndim
                side[name] = column[chosen] if is_by_picture else np.moveaxis(column[chosen], 0, table.axes[name])
    return expected, actual


def scores_in(rows: Rows) -> Array | None:
    """Find the scores: a column that is named so, or else the one with the most values among those that only fall."""
    floats = {name: _flat(array) for name, array in rows.columns.items() if is_float(array) and _is_narrow(array)}
    for name, array in floats.items():
        if _SCORE_NAME.search(name) and array.shape[1] == 1:
            return array[:, 0]
    falling = [
        column
        for array in floats.values()
        for column in array.T
        if ((np.diff(column) <= 0) | (np.diff(rows.of) != 0)).all()
    ]
    best = max(falling, key=lambda column: len(np.unique(column)), default=None)
    return best if best is not None and best.any() else None


def _order(expected: Rows, actual: Rows, tolerance: float) -> Array | slice:
    """Give each place the nearest of the candidate's rows, among those at places with the same score."""
    names = [name for name, array in expected.columns.items() if _is_narrow(array) and name in actual.columns]
    is_alike = all(expected.columns[name].shape == actual.columns[name].shape for name in names)
    scores = scores_in(expected) if names and is_alike and np.array_equal(expected.of, actual.of) else None
    if scores is None or len(scores) < 2:
        return slice(None)
    units = {name: np.abs(_flat(expected.columns[name])).max(initial=0) or 1 for name in names}
    first, second = (
        np.nan_to_num(np.hstack([_flat(rows.columns[name]) / units[name] for name in names]))
        for rows in (expected, actual)
    )
    order = np.arange(len(scores))
    unsettled = np.flatnonzero(np.abs(first - second).max(1, initial=0) > tolerance / 10)
    pairs = []
    for place in unsettled:
        is_tied = np.abs(scores[unsettled] - scores[place]) <= tolerance * np.abs(scores[place])
        tied = unsettled[is_tied & (expected.of[unsettled] == expected.of[place])]
        distances = np.abs(second[tied] - first[place]).max(1)
        pairs += [(distances[at], int(place), tied[at]) for at in np.argsort(distances)[:2]]
    return _assigned(order, sorted(pairs)) if pairs else slice(None)


def _assigned(order: Array, pairs: Sequence[tuple[float, int, int]]) -> Array:
    """Take the closest pairs first. Places that find no row get the rows that are left, in their order."""
    chosen: dict[int, int] = {}
    used: set[int] = set()
    for _, place, row in pairs:
        if place not in chosen and row not in used:
            chosen[place] = row
            used.add(row)
    places = sorted(used - chosen.keys())
    chosen.update(zip(places, sorted(chosen.keys() - used), strict=True))
    order[list(chosen)] = list(chosen.values())
    return order


def _is_narrow(array: Array) -> bool:
    return array.dtype.kind not in "OUS" and 0 < math.prod(array.shape[1:]) <= _WIDEST_ROW


def _flat(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:])).astype(np.float64)
