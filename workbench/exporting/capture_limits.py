"""Finding the lines and sizes at which a captured model may differ from the real one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding
from workbench.models.capture.context import tracer_suspects

_NO_BOUND = 2**31 - 1


@dataclass(frozen=True)
class CaptureLimits:
    """Where a capture may be wrong.

    Attributes:
        suspects: The lines at which a value was frozen.
        sizes: Axes, each with a size at which the model may take another branch.
    """

    suspects: Sequence[Finding] = ()
    sizes: Sequence[tuple[str, int]] = ()


def limits_of_program(program: torch.export.ExportedProgram, names: Sequence[str], axes: DynamicAxes) -> CaptureLimits:
    """Read the bounds that torch.export put on the axes. An ONNX file has no place for them."""
    bounds = {str(symbol): limits for symbol, limits in program.range_constraints.items()}
    given = set(program.graph_signature.user_inputs)
    tensors = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in given]
    sizes = []
    for name, tensor in zip(names, tensors, strict=False):
        for position, axis in axes.inputs.get(name, {}).items():
            limits = bounds.get(str(tensor.shape[position]))
            if not limits:
                continue
            if limits.upper < _NO_BOUND:
                sizes.append((axis, int(limits.upper) + 1))
            if limits.lower > 2:
                sizes.append((axis, int(limits.lower) - 1))
    return CaptureLimits(sizes=sizes)


def limits_of_trace(log: str, axes: DynamicAxes) -> CaptureLimits:
    """Read the tracer's warnings. They don't say what a size was compared with, so much larger sizes are tried."""
    suspects = tracer_suspects(log)
    if not suspects:
        return CaptureLimits()
    large_sizes = [(axis, factor * max(size, 2) + 1) for axis, size in axes.sizes.items() for factor in (4, 16)]
    return CaptureLimits(suspects, large_sizes)
