"""Parameters and FLOPs by module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from workbench.tracing.gemms import Gemm


@dataclass(frozen=True)
class ModuleCost:
    """The parameters and FLOPs of one module, including its submodules.

    Attributes:
        path: Its path; empty for the model itself.
        type: Its class.
        parameters: The number of its parameters. Tied ones count once.
        flops: The FLOPs of the matrix products that it ran.
        own_flops: The FLOPs that it ran itself, outside its submodules.
    """

    path: str
    type: str
    parameters: int
    flops: int
    own_flops: int


def module_tree(root: torch.nn.Module, gemms: Iterable[Gemm]) -> tuple[ModuleCost, ...]:
    """List the modules, each before those inside it."""
    own: Counter[str] = Counter()
    for gemm in gemms:
        own[gemm.modules[0]] += gemm.flops
    total: Counter[str] = Counter()
    for path, flops in own.items():
        parts = path.split(".") if path else []
        for depth in range(len(parts) + 1):
            total[".".join(parts[:depth])] += flops
    return tuple(
        ModuleCost(path, type(module).__name__, sum(p.numel() for p in module.parameters()), total[path], own[path])
        for path, module in root.named_modules()
    )
