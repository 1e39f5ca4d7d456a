"""Running results along an axis, as parallel prefix scans. Each pass reduces 16 shifted copies of the tensor.

An axis of n elements takes log16(n) passes, and a dynamic one 8. Passes of two copies would do less work, but TensorRT
takes minutes to build a long chain of them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import bits_of, picked, positions
from workbench.exporting.workarounds.translations.table import translates

_BITS_PER_PASS = 4


def _scan(reduce: Callable[[Tensor, int], Tensor], neutral: float, x: Tensor, dim: int) -> Tensor:
    dim = dim % x.dim() - x.dim()
    size = x.shape[dim]
    filling = torch.full_like(x.narrow(dim, 0, 1), neutral)
    places = torch.arange(1, size + 1, device=x.device).unsqueeze(-1)  # place 0 is the filling
    for bits in range(0, bits_of(size), _BITS_PER_PASS):
        shifts = torch.arange(2 ** min(_BITS_PER_PASS, bits_of(size) - bits), device=x.device) * 2**bits
        x = reduce(picked(torch.cat([filling, x], dim), dim, torch.where(places > shifts, places - shifts, 0)), dim)
    return x


def _running_best(is_maximum: bool, input: Tensor, dim: int) -> Any:
    """Compute cummax or cummin. As in PyTorch, a NaN beats every number, and the last of equal values counts."""
    places, size = positions(input, dim), input.shape[dim]
    if input.is_floating_point():
        is_nan, low, high = input.isnan(), -math.inf, math.inf
        keys = input.masked_fill(is_nan, 0)
    else:
        is_nan, low, high = torch.zeros_like(input, dtype=torch.bool), -(2**63), 2**63 - 1
        keys = input.long()
    best = _scan(torch.amax, low, keys, dim) if is_maximum else _scan(torch.amin, high, keys, dim)
    ranks = torch.where(is_nan, places + size, torch.where(keys == best, places, 0))
    latest = _scan(torch.amax, 0, ranks, dim)
    indices = torch.where(latest < size, latest, latest - size)
    kind = torch.return_types.cummax if is_maximum else torch.return_types.cummin
    return kind((input.gather(dim, indices), indices))


translates("cummax")(functools.partial(_running_best, True))
translates("cummin")(functools.partial(_running_best, False))


@translates("cumprod")
def cumprod(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """Multiply up along an axis."""
    return _scan(torch.prod, 1, input.to(dtype or (input.dtype if input.is_floating_point() else torch.int64)), dim)


def _logsumexp(x: Tensor, dim: int) -> Tensor:
    largest = x.amax(dim)
    offset = torch.where(largest.abs() == math.inf, 0, largest)
    return (x - offset.unsqueeze(dim)).exp().sum(dim).log() + offset


@translates("logcumsumexp")
def _logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The exporter subtracts the maximum of the whole axis, so that early elements far below it come out as -inf."""
    return _scan(_logsumexp, -math.inf, input, dim)
