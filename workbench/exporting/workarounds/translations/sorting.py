"""Sorting, the statistics that follow from an order, and searching. Sorts become TopK, which is stable in ONNX."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import Size, bits_of, check_pairs, positions
from workbench.exporting.workarounds.translations.table import translates

_FEW_TEST_ELEMENTS = 10  # the exporter's own isin handles fewer


def _order(x: Tensor, dim: int, count: Size, *, descending: bool = False) -> Tensor:
    """Return the positions of the first elements in sorted order. A NaN counts as the largest value."""
    if x.is_floating_point():
        x = x.masked_fill(x.isnan(), math.inf)
    elif x.element_size() < 4:
        x = x.int()
    return x.topk(count, dim, descending).indices


def _chosen(kind: Any, x: Tensor, dim: int, indices: Tensor, keepdim: bool) -> Any:
    return kind([item if keepdim else item.squeeze(dim) for item in (x.gather(dim, indices), indices)])


@translates("argsort")
def _argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Tensor:
    return _order(input, dim, input.shape[dim], descending=descending)


@translates("sort")
def _sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _chosen(torch.return_types.sort, input, dim, _argsort(input, dim, descending), keepdim=True)


@translates("kthvalue")
def _kthvalue(input: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> Any:
    return _chosen(torch.return_types.kthvalue, input, dim, _order(input, dim, k).narrow(dim, k - 1, 1), keepdim)


def _median(skips_nan: bool, input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(skips_nan, input.flatten(), 0).values
    size = input.shape[dim]
    half = (size + 1) // 2
    order = _order(input, dim, half)
    middle = order.narrow(dim, half - 1, 1)
    if input.is_floating_point():
        is_nan = input.isnan()
        if skips_nan:
            middle = order.gather(dim, ((~is_nan).long().sum(dim, keepdim=True) - 1).clamp(min=0) // 2)
        else:
            first_nan = torch.where(is_nan, positions(input, dim), size).amin(dim, keepdim=True)
            middle = torch.where(first_nan < size, first_nan, middle)
    kind = torch.return_types.nanmedian if skips_nan else torch.return_types.median
    return _chosen(kind, input, dim, middle, keepdim)


translates("median")(functools.partial(_median, False))
translates("nanmedian")(functools.partial(_median, True))


@translates("mode")
def _mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """Find the end of the first of the longest runs in the sorted values."""
    values, order = _sort(input.movedim(dim, -1).int() if input.dtype == torch.bool else input.movedim(dim, -1))
    places = positions(values, -1)
    run_lengths = places - searchsorted(values, values)
    is_longest = run_lengths == run_lengths.amax(-1, keepdim=True)
    end = torch.where(is_longest, places, values.shape[-1]).amin(-1, keepdim=True)
    return _chosen(torch.return_types.mode, input, dim, order.gather(-1, end).movedim(-1, dim), keepdim)


@translates("searchsorted")
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Search by halving, in the same steps as PyTorch."""
    edges = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    values = input if isinstance(input, Tensor) else edges.new_full((), input, dtype=torch.result_type(edges, input))
    dtype = torch.promote_types(edges.dtype, values.dtype) if values.dim() else torch.result_type(edges, values)
    edges, queries = edges.to(dtype), (values.reshape(-1) if edges.dim() == 1 else values).to(dtype)
    size = edges.shape[-1]
    low = (queries < queries).long()  # zeros; TensorRT fails on these steps if they start from a large constant
    high = low + size
    for _ in range(bits_of(size)):
        middle = (low + high) // 2
        edge = edges.gather(-1, torch.where(middle < size, middle, 0))
        is_left = (low >= high) | (edge > queries if right or side == "right" else edge >= queries)
        low, high = torch.where(is_left, low, middle + 1), torch.where(is_left, middle, high)
    return low.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


@translates("bucketize")
def _bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@translates("isin")
def _isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor | None:
    """Compare each element with each test element."""
    if not (isinstance(elements, Tensor) and isinstance(test_elements, Tensor)):
        return None
    count = test_elements.numel()
    if not isinstance(count, int) or count >= _FEW_TEST_ELEMENTS:
        check_pairs("isin", elements.numel(), count)
    matches = (elements.unsqueeze(-1) == test_elements.flatten()).int().sum(-1)
    return matches == 0 if invert else matches > 0
