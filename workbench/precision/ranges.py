"""How large and how small the tensors inside a graph get."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.edits.precision.constants import finite_peak
from workbench.inputs.tensors import Array, Arrays
from workbench.runners.runner import Runner, layers_of

_SAMPLE = 4096


@dataclass(frozen=True)
class Range:
    """The magnitudes of one fp32 tensor, over some batches.

    Attributes:
        peak: The largest that is finite.
        usual: The median of those that are not zero, on the batch where it is lowest. Zero if all are.
    """

    peak: float
    usual: float
    _quietest_peak: float
    _crest: float  # the peak over the root mean square
    _shape: tuple[int, ...]


Ranges = Mapping[str, Range]


def measure_ranges(runner: Runner, inputs: Arrays) -> dict[str, Range]:
    """Run one batch, and give the range of each input and each result of the main graph's nodes."""
    layers = layers_of(runner, inputs)
    assert layers is not None
    ranges = {}
    for tensors in (inputs.items(), layers.stream()):
        for name, array in tensors:
            if array.dtype == np.float32:
                sizes = np.abs(array).reshape(-1)
                peak, sample = finite_peak(sizes), sizes[:: sizes.size // _SAMPLE | 1]
                sample = sample[(sample > 0) & (sample <= peak)]
                usual = float(np.partition(sample, at := (sample.size - 1) // 2)[at]) if sample.size else peak
                ranges[name] = Range(peak, usual, peak, _crest(sizes, peak), array.shape)
    return ranges


def merged(batches: Iterable[Ranges]) -> dict[str, Range]:
    """Give the ranges over several batches."""
    ranges: dict[str, Range] = {}
    for name, new in (item for batch in batches for item in batch.items()):
        old = ranges.get(name, new)
        ranges[name] = Range(
            max(old.peak, new.peak),
            _least(old.usual, new.usual),
            _least(old._quietest_peak, new._quietest_peak),
            max(old._crest, new._crest),
            max(old._shape, new._shape, key=math.prod),
        )
    return ranges


def _crest(sizes: Array, peak: float) -> float:
    if peak < 1:  # far from overflow, which is all that it is needed for
        return 1.0
    scaled = np.minimum(np.nan_to_num(sizes / peak), 1)
    return math.sqrt(sizes.size / float(np.einsum("i,i", scaled, scaled)))


def _least(first: float, second: float) -> float:
    return min(first, second) or max(first, second)
