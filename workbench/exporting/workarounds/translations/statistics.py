"""Reductions, distances, covariances and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import check_pairs
from workbench.exporting.workarounds.translations.sorting import searchsorted
from workbench.exporting.workarounds.translations.table import translates

_MOST_ROWS_WITHOUT_PRODUCT = 25  # PyTorch's own threshold in cdist


@translates("amax")
def _amax(input: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor | None:
    return input.amax(tuple(range(input.dim())), keepdim) if dim in ((), [], None) else None


@translates("amin")
def _amin(input: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor | None:
    return input.amin(tuple(range(input.dim())), keepdim) if dim in ((), [], None) else None


@translates("aminmax")
def _aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    dims = tuple(range(input.dim())) if dim is None else dim
    return torch.return_types.aminmax((input.amin(dims, keepdim), input.amax(dims, keepdim)))


def _lengths(gaps: Tensor, p: float) -> Tensor:
    if p == 0:
        return (gaps != 0).to(gaps.dtype).sum(-1)
    return gaps.abs().amax(-1) if p == math.inf else gaps.abs().pow(p).sum(-1).pow(1 / p)


@translates("cdist")
def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Take the difference of each pair of rows. Many Euclidean distances come from a product, as in PyTorch."""
    rows = (x1.shape[-2], x2.shape[-2])
    has_many = any(isinstance(count, int) and count > _MOST_ROWS_WITHOUT_PRODUCT for count in rows)
    if p == 2 and has_many and compute_mode != "donot_use_mm_for_euclid_dist":
        squares = x1.square().sum(-1).unsqueeze(-1) + x2.square().sum(-1).unsqueeze(-2)
        return (squares - 2 * x1 @ x2.mT).clamp(min=0).sqrt()
    check_pairs("cdist", x1.numel(), x2.shape[-2])
    return _lengths(x1.unsqueeze(-2) - x2.unsqueeze(-3), p)


@translates("pdist")
def _pdist(input: Tensor, p: float = 2.0) -> Tensor:
    count = input.shape[0]
    check_pairs("pdist", input.numel(), count)
    rows = torch.arange(count, device=input.device)
    starts = rows * (2 * count - rows - 1) // 2  # where the pairs of each row begin
    pairs = torch.arange(count * (count - 1) // 2, device=input.device)
    first = searchsorted(starts, pairs, right=True) - 1
    second = pairs - starts.index_select(0, first) + first + 1
    return _lengths(input.index_select(0, first) - input.index_select(0, second), p)


@translates("cov")
def _cov(input: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    rows = input if input.dim() == 2 else input.reshape(1, -1)
    rows = rows if rows.is_floating_point() else rows.float()
    weights = torch.ones_like(rows[0])
    for given in (fweights, aweights):
        if given is not None:
            weights = weights * given.to(rows.dtype)
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centered = rows - (rows * weights).sum(1, keepdim=True) / total
    result = (centered * weights) @ centered.T / (total - lost).clamp(min=0)
    return result.reshape(()) if rows.shape[0] == 1 else result


@translates("corrcoef")
def _corrcoef(input: Tensor) -> Tensor:
    covariance = _cov(input)
    if covariance.dim() == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(-1) / deviations).clamp(-1, 1)


def _bounds(values: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """Return the range of a histogram. One without any width gets a margin."""
    low, high = (values.new_full((), end) for end in given) if given else (values.amin(0), values.amax(0))
    widening = (low == high).to(values.dtype) * margin
    return low - widening, high + widening


def _counted(bins: Tensor, weights: Tensor, is_inside: Tensor, size: int) -> Tensor:
    return weights.new_zeros(size).scatter_add(0, torch.where(is_inside, bins, 0), torch.where(is_inside, weights, 0))


@translates("histc")
def _histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = input.flatten()
    low, high = _bounds(values, None if min == max else (min, max), 1)
    places = ((values - low) * bins / (high - low)).clamp(0, bins - 1).long()
    return _counted(places, torch.ones_like(values), (values >= low) & (values <= high), bins)


@translates("histogramdd")
def _histogramdd(input: Tensor, bins: Any, *, range: Any = None, weight: Any = None, density: bool = False) -> Any:
    columns = input.reshape(-1, input.shape[-1]).unbind(1)
    all_edges = []
    places = torch.zeros_like(columns[0], dtype=torch.int64)
    is_inside = places == 0
    for axis, values in enumerate(columns):
        edges = bins if isinstance(bins, int) else bins[axis]
        if isinstance(edges, int):
            low, high = _bounds(values, range and range[2 * axis : 2 * axis + 2], 0.5)
            fractions = torch.arange(edges, dtype=values.dtype, device=values.device) / edges
            edges = torch.cat([low + (high - low) * fractions, high[None]])
        count = edges.shape[0] - 1
        place = searchsorted(edges, values, right=True) - 1
        places = places * count + place.clamp(0, count - 1)
        is_inside = is_inside & (values >= edges[0]) & (values <= edges[-1])
        all_edges.append(edges.clone())
    shape = [edges.shape[0] - 1 for edges in all_edges]
    weights = torch.ones_like(columns[0]) if weight is None else weight.flatten()
    counts = _counted(places, weights, is_inside, math.prod(shape)).reshape(shape)
    if density:
        counts = counts / counts.sum()
        for axis, edges in enumerate(all_edges):
            counts = counts / (edges[1:] - edges[:-1]).reshape([-1] + [1] * (len(shape) - 1 - axis))
    return torch.return_types.histogramdd((counts, tuple(all_edges)))


@translates("histogram")
def _histogram(input: Tensor, bins: Any = 100, **options: Any) -> Any:
    counts, (edges,) = _histogramdd(input.reshape(-1, 1), [bins], **options)
    return torch.return_types.histogram((counts, edges))
