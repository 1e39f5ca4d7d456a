"""torchvision's pools over regions of interest, other than roi_align, which ONNX has.

PyTorch's operators return a second tensor for the gradient, which torchvision drops. Here it is None.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import Size, check_pairs
from workbench.exporting.workarounds.translations.table import translates


def _whole_corners(rois: Tensor, scale: float) -> tuple[Tensor, ...]:
    scaled = rois[:, 1:] * scale
    return (scaled.sign() * (scaled.abs() + 0.5).floor()).unbind(1)  # halves round away from zero


def _bin_masks(start: Tensor, end: Tensor, bins: int, size: Size, limit: Size) -> Tensor:
    """Return which pixels of an axis each bin of each region covers, as [regions, bins, pixels]."""
    edges = torch.arange(bins + 1, device=start.device) * ((end - start).clamp(min=1) / bins).unsqueeze(-1)
    edges, start = edges.unsqueeze(-1), start.reshape(-1, 1, 1)
    pixels = torch.arange(size, device=start.device).to(start.dtype)
    return (pixels >= edges[:, :-1].floor() + start) & (pixels < edges[:, 1:].ceil() + start) & (pixels < limit)


def _own_channels(x: Tensor, rows: int, columns: int) -> Tensor:
    """Keep for each bin only the channels that belong to it."""
    bins = x.flatten(2).unflatten(1, (-1, rows * columns))
    is_own = torch.eye(rows * columns, device=x.device) == 1
    return torch.where(is_own, bins, 0).sum(-2).unflatten(-1, (rows, columns))


@translates("roi_pool")
def _roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> tuple[Tensor, None]:
    """Mask the whole feature map for each row of bins of each region."""
    check_pairs("roi_pool", rois.shape[0], rows, *input.shape[1:])
    height, width = input.shape[2:]
    left, top, right, bottom = _whole_corners(rois, scale)
    in_row = _bin_masks(top, bottom + 1, rows, height, height)[:, None, :, :, None]
    in_column = _bin_masks(left, right + 1, columns, width, width)[:, None, None]
    strips = torch.where(in_row, input.index_select(0, rois[:, 0].long()).unsqueeze(2), -math.inf).amax(3)
    result = torch.where(in_column, strips.unsqueeze(3), -math.inf).amax(4)
    return torch.where(result == -math.inf, 0, result), None


@translates("ps_roi_pool")
def _ps_roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> tuple[Tensor, None]:
    """Multiply a copy of the feature map for each region by the masks of its bins."""
    check_pairs("ps_roi_pool", rois.shape[0], *input.shape[1:])
    height, width = input.shape[2:]
    left, top, right, bottom = _whole_corners(rois, scale)
    in_row = _bin_masks(top, bottom, rows, height, height - 1).to(input.dtype).unsqueeze(1)
    in_column = _bin_masks(left, right, columns, width, width - 1).to(input.dtype).unsqueeze(1).mT
    areas = in_row.sum(-1, keepdim=True) * in_column.sum(-2, keepdim=True)
    means = in_row @ input.index_select(0, rois[:, 0].long()) @ in_column / areas.clamp(min=1)
    return _own_channels(means, rows, columns), None


@translates("ps_roi_align")
def _ps_roi_align(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int
) -> tuple[Tensor, None]:
    pooled = torch.ops.torchvision.roi_align(input, rois, scale, rows, columns, ratio, True)
    return _own_channels(pooled, rows, columns), None
