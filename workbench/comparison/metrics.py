"""How far two arrays are apart, and whether that is more than rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.comparison.tensor_results import OutputComparison, Verdict
from workbench.inputs.tensors import Array, format_shape, is_float

_CHUNK = 32768  # stays in the cache, and avoids float64 copies of whole tensors
_SAMPLE = 65536
_MASK_SIZE = 9e3  # values from this size up may stand for infinity
_WIDEST_SPREAD = 10  # the usual size is at most this many lower quartiles, or else 1

_Measured = tuple[str | None, dict[str, Any]]  # the problem, if there is one, and the metrics


def measure(
    name: str, trial: str, reference: Array, candidate: Array | None, tolerance: float, atol: float = 0.0
) -> OutputComparison:
    """Compare one tensor on one batch. The verdict is match or mismatch.

    An element may be off by ``atol``, plus ``tolerance`` times the sum of its own size and the tensor's usual size.
    """
    problem, metrics = _differences(reference, candidate, tolerance, atol)
    verdict: Verdict = "mismatch" if problem else "match"
    return OutputComparison(name, verdict, problem or "agrees", trial, reference, candidate, **metrics)


def _differences(reference: Array, candidate: Array | None, tolerance: float, atol: float) -> _Measured:
    if candidate is None:
        return "is missing", {}
    if reference.shape != candidate.shape:
        return f"has the shape {format_shape(candidate.shape)}, not {format_shape(reference.shape)}", {}
    if _kind(reference) != _kind(candidate):
        return f"is {candidate.dtype.name}, not {reference.dtype.name}", {}
    if reference.size == 0:
        return None, {}
    if is_float(reference):
        with np.errstate(all="ignore"):
            return _float_differences(reference, candidate, tolerance, atol)
    unequal = np.asarray(reference != candidate)
    different = int(np.count_nonzero(unequal))
    if not different:
        return None, {"share_outside": 0.0}
    metrics = {"share_outside": different / reference.size, "worst_position": _position(unequal.argmax(), reference)}
    return f"differs in {different:,} of {reference.size:,} elements", metrics


def _float_differences(reference: Array, candidate: Array, tolerance: float, atol: float) -> _Measured:
    size = reference.size
    flat = reference.ravel(), candidate.ravel()
    sums = _sum_up(*flat)
    if not math.isfinite(sums.reference_squares + sums.candidate_squares):  # float64 values past 1e154
        sums = _sum_up(*flat, unit=2.0**600)
    outside = sums.one_sided + _count_outside(*flat, sums, tolerance, atol)
    metrics = {
        **_distances(sums, size),
        "share_outside": outside / size,
        "worst_position": None if sums.worst is None else _position(sums.worst, reference),
        "nans": tuple(sums.nans),
        "infs": tuple(sums.infs),
        "tolerance": tolerance,
        "atol": atol,
    }
    if sums.one_sided:
        return f"is NaN or infinite on one side only in {sums.one_sided:,} of {size:,} elements", metrics
    if outside:
        problem = f"is off by up to {sums.largest:.3g}, with {outside:,} of {size:,} elements outside the tolerance"
        return problem, metrics
    return None, metrics


def _count_outside(reference: Array, candidate: Array, sums: _Sums, tolerance: float, atol: float) -> int:
    """Count the finite elements that are outside the tolerance. The largest error often shows that there are none."""
    if sums.largest <= atol:
        return 0
    floor = atol + tolerance * _usual_size(reference, sums)
    outside = 0
    if sums.largest > floor:
        for _, expected, actual in _chunks(reference, candidate):
            wrong = np.abs(actual - expected) > floor + tolerance * np.abs(expected)
            outside += int(np.count_nonzero(wrong & np.isfinite(actual)))
    return outside


def _distances(sums: _Sums, size: int) -> dict[str, float | None]:
    if sums.one_sided:
        return {"max_error": math.inf, "mean_error": math.inf, "relative_l2": math.inf, "cosine": None}
    error_norm = math.sqrt(sums.error_squares)
    norm = math.sqrt(sums.reference_squares)
    norms = norm * math.sqrt(sums.candidate_squares)
    return {
        "max_error": sums.largest,
        "mean_error": sums.errors / size,
        "relative_l2": math.inf if error_norm and not norm else error_norm / (norm or 1),
        "cosine": max(-1.0, min(1.0, sums.products / norms)) if norms else None,
    }


def _sum_up(reference: Array, candidate: Array, unit: float = 1.0) -> _Sums:
    sums = _Sums(unit)
    for start, expected, actual in _chunks(reference, candidate):
        sums.add(start, expected, actual)
    return sums


class _Sums:
    """Running totals over the elements that are finite on both sides, and counts of the others.

    Attributes:
        unit: Values are divided by this before they are squared.
        one_sided: How many elements are NaN or infinite on one side, and something else on the other.
        worst: The flat index of the first of those, or else that of the largest error.
        differing: How many finite elements differ at all.
        differing_squares: The sum of the reference's squares at those elements.
    """

    def __init__(self, unit: float) -> None:
        self.unit = unit
        self.nans, self.infs = [0, 0], [0, 0]
        self.one_sided = self.differing = 0
        self.worst: int | None = None
        self.largest = self.errors = self.error_squares = self.products = 0.0
        self.reference_squares = self.candidate_squares = self.differing_squares = 0.0

    def add(self, start: int, expected: Array, actual: Array) -> None:
        """Add the chunk that begins at the flat index ``start``. Its non-finite elements are overwritten."""
        error = np.abs(actual - expected)
        total = float(error.sum())
        if not math.isfinite(total):
            self._set_aside_non_finite(start, expected, actual)
            error = np.abs(actual - expected)
            total = float(error.sum())
        if total:
            self._note_largest(start, error)
        self.errors += total
        if self.unit == 1:
            self._add_squares(expected, actual, error)
        else:
            self._add_squares(expected / self.unit, actual / self.unit, error / self.unit)

    def _note_largest(self, start: int, error: Array) -> None:
        index = int(error.argmax())
        largest = float(error[index])
        if largest > self.largest:
            self.largest = largest
            if not self.one_sided:
                self.worst = start + index

    def _add_squares(self, expected: Array, actual: Array, error: Array) -> None:
        squares = _dot(expected, expected)
        self.reference_squares += squares
        if not error.any():
            self.candidate_squares += squares
            self.products += squares
            return
        self.candidate_squares += _dot(actual, actual)
        self.products += _dot(expected, actual)
        self.error_squares += _dot(error, error)
        differs = error > 0
        self.differing += int(np.count_nonzero(differs))
        self.differing_squares += _dot(expected * differs, expected)

    def _set_aside_non_finite(self, start: int, expected: Array, actual: Array) -> None:
        for side, values in enumerate((expected, actual)):
            self.nans[side] += int(np.count_nonzero(np.isnan(values)))
            self.infs[side] += int(np.count_nonzero(np.isinf(values)))
        non_finite = ~(np.isfinite(expected) & np.isfinite(actual))
        one_sided = non_finite & ~((expected == actual) | (np.isnan(expected) & np.isnan(actual)))
        if one_sided.any() and not self.one_sided:
            self.worst = start + int(one_sided.argmax())
        self.one_sided += int(np.count_nonzero(one_sided))
        expected[non_finite] = actual[non_finite] = 0


def _dot(first: Array, second: Array) -> float:
    return float(np.einsum("i,i", first, second))  # BLAS would wake threads that spin for longer than this takes


def _chunks(reference: Array, candidate: Array) -> Iterator[tuple[int, Array, Array]]:
    for start in range(0, reference.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        yield start, reference[part].astype(np.float64), candidate[part].astype(np.float64)


def _usual_size(reference: Array, sums: _Sums) -> float:
    """Return the size that a tensor's rounding errors scale with.

    A plain mean would let a few huge constants, such as a mask's -1e9, excuse every error. Those are equal on both
    sides, so only the elements that differ count, and the lower quartile covers the case where few do. Where large
    elements differ too, as boxes beside scores do, the quartile also keeps them from excusing the small ones.
    """
    sample = reference[:: reference.size // _SAMPLE | 1].astype(np.float64)
    sample = np.abs(sample[~masked(sample) & np.isfinite(sample) & (sample != 0)])
    spread = sums.unit * math.sqrt(sums.differing_squares / max(sums.differing, 1))
    if not sample.size:
        return spread
    rank = (sample.size - 1) // 4
    quartile = float(np.partition(sample, rank)[rank])
    return max(min(spread, max(1.0, _WIDEST_SPREAD * quartile)), quartile)


def masked(values: Array) -> Array:
    """Mark the elements that stand for infinity: huge, and all of about one size."""
    sizes = np.abs(values)
    huge = (sizes >= _MASK_SIZE) & np.isfinite(sizes)
    return np.asarray(huge & (sizes.max(where=huge, initial=0) < 1.2 * sizes.min(where=huge, initial=np.inf)))


def _position(index: int | np.integer, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, array.shape)))


def _kind(array: Array) -> str:
    """Group the types that can be compared with each other: all floats, all integers, and all strings."""
    return "float" if is_float(array) else {"u": "i", "U": "O"}.get(array.dtype.kind, array.dtype.kind)
