"""Measuring how large and how small the tensors inside a graph get."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.edits.precision.constants import finite_peak
from workbench.inputs.tensors import Array, Arrays
from workbench.runners.runner import Runner, layers_of

_SAMPLE = 4096  # about this many elements of a tensor are used to find its median


@dataclass(frozen=True)
class Range:
    """The magnitudes of one fp32 tensor's elements, over all batches.

    Attributes:
        peak: The largest finite magnitude.
        usual: The median of the nonzero magnitudes, on the batch where it is lowest. Zero if all elements are zero.
    """

    peak: float
    usual: float


@dataclass(frozen=True)
class TensorStats:
    """All that is measured of one fp32 tensor, over some batches. Users see only the part that is in `Range`.

    Attributes:
        peak: As in `Range`.
        usual: As in `Range`.
        lowest_peak: The lowest nonzero peak of any single batch.
        crest: The highest ratio of the peak to the root mean square. It is large where outliers make the peak.
        shape: The shape on the batch where the tensor has the most elements.
    """

    peak: float
    usual: float
    lowest_peak: float
    crest: float
    shape: tuple[int, ...]


StatsByName = Mapping[str, TensorStats]


def measure_tensors(runner: Runner, inputs: Arrays) -> dict[str, TensorStats]:
    """Run one batch, and measure each fp32 input and each fp32 output of the main graph's nodes."""
    layers = layers_of(runner, inputs)
    assert layers is not None
    tensors = itertools.chain(inputs.items(), layers.stream())
    return {name: _measured(array) for name, array in tensors if array.dtype == np.float32}


def merged(batches: Iterable[StatsByName]) -> dict[str, TensorStats]:
    """Combine the measurements of several batches."""
    stats: dict[str, TensorStats] = {}
    for batch in batches:
        for name, new in batch.items():
            old = stats.get(name, new)
            stats[name] = TensorStats(
                peak=max(old.peak, new.peak),
                usual=_lowest_nonzero(old.usual, new.usual),
                lowest_peak=_lowest_nonzero(old.lowest_peak, new.lowest_peak),
                crest=max(old.crest, new.crest),
                shape=max(old.shape, new.shape, key=math.prod),
            )
    return stats


def _measured(array: Array) -> TensorStats:
    magnitudes = np.abs(array).reshape(-1)
    peak = finite_peak(magnitudes)
    return TensorStats(peak, _median(magnitudes, peak), peak, _crest(magnitudes, peak), array.shape)


def _median(magnitudes: Array, peak: float) -> float:
    """Estimate the median of the finite, nonzero magnitudes from a sample."""
    step = (magnitudes.size // _SAMPLE) | 1  # odd, so that it doesn't keep hitting the same channel
    sample = magnitudes[::step]
    sample = sample[(sample > 0) & (sample <= peak)]
    if not sample.size:
        return peak
    middle = (sample.size - 1) // 2
    return float(np.partition(sample, middle)[middle])


def _crest(magnitudes: Array, peak: float) -> float:
    if peak < 1:  # the crest is only needed for tensors that may overflow
        return 1.0
    scaled = np.minimum(np.nan_to_num(magnitudes / peak), 1)
    return math.sqrt(magnitudes.size / float(np.einsum("i,i", scaled, scaled)))


def _lowest_nonzero(first: float, second: float) -> float:
    return min(first, second) or max(first, second)
