"""Functions that would fix a symbolic argument at the example's value, written with ones that don't.

Each returns None for a call that it leaves alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor | None:
    if not any(isinstance(item, torch.SymInt | torch.SymFloat) for item in (start, end, steps)):
        return None
    shares = torch.arange(steps, device=device).float() / torch.sym_max(steps - 1, 1)
    points: Tensor = shares * (end - start) + start
    return points.to(dtype or torch.get_default_dtype())


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    if return_indices or not any(isinstance(size, torch.SymInt) for size in input.shape):
        return None
    given = ((1, kernel_size), (1, stride or kernel_size), (0, padding), (1, dilation))
    kernel, strides, pads, dilations = ((h, w[0] if isinstance(w, Sequence) else w) for h, w in given)
    pooled: Tensor = functional.max_pool2d(input.unsqueeze(-2), kernel, strides, pads, dilations, ceil_mode)
    return pooled.squeeze(-2)


def _conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Tensor | None:
    """With ``groups=batch``, each sample has kernels of its own: multiply its windows by them."""
    if not isinstance(groups, torch.SymInt) or input.dim() != weight.dim():
        return None
    channels = weight.shape[1]
    convolve = getattr(functional, f"conv{weight.dim() - 2}d")
    samples = input.reshape(-1, channels, *input.shape[2:])
    windows = convolve(samples, _window_pickers(weight), None, stride, padding, dilation, channels)
    kernels = weight.reshape(groups, -1, windows.shape[1])
    products = kernels @ windows.reshape(input.shape[0], groups, windows.shape[1], -1)
    return _with_bias(products.reshape(input.shape[0], weight.shape[0], *windows.shape[2:]), bias)


def _conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Tensor | None:
    """Compute each sample's windows by a product, and then add up their overlaps."""
    if not isinstance(groups, torch.SymInt) or input.dim() != weight.dim():
        return None
    pickers = _window_pickers(weight)
    kernels = weight.reshape(groups, -1, len(pickers)).transpose(1, 2)
    windows = kernels @ input.reshape(input.shape[0], groups, kernels.shape[2], -1)
    convolve = getattr(functional, f"conv_transpose{weight.dim() - 2}d")
    windows = windows.reshape(-1, len(pickers), *input.shape[2:])
    samples = convolve(windows, pickers, None, stride, padding, output_padding, weight.shape[1], dilation)
    return _with_bias(samples.reshape(input.shape[0], groups * weight.shape[1], *samples.shape[2:]), bias)


def _window_pickers(weight: Tensor) -> Tensor:
    """Make the depthwise kernels that each pick one place of a window, for each of a weight's channels."""
    channels, *kernel = map(int, weight.shape[1:])
    pickers = torch.eye(math.prod(kernel), dtype=weight.dtype, device=weight.device).repeat(channels, 1)
    return pickers.reshape(-1, 1, *kernel)


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.dim() - 2))


SYMBOLIC_OPS: dict[str, Callable[..., Tensor | None]] = {
    "linspace": _linspace,
    "max_pool1d": _max_pool1d,
    **{f"conv{rank}d": _conv for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _conv_transpose for rank in (1, 2, 3)},
}
