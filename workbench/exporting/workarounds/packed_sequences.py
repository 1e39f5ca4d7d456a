"""Unpacking sequences as PyTorch does. The legacy exporter alone ignores their length and the padding value."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class ExactUnpacking(torch.overrides.TorchFunctionMode):
    """While the tracer runs, it follows ``pad_packed_sequence`` with the steps that its ONNX form lacks."""

    def __init__(self) -> None:
        super().__init__()
        self._last_size: tuple[object, object] = None, None  # a tensor, and the size of it that was asked for

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "size":
            self._last_size = args[0], result
        if name != "_pad_packed_sequence":
            return result
        _, batch_sizes, batch_first, padding_value, length = args
        padded, lengths = result
        is_default = self._last_size[0] is batch_sizes and self._last_size[1] is length
        steps = padded.transpose(0, 1) if batch_first else padded
        steps = steps[: _as_int64(lengths).max()] if is_default else _with_length(steps, length)
        if padding_value:
            is_padding = torch.arange(steps.shape[0])[:, None] >= _as_int64(lengths)
            steps = steps.masked_fill(is_padding[..., None].to(steps.device), padding_value)
        return steps.transpose(0, 1) if batch_first else steps, lengths


def _as_int64(lengths: Tensor) -> Tensor:
    return lengths.float().long()  # the exporter makes them int32 without knowing it, so it would drop a plain cast


def _with_length(steps: Tensor, length: Any) -> Tensor:
    return torch.cat([steps, steps.new_zeros(length, *steps.shape[1:])])[:length]
