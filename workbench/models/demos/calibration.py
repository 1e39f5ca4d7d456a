"""Random weights that still make a model respond to all its parts."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn


def fit_batch_norms(model: nn.Module, run: Callable[[], object]) -> None:
    """Take BatchNorm's statistics from one run. With the defaults, signals fade and a broken branch goes unseen."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        nn.init.uniform_(norm.weight, 0.7, 1.3)
        nn.init.normal_(norm.bias, std=0.2)
    with torch.no_grad():
        model.train()
        run()
    model.eval()


def pictures(count: int, size: int) -> torch.Tensor:
    """Make RGB images in 0 to 1 with both broad shapes and fine grain."""
    shapes = nn.functional.interpolate(torch.rand(count, 3, 4, 4), (size, size), mode="bicubic")
    return (shapes + 0.1 * torch.randn(count, 3, size, size)).clamp(0, 1)
