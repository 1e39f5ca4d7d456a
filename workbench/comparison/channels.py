"""The bound that follows each row, column and channel of a tensor, so that large ones excuse no small ones."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from workbench.inputs.tensors import Array

_ROUNDING_STEPS = 4  # a cancellation leaves this many steps of rounding, also in the smallest channel
_FEW_ELEMENTS = 4  # with fewer, a channel may be small by chance
_MOST_COLUMNS = 32  # a longer axis of single elements is a signal or a list of classes, and not a record's fields
_HIGHEST_FLOOR = 5e-5  # a few steps of half precision would hide a whole channel of small values
_SAMPLE = 65536


@dataclass(frozen=True)
class ChannelError:
    """The elements that are outside their channels' bounds.

    Attributes:
        count: How many there are.
        position: The index of the one that is furthest outside.
        error: Its error.
        peak: The largest size in its smallest channel.
    """

    count: int
    position: tuple[int, ...]
    error: float
    peak: float


@dataclass(frozen=True)
class ChannelBound:
    """An element may be off by ``atol``, plus ``tolerance`` times the sum of its size and its channel's largest.

    Attributes:
        tolerance: The relative bound.
        atol: The absolute bound.
        epsilon: The relative step between numbers in the least precise format behind the tensor.
        can_measure_noise: Whether an error outside the bound gets a second look. If not, the bound must be wider.
    """

    tolerance: float
    atol: float
    epsilon: float
    can_measure_noise: bool = True

    def check(self, reference: Array, candidate: Array, noise: Array | None = None) -> ChannelError | None:
        """Find the elements outside the bound. Each may be off by the largest ``noise`` in its channel on top."""
        axes = self._axes_of(reference)
        if not axes:
            return None
        sizes = _finite_sizes(reference)
        with np.errstate(invalid="ignore", over="ignore"):
            errors = _finite_sizes(
                candidate.astype(sizes.dtype, copy=False) - reference.astype(sizes.dtype, copy=False)
            )
        unit = min(_median(sizes), 1.0)
        peaks = {axis: _peaks(sizes, axis) for axis in axes}
        limits = [self.tolerance * peaks[axis] + self._floor(sizes, axis) * unit + self.atol for axis in axes]
        if noise is not None:
            limits = [limit + _peaks(noise, axis) for axis, limit in zip(axes, limits, strict=True)]
        if errors.max() <= min(limit.min() for limit in limits):
            return None
        excess = errors - self.tolerance * sizes - functools.reduce(np.minimum, limits)
        count = int(np.count_nonzero(excess > 0))
        if not count:
            return None
        position = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        peak = min(float(peaks[axis].ravel()[position[axis]]) for axis in axes)
        return ChannelError(count, position, float(errors[position]), peak)

    def _axes_of(self, array: Array) -> list[int]:
        fewest = 1 if self.can_measure_noise else 2 * _FEW_ELEMENTS
        return [
            axis
            for axis, length in enumerate(array.shape)
            if length > 1
            and array.size // length >= fewest
            and (array.size // length >= _FEW_ELEMENTS or length <= _MOST_COLUMNS)
        ]

    def _floor(self, array: Array, axis: int) -> float:
        """Return the error that is always allowed, as a share of the tensor's usual size."""
        floor = _ROUNDING_STEPS * self.epsilon
        if array.size // array.shape[axis] < _FEW_ELEMENTS:
            floor = max(floor, self.tolerance / 16)
        return min(floor, _HIGHEST_FLOOR) if self.can_measure_noise else floor


def _finite_sizes(array: Array) -> Array:
    sizes = np.abs(array.astype(np.float64 if array.dtype == np.float64 else np.float32, copy=False))
    if not np.isfinite(sizes.max()):
        sizes[~np.isfinite(sizes)] = 0
    return np.asarray(sizes)


def _peaks(sizes: Array, axis: int) -> Array:
    """Return the largest size at each index of one axis, in a shape that broadcasts."""
    return np.asarray(sizes.max(axis=tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True))


def _median(sizes: Array) -> float:
    sample = sizes.ravel()[:: sizes.size // _SAMPLE | 1]
    return float(np.median(sample[sample > 0])) if sample.any() else 0.0
