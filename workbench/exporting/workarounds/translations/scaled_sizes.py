"""``int(length * factor)`` as Python computes it. There 90 times 0.7 is just below 63, and in a graph it is not."""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import Size

_LONGEST = 2**14
_LARGEST_DENOMINATOR = 1000


def scaled(length: Size, factor: float) -> Size:
    """Return a scaled length. For a factor that `falls_short`, it is computed with integers."""
    if isinstance(length, Tensor):
        return (length.double() * factor).long()
    if isinstance(length, int) or not falls_short(factor):
        return torch.sym_int(length * factor)
    ratio = _ratio(factor)
    is_in_a_run = sum(_reaches(length, first) - _reaches(length, last + 1) for first, last in _short_runs(factor))
    is_multiple = 1 - _reaches(length % ratio.denominator, 1)
    return length * ratio.numerator // ratio.denominator - is_multiple * is_in_a_run


def falls_short(factor: Any) -> bool:
    """Return whether some length times a factor should be a whole number, and is just below it in Python."""
    return isinstance(factor, float) and bool(_short_runs(factor))


def _ratio(factor: float) -> Fraction:
    return Fraction(factor).limit_denominator(_LARGEST_DENOMINATOR)


@functools.cache
def _short_runs(factor: float) -> list[tuple[int, int]]:
    """List the ends of each run of lengths whose whole product falls short. Each doubling has at most one."""
    ratio = _ratio(factor)
    if float(ratio) != factor:
        return []
    lengths = np.arange(0, _LONGEST, ratio.denominator)
    is_short = np.floor(lengths * factor) < lengths // ratio.denominator * ratio.numerator
    starts, ends = np.flatnonzero(np.diff(is_short, prepend=False, append=False)).reshape(-1, 2).T
    return list(zip(lengths[starts].tolist(), lengths[ends - 1].tolist(), strict=True))


def _reaches(length: Any, bound: int) -> Any:
    """Return 1 if a length is at least the bound, and otherwise 0, without a branch."""
    return torch.sym_min(length // bound, 1)
