"""Making a PyTorch run round differently, which shows how much of its result is decided by rounding."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import torch

from workbench.models.taint import Taint
from workbench.runners.nudges import LARGEST_EXACT, MOST_WEIGHT_ELEMENTS, STEPS_PER_UNIT

_ROUNDING_OPS = re.compile(
    r"add|r?sub|mul|div|mv|dot|sum|mean|cumsum|exp|log|log1p|log2|log10|pow|r?sqrt|sin|cos|tan|erf|reciprocal"
    r"|gelu|silu|sigmoid|softplus|tanh|(var|std)(_mean)?|\w*mm|\w*(conv|norm|softmax|attention|avg_pool|fft|rnn)\w*"
    r"|grid_sampler\w*|\w*upsample_\w*(linear|cubic)\w*"
)


class Nudging(Taint):
    """While it is active, each operation that rounds gets its operands multiplied by about ``1 ± amount``.

    Only operations on the data are nudged, and not those on sizes, positions or float64 values.
    """

    def __init__(self, inputs: Iterable[torch.Tensor], amount: float, generator: torch.Generator) -> None:
        super().__init__(inputs)
        self._amount = amount
        self._generator = generator

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _ROUNDING_OPS.fullmatch(func.__name__.partition(".")[0]) and self.touches(args):
            result = func(*map(self._nudged, args), **(kwargs or {}))
            self.mark(result)
            return result
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _nudged(self, item: Any) -> Any:
        if not isinstance(item, torch.Tensor) or not item.is_floating_point() or item.layout != torch.strided:
            return item
        if item.dtype == torch.float64 or (item.numel() > MOST_WEIGHT_ELEMENTS and not self.touches(item)):
            return item
        factors = 1 + self._amount * torch.randn(item.shape, generator=self._generator).to(item.device)
        steps = item * STEPS_PER_UNIT
        is_exact = (steps.floor() == steps) & (item.abs() < LARGEST_EXACT)
        return torch.empty_like(item).copy_(torch.where(is_exact, item, item * factors))  # with the same strides
