"""Telling a small error from rounding noise, also where it lies in one small channel of a tensor."""

from __future__ import annotations

import numpy as np

from workbench.inputs.tensors import Array
from workbench.number_formats import FP32

NOISE_SHARE = 0.1  # one layer's rounding stays below this share of the tolerance
_FP32_NOISE = 4e-6  # fp32's tolerance leaves more room for rounding than that of half precision does
_FEWEST_IN_CHANNEL = 8  # fewer values than this may all be small by chance


def relative_errors(actual: Array, expected: Array) -> Array:
    """Return each element's error over the sum of its own size and that of its channel, on whichever axis is least."""
    sizes = np.abs(_finite(expected))
    with np.errstate(all="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
        relative = np.nan_to_num(errors / (sizes + _channel_sizes(sizes)), nan=np.inf, posinf=np.inf)
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(is_same, 0.0, relative)


def beyond_rounding(actual: Array, expected: Array, tolerance: float, *, generous: bool = False) -> int | None:
    """Return the flat index of an element whose error is more than one layer's rounding, if there is one."""
    noise = NOISE_SHARE * tolerance if generous or tolerance > FP32.tolerance else _FP32_NOISE
    relative = relative_errors(actual, expected)
    return int(relative.argmax()) if relative.max(initial=0) > noise else None


def errors_for_own_size(actual: Array, expected: Array, tolerance: float) -> Array:
    """Return the errors of the elements that are outside the tolerance for their own size, and 0 for the others."""
    errors = np.abs(_finite(actual) - _finite(expected))
    return np.where(errors > tolerance * np.abs(_finite(expected)), errors, 0.0)


def _finite(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0))


def _channel_sizes(sizes: Array) -> Array:
    """Return for each element the least mean size of the slices that it lies in. Zeros, as from a Relu, don't count."""
    least = np.asarray(sizes.sum() / max(np.count_nonzero(sizes), 1))
    for axis in range(sizes.ndim):
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        counts = np.count_nonzero(sizes, axis=others, keepdims=True)
        means = sizes.sum(axis=others, keepdims=True) / np.maximum(counts, 1)
        least = np.minimum(least, np.where(counts >= _FEWEST_IN_CHANNEL, means, np.inf))
    return least
