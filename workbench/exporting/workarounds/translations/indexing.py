"""Picking elements and writing them, with results whose shapes don't depend on the data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import (
    Size,
    along,
    check_pairs,
    is_traced,
    padded,
    per_axis,
    positions,
)
from workbench.exporting.workarounds.translations.elementwise import remainder
from workbench.exporting.workarounds.translations.sorting import searchsorted
from workbench.exporting.workarounds.translations.table import translates

_NEUTRAL_VALUES = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf, "mean": 0}


@translates("squeeze")
def _squeeze(input: Tensor, dim: int | Sequence[int]) -> Tensor | None:
    """PyTorch skips an axis that is longer than 1, and ONNX refuses it."""
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    if input.dim() == 0 or not dims:
        return input.view_as(input)
    squeezed = [axis for axis in dims if not isinstance(input.shape[axis], int) or input.shape[axis] == 1]
    if squeezed == dims:
        return None
    return input.squeeze(squeezed) if squeezed else input.view_as(input)


@translates("squeeze_copy")
def _squeeze_copy(input: Tensor, dim: int | Sequence[int]) -> Tensor | None:
    result = _squeeze(input, dim)
    return None if result is None else result.clone()


@translates("narrow")
def _narrow(input: Tensor, dim: int, start: Any, length: Size) -> Tensor | None:
    if not isinstance(start, Tensor) or is_traced(input):
        return None
    first = torch.where(start < 0, start + input.shape[dim], start)
    return input.index_select(dim, first + torch.arange(length, device=input.device))


@translates("roll")
def roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    """Rotate along some axes. The exporter takes no shift that follows from a dynamic size."""
    shifts, dims = per_axis(shifts, 1), per_axis(dims, 1)
    if all(isinstance(shift, int) for shift in shifts):
        return input.roll(shifts, dims)
    if not dims:
        return roll(input.flatten(), shifts, 0).reshape(input.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        places = torch.arange(input.shape[dim], device=input.device)
        input = input.index_select(dim, remainder(places - shift, input.shape[dim]))
    return input


@translates("masked_select")
def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = torch.broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]


@translates("masked_scatter")
def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Let each position read the source at the number of true positions up to it."""
    input, mask = torch.broadcast_tensors(input, mask)
    places = mask.flatten().long().cumsum(0)
    values = padded(source.flatten(), 0, 1, 0).index_select(0, places)
    return torch.where(mask, values.reshape(input.shape), input)


@translates("nonzero_static")
def _nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor | None:
    if input.dim() == 0:
        return None
    counts = (input != 0).flatten().long().cumsum(0)
    places = searchsorted(counts, torch.arange(1, size + 1, device=input.device))
    columns = [
        remainder(places // math.prod(input.shape[axis + 1 :]), length) for axis, length in enumerate(input.shape)
    ]
    return torch.where((places < input.numel()).unsqueeze(-1), torch.stack(columns, -1), fill_value)


@translates("repeat_interleave")
def _repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: Size = None
) -> Tensor | None:
    if not isinstance(repeats, Tensor) or output_size is None:
        return None
    input, dim = (input.flatten(), 0) if dim is None else (input, dim)
    ends = repeats.expand(input.shape[dim]).cumsum(0)
    return input.index_select(dim, searchsorted(ends, torch.arange(output_size, device=input.device), right=True))


@translates("cartesian_prod")
def _cartesian_prod(*tensors: Tensor) -> Tensor:
    grids = torch.meshgrid(*tensors, indexing="ij")
    return tensors[0] if len(tensors) == 1 else torch.stack([grid.flatten() for grid in grids], 1)


@translates("combinations")
def _combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    size = int(input.shape[0])
    check_pairs("combinations", math.comb(size + r - 1 if with_replacement else size, r), r)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[torch.tensor(list(choose(range(size), r)), dtype=torch.int64, device=input.device).reshape(-1, r)]


@translates("put")
def _put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    places = index.flatten()
    places = torch.where(places < 0, places + input.numel(), places)
    write = torch.scatter_add if accumulate else torch.scatter
    return write(input.flatten(), 0, places, source.flatten()).reshape(input.shape)


