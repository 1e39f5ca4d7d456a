"""Pooling and resizing, at fixed or dynamic sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.exporting.workarounds.translations.axes import Size, check_pairs, padded, per_axis, picked
from workbench.exporting.workarounds.translations.scaled_sizes import falls_short, scaled
from workbench.exporting.workarounds.translations.table import translates


def _bins(x: Tensor, dim: int, count: Size) -> tuple[Tensor, Tensor]:
    """Return the positions in each bin of an adaptive pool, and which of them count. A short bin repeats its last."""
    length = x.shape[dim]
    bins = torch.arange(count, device=x.device).unsqueeze(-1)
    count = count.clamp(min=1) if isinstance(count, Tensor) else torch.sym_max(count, 1)  # there may be no bins
    starts, ends = bins * length // count, ((bins + 1) * length + count - 1) // count
    places = starts + torch.arange((length + count - 1) // count + 1, device=x.device)
    return torch.minimum(places, ends - 1), places < ends


def _equal_bins(x: Tensor, dim: int, count: Size) -> Tensor | None:
    """Split an axis into bins, if they are sure to have one size."""
    length = x.shape[dim]
    if isinstance(count, int) and count == 1:
        return x.unsqueeze(dim - 1)
    if isinstance(count, int) and isinstance(length, int) and count and length % count == 0:
        return x.unflatten(dim, (count, length // count))
    return None


def _windows(x: Tensor, dim: int, count: Size) -> Tensor:
    equal = _equal_bins(x, dim, count)
    return picked(x, dim, _bins(x, dim, count)[0]) if equal is None else equal


def _pooled_axes(axes: int, output_size: Any) -> list[tuple[int, Size]]:
    """List the axes that change and their new sizes, the last axis first."""
    counts = per_axis(output_size, axes)
    return [(dim, counts[dim]) for dim in range(-1, -axes - 1, -1) if counts[dim] is not None]


def _adaptive_avg_pool(axes: int, input: Tensor, output_size: Any) -> Tensor:
    for dim, count in _pooled_axes(axes, output_size):
        equal = _equal_bins(input, dim, count)
        if equal is None:
            places, is_inside = _bins(input, dim, count)
            is_inside = is_inside[(..., *[None] * (-1 - dim))]
            shares = picked(input, dim, places) / is_inside.to(input.dtype).sum(dim, keepdim=True)
            input = torch.where(is_inside, shares, 0).sum(dim)
        else:
            input = equal.mean(dim)
    return input


def _adaptive_max_pool(axes: int, input: Tensor, output_size: Any, return_indices: bool = True) -> Any:
    """Only the functions in torch.nn.functional pass ``return_indices``. Those below them always return the indices."""
    if not return_indices:
        for dim, count in _pooled_axes(axes, output_size):
            input = _windows(input, dim, count).amax(dim)
        return input
    area = math.prod(input.shape[-axes:])
    indices = torch.arange(area, device=input.device).reshape(input.shape[-axes:]).expand_as(input)
    for dim, count in _pooled_axes(axes, output_size):
        windows = _windows(input, dim, count)
        input = windows.amax(dim)
        is_best = (windows == input.unsqueeze(dim)) | windows.isnan()
        indices = torch.where(is_best, _windows(indices, dim, count), area).amin(dim)
    return input, indices


def _adaptive_max_pool_with_indices(axes: int, input: Tensor, output_size: Any, return_indices: bool = True) -> Any:
    return _adaptive_max_pool(axes, input, output_size)


def _avg_pool(
    axes: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The exporter ignores ``divisor_override``. With the padding written out, all windows have the same size."""
    if divisor_override is None or not input.is_floating_point():
        return None
    kernel, steps = per_axis(kernel_size, axes), per_axis(stride or kernel_size, axes)
    for dim, margin in zip(range(-axes, 0), per_axis(padding, axes), strict=True):
        input = padded(input, dim, margin, min(margin + steps[dim], kernel[dim]) - 1 if ceil_mode else margin)
    pool = functional.avg_pool2d if axes == 2 else functional.avg_pool3d
    return pool(input, kernel, steps) * (math.prod(kernel) / divisor_override)


for _axes in (1, 2, 3):
    translates(f"adaptive_avg_pool{_axes}d")(functools.partial(_adaptive_avg_pool, _axes))
    translates(f"adaptive_max_pool{_axes}d")(functools.partial(_adaptive_max_pool, _axes))
    translates(f"adaptive_max_pool{_axes}d_with_indices")(functools.partial(_adaptive_max_pool_with_indices, _axes))
for _axes in (2, 3):
    translates(f"avg_pool{_axes}d")(functools.partial(_avg_pool, _axes))


@translates("interpolate")
def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor | None:
    """Translate ``mode="area"``, and the resizes whose coordinates or sizes ONNX's Resize computes otherwise."""
    keeps_factors = size is None and not recompute_scale_factor
    is_misplaced = antialias and mode in ("bilinear", "bicubic") and (align_corners or keeps_factors)
    is_native = mode != "area" and not (is_misplaced and input.is_floating_point())
    axes = input.dim() - 2
    sizes, factors = per_axis(size, axes), per_axis(scale_factor, axes)
    if is_native and (size is not None or not any(map(falls_short, factors))):
        return None
    if size is None:
        sizes = [scaled(length, factor) for length, factor in zip(input.shape[2:], factors, strict=True)]
    if is_native and keeps_factors and not align_corners:  # the factor decides the values, so only rows are cut off
        resized = functional.interpolate(input, None, scale_factor, mode, align_corners, antialias=antialias)
        rows: Any = (..., *map(slice, sizes))
        return resized[rows]
    if is_native:
        return functional.interpolate(input, sizes, None, mode, align_corners, antialias=antialias)
    if mode == "area":
        return _adaptive_avg_pool(axes, input, sizes)
    return _antialiased(input, sizes, (None, None) if align_corners else factors, mode)


def _antialiased(x: Tensor, sizes: Sequence[Size], factors: Sequence[float | None], mode: str) -> Tensor:
    for dim in (-1, -2):
        weights = _antialias_weights(x, dim, sizes[dim], factors[dim], mode)
        x = (x.movedim(dim, -1) @ weights.to(x.dtype)).movedim(-1, dim)
    return x


def _antialias_weights(x: Tensor, dim: int, count: Size, factor: float | None, mode: str) -> Tensor:
    """Return the matrix that resizes an axis by a factor, or without one, with the corners aligned."""
    check_pairs("an antialiased resize", x.shape[dim], count)
    old, new = (torch.arange(size, device=x.device).float() for size in (x.shape[dim], count))
    if factor is None:
        step = torch.where(new[-1] > 0, old[-1] / new[-1].clamp(min=1), 0)
    else:
        step = old.new_full((), 1 / factor)
    step = torch.where(old[-1] == new[-1], 1, step)  # PyTorch skips an axis that keeps its size
    gaps = ((old.unsqueeze(-1) + 0.5 - step * (new + 0.5)) / step.clamp(min=1)).abs()
    if mode == "bilinear":
        weights = (1 - gaps).clamp(min=0)
    else:  # Keys' cubic with a = -0.5
        near, far = (1.5 * gaps - 2.5) * gaps * gaps + 1, ((2.5 - 0.5 * gaps) * gaps - 4) * gaps + 2
        weights = torch.where(gaps < 1, near, torch.where(gaps < 2, far, 0))
    totals = weights.sum(0)
    return weights / torch.where(totals == 0, 1, totals)
