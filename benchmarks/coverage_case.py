"""A case of the coverage benchmark.

A suite is a module ``coverage_NAME.py`` with two functions: ``names()`` lists its cases, and ``make(name)`` returns a
`Case`. ``names`` runs in the parent process, so what it imports is imported once for all cases.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import workbench as wb
from workbench.models.model import caller_of


class NotACaseError(Exception):
    """Raised by a suite for a name that is left out of the counts. The message says why."""


@dataclass(frozen=True)
class Case:
    """A module to take to an engine, at fixed sizes.

    Attributes:
        module: The module.
        example: Its example, as `wb.load` takes it. With None, `wb.load` has to make one.
        others: More inputs to check the graph on, each with the example's tensors in order. With None, the example's
            values are shuffled to make one.
        tolerance: The largest difference from PyTorch, as a share of an output's largest value.
    """

    module: torch.nn.Module
    example: Any = None
    others: Sequence[Sequence[torch.Tensor]] | None = None
    tolerance: float = 1e-3


def with_lively_weights(module: torch.nn.Module) -> torch.nn.Module:
    """Redraw the weights that start at or near zero, such as heads and layer scales, which would hide a wrong layer."""
    with torch.no_grad():
        for weight in module.parameters():
            if weight.is_floating_point() and weight.numel() and weight.abs().max() < 1e-3:
                weight.normal_(std=0.05)
    return module.eval()


def with_calibrated_norms(module: torch.nn.Module) -> torch.nn.Module:
    """Scale each batch norm to what it receives. Otherwise a deep network's signal dies out or explodes."""

    def calibrate(norm: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        norm.running_var.fill_(arguments[0].square().mean().item() + 1e-6)

    norms = [part for part in module.modules() if getattr(part, "running_var", None) is not None]
    if norms:
        caller = caller_of(wb.load(module))
        hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
        with torch.no_grad():
            caller.call(caller.fresh_tensors())
        for hook in hooks:
            hook.remove()
    return module
