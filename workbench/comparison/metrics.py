"""How far two arrays are apart, and whether that is more than rounding."""

from __future__ import annotations

import numpy as np

from workbench.comparison.results import OutputComparison, Verdict
from workbench.inputs.tensors import Array, format_shape, is_float

# An element may be off by this share of its own size plus the tensor's usual size.
_TOLERANCES = {"float64": 2e-4, "float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2}
_COARSEST = 0.15  # the 8-bit floats
_SAMPLE = 65536
_MASK_SIZE = 1e4


def default_tolerance(*dtypes: str) -> float:
    """Give the tolerance of the least precise floating-point type among ``dtypes``."""
    return max((_TOLERANCES.get(dtype, _COARSEST) for dtype in dtypes if "float" in dtype), default=0.0)


def measure(
    name: str, trial: str, reference: Array, candidate: Array | None, tolerance: float, slack: float = 0.0
) -> OutputComparison:
    """Compare one output on one batch, with ``slack`` added to each element's bound. Gives match or mismatch."""
    problem, figures = _differences(reference, candidate, tolerance, slack)
    verdict: Verdict = "mismatch" if problem else "match"
    return OutputComparison(name, verdict, problem or "agrees", trial, reference, candidate, **figures)


def _differences(
    reference: Array, candidate: Array | None, tolerance: float, slack: float
) -> tuple[str | None, dict[str, float]]:
    if candidate is None:
        return "is missing", {}
    if reference.shape != candidate.shape:
        return f"has the shape {format_shape(candidate.shape)}, not {format_shape(reference.shape)}", {}
    if _kind(reference) != _kind(candidate):
        return f"is {candidate.dtype.name}, not {reference.dtype.name}", {}
    if reference.size == 0:
        return None, {}
    if is_float(reference):
        tolerance = max(tolerance, default_tolerance(reference.dtype.name, candidate.dtype.name))
        with np.errstate(all="ignore"):
            return _float_differences(reference, candidate, tolerance, slack)
    different = int(np.count_nonzero(reference != candidate))
    problem = f"differs in {different:,} of {reference.size:,} elements" if different else None
    return problem, {"share_outside": different / reference.size}


def _float_differences(
    reference: Array, candidate: Array, tolerance: float, slack: float
) -> tuple[str | None, dict[str, float]]:
    size = reference.size
    expected, actual = reference.astype(np.float64).ravel(), candidate.astype(np.float64).ravel()
    finite = np.isfinite(expected) & np.isfinite(actual)
    broken = 0
    if not finite.all():
        alike = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        broken = int(np.count_nonzero(~finite & ~alike))
        expected, actual = expected[finite], actual[finite]
    error, magnitude = np.abs(actual - expected), np.abs(expected)
    outside = broken + int(np.count_nonzero(error > slack + tolerance * (magnitude + _usual_size(magnitude, error))))
    error_norm, norm = float(np.linalg.norm(error)), float(np.linalg.norm(expected))
    figures = {
        "max_error": np.inf if broken else float(error.max(initial=0)),
        "mean_error": np.inf if broken else float(error.sum() / size),
        "relative_l2": np.inf if broken or (error_norm and not norm) else error_norm / (norm or 1),
        "share_outside": outside / size,
    }
    if broken:
        return f"is NaN or infinite on one side only in {broken:,} of {size:,} elements", figures
    problem = f"is off by up to {figures['max_error']:.3g}, with {outside:,} of {size:,} elements outside the tolerance"
    return (problem if outside else None), figures


def _usual_size(magnitude: Array, error: Array) -> float:
    """Give the size that a tensor's rounding errors scale with.

    A plain mean would let a few huge constants, such as a mask's -1e9, excuse every error. Those are equal on both
    sides, so only the elements that differ count, and the lower quartile covers the case where few do.
    """
    differing = magnitude[error > 0]
    if differing.size == 0:
        return 0.0
    nonzero = magnitude[magnitude > 0]
    nonzero = nonzero[nonzero < _MASK_SIZE]
    quartile = np.quantile(nonzero[:: nonzero.size // _SAMPLE + 1], 0.25) if nonzero.size else 0.0
    return max(float(np.sqrt(np.mean(np.square(differing)))), float(quartile))


def _kind(array: Array) -> str:
    return "float" if is_float(array) else {"u": "i", "U": "O"}.get(array.dtype.kind, array.dtype.kind)
