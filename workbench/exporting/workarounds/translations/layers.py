"""Network layers with arguments that the exporter, ONNX Runtime or TensorRT can't handle."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.exporting.workarounds.translations.axes import along, check_pairs, padded, per_axis
from workbench.exporting.workarounds.translations.indexing import index_reduce
from workbench.exporting.workarounds.translations.sorting import searchsorted
from workbench.exporting.workarounds.translations.table import translates


def _normalized(x: Tensor, dims: list[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the normalized tensor, its mean, and the inverse of its standard deviation."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dims, keepdim=True)
    scale = ((wide - mean).square().mean(dims, keepdim=True) + eps).rsqrt()
    result = (wide - mean) * scale
    result = result if weight is None else result * weight
    result = result if bias is None else result + bias
    return result.to(x.dtype), mean.to(x.dtype), scale.to(x.dtype)


@translates("native_layer_norm")
def _native_layer_norm(input: Tensor, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    return _normalized(input, list(range(-len(normalized_shape), 0)), weight, bias, eps)


@translates("native_batch_norm", "_native_batch_norm_legit")
def _native_batch_norm(
    input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """Use the batch's own statistics, where the exporter takes the running ones. A graph can't update those."""
    if not training:
        return None
    weight, bias = (None if item is None else along(item, input, 1) for item in (weight, bias))
    result, mean, scale = _normalized(input, [0, *range(2, input.dim())], weight, bias, eps)
    return result, mean.flatten(), scale.flatten()


@translates("batch_norm")
def _batch_norm(
    input: Tensor, mean: Any, variance: Any, *, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    return _native_batch_norm(input, weight, bias, mean, variance, training, momentum, eps)[0] if training else None


def _conv_transpose(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor | None:
    """Add the output padding afterwards. With a dilation it may reach the stride, which ONNX Runtime refuses."""
    steps, margins, extras = (per_axis(item, axes) for item in (stride, padding, output_padding))
    if all(extra < step for extra, step in zip(extras, steps, strict=True)):
        return None
    result: Tensor = getattr(functional, f"conv_transpose{axes}d")(input, weight, None, steps, 0, 0, groups, dilation)
    for dim in range(-axes, 0):
        length = result.shape[dim] - 2 * margins[dim] + extras[dim]
        result = padded(result, dim, 0, extras[dim]).narrow(dim, margins[dim], length)
    return result if bias is None else result + along(bias, result, -axes - 1)


for _axes in (1, 2, 3):
    translates(f"conv_transpose{_axes}d")(functools.partial(_conv_transpose, _axes))


@translates("pad")
def _pad(input: Tensor, pad: Sequence[Any], mode: str = "constant", value: float | None = None) -> Tensor | None:
    """PyTorch repeats the edge before it crops, and ONNX after."""
    if mode != "replicate" or not any(isinstance(margin, int) and margin < 0 for margin in pad):
        return None
    for dim, before, after in zip(range(-1, -input.dim() - 1, -1), pad[::2], pad[1::2], strict=False):
        size = input.shape[dim]
        input = input.index_select(dim, torch.arange(-before, size + after, device=input.device).clamp(0, size - 1))
    return input


@translates("grid_sampler_3d")
def _grid_sampler_3d(input: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool) -> Tensor:
    return torch.grid_sampler(input, grid, mode, padding_mode, align_corners)


@translates("_grouped_mm", "grouped_mm_fallback")
def _grouped_mm(
    input: Tensor, weight: Tensor, offs: Any = None, bias: None = None, out_dtype: torch.dtype | None = None
) -> Tensor | None:
    """Apply each expert of a mixture to all rows, and keep those of its group. The work grows by the experts' count."""
    if bias is not None or weight.dim() != 3:
        return None
    if input.dim() == 3:
        return (input @ weight).to(out_dtype or input.dtype)
    check_pairs("grouped_mm", weight.shape[0], input.shape[0], weight.shape[2])
    rows = torch.arange(input.shape[0], device=input.device)
    groups = (rows.unsqueeze(-1) >= offs).long().sum(-1)
    is_in_a_group = groups < weight.shape[0]
    places = torch.where(is_in_a_group, groups, 0) * input.shape[0] + rows
    products = (input.expand(weight.shape[0], -1, -1) @ weight).flatten(0, 1).index_select(0, places)
    return torch.where(is_in_a_group.unsqueeze(-1), products, 0).to(out_dtype or input.dtype)


def _rows(weight: Tensor, indices: Tensor, max_norm: float | None, norm_type: float) -> Tensor:
    """Look rows up, and shorten those that are longer than ``max_norm``. PyTorch shortens the weights."""
    rows = functional.embedding(indices, weight)
    if max_norm is None:
        return rows
    norms = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
    return torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


@translates("embedding")
def _embedding(input: Tensor, weight: Tensor, *, max_norm: float | None, norm_type: float, **_: Any) -> Tensor | None:
    return None if max_norm is None else _rows(weight, input, max_norm, norm_type)


@translates("embedding_bag")
def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    *,
    offsets: Any,
    max_norm: float | None,
    norm_type: float,
    mode: str,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    **_: Any,
) -> Tensor:
    """Reduce an axis if the bags have one size, and otherwise scatter the rows into their bags."""
    rows = _rows(weight, input, max_norm, norm_type)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(-1)
    is_used = input != (-1 if padding_idx is None else padding_idx % weight.shape[0])
    if input.dim() == 2:
        counts = is_used.to(rows.dtype).sum(1, keepdim=True)
        rows = torch.where(is_used.unsqueeze(-1), rows, -torch.inf if mode == "max" else 0)
        if mode == "max":
            return torch.where(counts > 0, rows.amax(1), 0)
        return rows.sum(1) / counts.clamp(min=1) if mode == "mean" else rows.sum(1)
    count = offsets.shape[0] - 1 if include_last_offset else offsets.shape[0]
    bags = searchsorted(offsets, torch.arange(input.shape[0], device=input.device), right=True) - 1
    bags = torch.where(is_used, bags, count)  # one more bag takes the padding
    reduce = "amax" if mode == "max" else mode
    result = index_reduce(rows.new_zeros(count + 1, rows.shape[1]), 0, bags, rows, reduce, include_self=mode == "sum")
    return result.narrow(0, 0, count)
