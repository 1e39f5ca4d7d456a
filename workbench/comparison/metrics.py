"""How far two arrays are apart, and whether that is more than rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.comparison.tensor_results import OutputComparison, Verdict
from workbench.inputs.tensors import Array, format_shape, is_float

_CHUNK = 32768  # stays in the cache, and spares float64 copies of whole tensors
_SAMPLE = 65536
_MASK_SIZE, _WIDEST_SPREAD = 9e3, 10

_Measured = tuple[str | None, dict[str, Any]]  # the problem, if there is one, and the figures


def measure(
    name: str, trial: str, reference: Array, candidate: Array | None, tolerance: float, atol: float = 0.0
) -> OutputComparison:
    """Compare one tensor on one batch. Gives match or mismatch.

    An element may be off by ``atol``, plus ``tolerance`` times the sum of its own size and the tensor's usual size.
    """
    problem, figures = _differences(reference, candidate, tolerance, atol)
    verdict: Verdict = "mismatch" if problem else "match"
    return OutputComparison(name, verdict, problem or "agrees", trial, reference, candidate, **figures)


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
    if not (different := int(np.count_nonzero(unequal))):
        return None, {"share_outside": 0.0}
    figures = {"share_outside": different / reference.size, "worst_position": _position(unequal.argmax(), reference)}
    return f"differs in {different:,} of {reference.size:,} elements", figures


def _float_differences(reference: Array, candidate: Array, tolerance: float, atol: float) -> _Measured:
    size, flat = reference.size, (reference.ravel(), candidate.ravel())
    sums = _Sums(*flat)
    if not math.isfinite(sums.reference_squares + sums.candidate_squares):  # float64 values past 1e154
        sums = _Sums(*flat, unit=2.0**600)
    outside = sums.broken
    if sums.largest > atol:
        floor = atol + tolerance * _usual_size(flat[0], sums)
        if sums.largest > floor:
            for _, expected, actual in _chunks(*flat):
                wrong = np.abs(actual - expected) > floor + tolerance * np.abs(expected)
                outside += int(np.count_nonzero(wrong & np.isfinite(actual)))
    error_norm, norm = math.sqrt(sums.error_squares), math.sqrt(sums.reference_squares)
    norms = norm * math.sqrt(sums.candidate_squares)
    figures = {
        "max_error": math.inf if sums.broken else sums.largest,
        "mean_error": math.inf if sums.broken else sums.errors / size,
        "relative_l2": math.inf if sums.broken or (error_norm and not norm) else error_norm / (norm or 1),
        "cosine": max(-1.0, min(1.0, sums.products / norms)) if norms and not sums.broken else None,
        "share_outside": outside / size,
        "worst_position": None if sums.worst is None else _position(sums.worst, reference),
        "nans": tuple(sums.nans),
        "infs": tuple(sums.infs),
        "tolerance": tolerance,
    }
    if sums.broken:
        return f"is NaN or infinite on one side only in {sums.broken:,} of {size:,} elements", figures
    problem = f"is off by up to {sums.largest:.3g}, with {outside:,} of {size:,} elements outside the tolerance"
    return (problem if outside else None), figures


class _Sums:
    """One pass over the elements that are finite on both sides. Squares are in units of ``unit``."""

    def __init__(self, reference: Array, candidate: Array, unit: float = 1.0) -> None:
        self.unit, self.nans, self.infs = unit, [0, 0], [0, 0]
        self.broken = self.differing = 0
        self.worst: int | None = None
        self.largest = self.errors = self.error_squares = self.products = 0.0
        self.reference_squares = self.candidate_squares = self.differing_squares = 0.0
        for start, expected, actual in _chunks(reference, candidate):
            error = np.abs(actual - expected)
            if not math.isfinite(total := float(error.sum())):
                self._set_aside_non_finite(start, expected, actual)
                total = float((error := np.abs(actual - expected)).sum())
            if total and (largest := float(error[at := int(error.argmax())])) > self.largest:
                self.largest, self.worst = largest, self.worst if self.broken else start + at
            self.errors += total
            self._add_squares(*(array if unit == 1 else array / unit for array in (expected, actual, error)))

    def _add_squares(self, expected: Array, actual: Array, error: Array) -> None:
        self.reference_squares += (squares := _dot(expected, expected))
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
        odd = ~(np.isfinite(expected) & np.isfinite(actual))
        broken = odd & ~((expected == actual) | (np.isnan(expected) & np.isnan(actual)))
        if broken.any() and not self.broken:
            self.worst = start + int(broken.argmax())
        self.broken += int(np.count_nonzero(broken))
        expected[odd] = actual[odd] = 0


def _dot(first: Array, second: Array) -> float:
    return float(np.einsum("i,i", first, second))  # BLAS would wake threads that spin for longer than this takes


def _chunks(reference: Array, candidate: Array) -> Iterator[tuple[int, Array, Array]]:
    for start in range(0, reference.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        yield start, reference[part].astype(np.float64), candidate[part].astype(np.float64)


def _usual_size(reference: Array, sums: _Sums) -> float:
    """Give the size that a tensor's rounding errors scale with.

    A plain mean would let a few huge constants, such as a mask's -1e9, excuse every error. Those are equal on both
    sides, so only the elements that differ count, and the lower quartile covers the case where few do. Where large
    elements differ too, as boxes beside scores do, the quartile also keeps them from excusing the small ones.
    """
    sample = reference[:: reference.size // _SAMPLE | 1].astype(np.float64)
    sample = np.abs(sample[~masked(sample) & np.isfinite(sample) & (sample != 0)])
    spread = sums.unit * math.sqrt(sums.differing_squares / max(sums.differing, 1))
    if not sample.size:
        return spread
    quartile = float(np.partition(sample, at := (sample.size - 1) // 4)[at])
    return max(min(spread, max(1.0, _WIDEST_SPREAD * quartile)), quartile)


def masked(values: Array) -> Array:
    """Mark the elements that stand for infinity: huge, and all of about one size."""
    sizes = np.abs(values)
    huge = (sizes >= _MASK_SIZE) & np.isfinite(sizes)
    return np.asarray(huge & (sizes.max(where=huge, initial=0) < 1.2 * sizes.min(where=huge, initial=np.inf)))


def _position(index: int | np.integer, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, array.shape)))


def _kind(array: Array) -> str:
    return "float" if is_float(array) else {"u": "i", "U": "O"}.get(array.dtype.kind, array.dtype.kind)