def _written_through(view: Callable[[Tensor], Tensor], input: Tensor, source: Tensor) -> Tensor:
    """Write to the elements that a view shows. The same view of the elements' numbers says which those are."""
    numbers = torch.arange(input.numel(), device=input.device).reshape(input.shape)
    return _put(input, view(numbers), source.to(input.dtype))


@translates("diagonal_scatter")
def _diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _written_through(lambda numbers: numbers.diagonal(offset, dim1, dim2), input, src)


@translates("as_strided_scatter")
def _as_strided_scatter(input: Tensor, src: Tensor, size: Any, stride: Any, storage_offset: Size = None) -> Tensor:
    return _written_through(lambda numbers: numbers.as_strided(size, stride, storage_offset or 0), input, src)


@translates("fill_diagonal_")
def _fill_diagonal(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    rows = positions(input, 0)
    if wrap and input.dim() == 2:
        rows = remainder(rows, input.shape[1] + 1)
    is_diagonal = rows == positions(input, 1)
    for dim in range(2, input.dim()):
        is_diagonal = is_diagonal & (rows == positions(input, dim))
    return input.masked_fill_(is_diagonal, fill_value)


def _fitted(src: Any, input: Tensor, index: Tensor) -> Tensor:
    """Give the source of a scatter the shape of its index, as ONNX demands."""
    if not isinstance(src, Tensor):
        return input.new_full(index.shape, src)
    for dim, size in enumerate(index.shape):
        src = src.narrow(dim, 0, size)
    return src


@translates("scatter_reduce")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Scatter with a reduction. ONNX has no mean, and the exporter overwrites instead."""
    src, index = _fitted(src, input, index), index.long()
    if reduce in ("amax", "amin") and not include_self and input.is_floating_point():
        # The exporter starts from the most extreme finite value, and so loses an infinite result.
        input = input.scatter(dim, index, torch.full_like(src, -torch.inf if reduce == "amax" else torch.inf))
        include_self = True
    if reduce != "mean":
        return input.scatter_reduce(dim, index, src, reduce, include_self=include_self)
    zeros = torch.zeros_like(input)
    sums, counts = zeros.scatter_add(dim, index, src), zeros.scatter_add(dim, index, torch.ones_like(src))
    if include_self:
        sums, counts = sums + input, counts + 1
    means = sums.div(counts.clamp(min=1), rounding_mode=None if input.is_floating_point() else "floor")
    return torch.where(counts > 0, means, input)


@translates("scatter_add")
def _scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return input.scatter_add(dim, index.long(), _fitted(src, input, index))


@translates("scatter")
def _scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    src = _fitted(value if src is None else src, input, index)
    if reduce is None:
        return input.scatter(dim, index.long(), src)
    return scatter_reduce(input, dim, index, src, "sum" if reduce == "add" else "prod")


@translates("index_reduce")
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Reduce the slices of ``source`` into those of ``input`` that the index names."""
    places = along(index, source, dim).expand_as(source)
    return scatter_reduce(input, dim, places, source, reduce, include_self=include_self)


@translates("segment_reduce")
def _segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    axis %= data.dim()
    offsets = padded(lengths.cumsum(-1), -1, 1, 0) if offsets is None else offsets.long()
    elements = torch.arange(data.shape[axis], device=data.device).expand(data.shape[: axis + 1])
    # One more segment at each end takes the elements that lie outside all of them.
    count = offsets.shape[-1] - 1
    later_axes = (..., *[None] * (data.dim() - 1 - axis))
    segments = searchsorted(offsets, elements, right=True)[later_axes].expand_as(data)
    kind = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    start = _NEUTRAL_VALUES[reduce] if initial is None else initial
    result = data.new_full([*data.shape[:axis], count + 2, *data.shape[axis + 1 :]], start)
    result = result.scatter_reduce(axis, segments, data, kind).narrow(axis, 1, count)
    if reduce != "mean":
        return result
    sizes = (offsets[..., 1:] - offsets[..., :-1])[later_axes]
    return result / (sizes if initial is None else sizes.clamp(min=1))
