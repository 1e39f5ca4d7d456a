"""Bringing two sides' rows into line: padding is dropped, and rows whose scores are equal may change places."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.graphs.processing.steps import Table
from workbench.inputs.tensors import Array, Arrays, is_float

_SCORE_NAME = re.compile(r"score|conf|prob", re.IGNORECASE)
_NEAR_SCORES = 0.02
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


def in_line(
    tables: Sequence[Table], expected: Arrays, actual: Arrays, tolerance: float, longer: Callable[[], Arrays] = dict
) -> tuple[Arrays, Arrays]:
    """Return both sides' outputs with only the real rows, and the candidate's in the reference's order.

    ``longer`` gives the reference's outputs with a higher limit, in case equal scores lie on both sides of this one.
    """
    expected, actual = dict(expected), dict(actual)
    for table in tables:
        first, second = rows_of(table, expected), rows_of(table, actual)
        if first is None or second is None:
            continue
        order: Array | slice = slice(None)
        if ties := _Ties.of(first, second, tolerance):
            order = ties.order()
            name, axis = next(item for item in table.axes.items() if item[0] in expected)
            places = ties.wrong_at_limit(order, expected[name].shape[axis]) if table.length else []
            if places and (more := rows_of(table, longer())):
                first = ties.with_rows_from(more, places, order)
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
    falling = [column for array in floats.values() for column in array.T if _falls(column, rows.of)]
    best = max(falling, key=lambda column: len(np.unique(column)), default=None)
    return best if best is not None and best.any() else None


@dataclass(frozen=True)
class _Ties:
    """Both sides' rows, where they have the same number, and ``scores`` by which some may be tied."""

    expected: Rows
    actual: Rows
    scores: Array
    tolerance: float

    @classmethod
    def of(cls, expected: Rows, actual: Rows, tolerance: float) -> _Ties | None:
        shapes = [{name: array.shape for name, array in rows.columns.items()} for rows in (expected, actual)]
        is_alike = shapes[0] == shapes[1] and len(expected.of) and np.array_equal(expected.of, actual.of)
        scores = scores_in(expected) if is_alike else None
        return None if scores is None else cls(expected, actual, scores, tolerance)

    def order(self) -> Array | slice:
        """Give each place the nearest of the candidate's rows, among those at places with the same score."""
        first, second = self._points(self.expected), self._points(self.actual)
        unsettled = np.flatnonzero(np.abs(first - second).max(1) > self.tolerance / 10)
        # Between two sorted lists, rows change places only as their scores differ, and those are compared in turn.
        share = max(self.tolerance, _NEAR_SCORES) if self._are_both_sorted() else self.tolerance
        pairs = []
        for place in unsettled.tolist():
            tied = unsettled[self._are_tied(place, self.scores[unsettled], self.expected.of[unsettled], share)]
            distances = np.abs(second[tied] - first[place]).sum(1)
            pairs += [(distances[at], place, tied[at]) for at in np.argsort(distances)[:2]]
        is_moved = any(place != row for _, place, row in pairs)
        return _assigned(np.arange(len(first)), sorted(pairs)) if is_moved else slice(None)

    def wrong_at_limit(self, order: Array | slice, limit: int) -> list[int]:
        """List the places whose rows differ, and whose score is that of the last row of a full list."""
        errors = np.abs(self._points(self.expected) - self._points(self.actual)[order]).max(1)
        pictures = self.expected.of
        lasts = np.flatnonzero(_ranks(pictures) == limit - 1)
        wrong = np.flatnonzero(errors > self.tolerance).tolist()
        return [place for place in wrong if self._are_tied(place, self.scores[lasts], pictures[lasts]).any()]

    def with_rows_from(self, longer: Rows, places: Sequence[int], order: Array | slice) -> Rows:
        """Return the reference's rows, with the tied ones from past the limit that the candidate has at some places."""
        scores, points, wanted = scores_in(longer), self._points(longer), self._points(self.actual)[order]
        if scores is None:
            return self.expected
        is_free = _ranks(longer.of) > _ranks(self.expected.of).max()
        columns = {name: array.copy() for name, array in self.expected.columns.items()}
        for place in places:
            tied = np.flatnonzero(is_free & self._are_tied(place, scores, longer.of))
            if len(tied):
                row = tied[np.abs(points[tied] - wanted[place]).max(1).argmin()]
                is_free[row] = False
                for name, array in columns.items():
                    array[place] = longer.columns[name][row]
        return Rows(columns, self.expected.of)

    def _are_both_sorted(self) -> bool:
        theirs = scores_in(self.actual)
        is_alike = theirs is not None and np.allclose(theirs, self.scores, rtol=_NEAR_SCORES, atol=0)
        return theirs is not None and is_alike and all(_falls(side, self.expected.of) for side in (self.scores, theirs))

    def _are_tied(self, place: int, scores: Array, pictures: Array, share: float | None = None) -> Array:
        is_equal = np.abs(scores - self.scores[place]) <= (share or self.tolerance) * np.abs(self.scores[place])
        return np.asarray(is_equal & (pictures == self.expected.of[place]))

    def _points(self, rows: Rows) -> Array:
        """Put the narrow columns side by side, each in units of the reference's largest value."""
        narrow = {name: _flat(array) for name, array in self.expected.columns.items() if _is_narrow(array)}
        scaled = [_flat(rows.columns[name]) / (np.abs(array).max() or 1) for name, array in narrow.items()]
        return np.nan_to_num(np.hstack(scaled))


def _falls(scores: Array, pictures: Array) -> bool:
    return bool(((np.diff(scores) <= 0) | (np.diff(pictures) != 0)).all())


def _ranks(pictures: Array) -> Array:
    """Number the rows within each picture."""
    return np.asarray(np.arange(len(pictures)) - np.searchsorted(pictures, pictures))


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
