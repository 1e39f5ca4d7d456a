"""Finding the lines and sizes at which a captured model may differ from the real one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.exporting.checking.guards import Change, Guard, Shapes, rounding_guard
from workbench.exporting.checking.sides import SideProbe
from workbench.exporting.checking.traced_guards import traced_guards
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding
from workbench.models.capture.context import tracer_suspects
from workbench.models.model import Model
from workbench.models.torch_private import SizeGuard, scaled_sizes, size_guards
from workbench.source_lines import own_line, parse_stack

_NO_BOUND = 2**31 - 1


@dataclass(frozen=True)
class CaptureLimits:
    """Where a capture may be wrong.

    Attributes:
        suspects: The lines at which a value was frozen.
        sizes: Axes, each with a size at which the model may take another branch.
        guards: The conditions on sizes that the capture took for granted.
        size_sides: For each side of a branch on sizes that the graph has, some sizes that take it.
        data_sides: The sides of the branches on the data that the graph has.
    """

    suspects: Sequence[Finding] = ()
    sizes: Sequence[tuple[str, int]] = ()
    guards: Sequence[Guard] = ()
    size_sides: Sequence[Sequence[Change]] = ()
    data_sides: SideProbe | None = None


def limits_of_program(program: torch.export.ExportedProgram, names: Sequence[str], axes: DynamicAxes) -> CaptureLimits:
    """Read the bounds and the guards that torch.export put on the axes. An ONNX file has no place for them."""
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
    places, assumptions = size_guards(tensors)
    symbols = {symbol: (names[index], position) for symbol, (index, position) in places.items()}
    guards = [_as_guard(assumption, symbols) for assumption in assumptions]
    return CaptureLimits(sizes=sizes, guards=[*guards, *_rounding_guards(program, symbols)])


def _rounding_guards(program: torch.export.ExportedProgram, symbols: Mapping[str, tuple[str, int]]) -> list[Guard]:
    if not symbols:
        return []
    guards = {}
    for node in program.graph.nodes:
        for formula, size in scaled_sizes(node.meta.get("val"), symbols).items():
            if formula not in guards:
                source = own_line(parse_stack(node.meta.get("stack_trace") or ""))
                guards[formula] = rounding_guard(size.factor, _of_shapes(size.length, symbols), source)
    return list(guards.values())


def _as_guard(assumption: SizeGuard, symbols: Mapping[str, tuple[str, int]]) -> Guard:
    return Guard(_of_shapes(assumption.holds, symbols), assumption.numbers)


def _of_shapes(formula: Callable[[Any], Any], symbols: Mapping[str, tuple[str, int]]) -> Callable[[Shapes], Any]:
    """Turn a function of the symbols' values into one of the inputs' shapes."""
    return lambda shapes: formula(_SymbolValues(symbols, shapes))


@dataclass(frozen=True)
class _SymbolValues:
    """Looks up only the symbols that a guard has. A model with a cache has hundreds."""

    symbols: Mapping[str, tuple[str, int]]
    shapes: Shapes

    def __getitem__(self, symbol: str) -> int:
        name, position = self.symbols[symbol]
        return self.shapes[name][position]


def limits_of_trace(log: str, model: Model, inputs: Sequence[torch.Tensor], axes: DynamicAxes) -> CaptureLimits:
    """Read the tracer's warnings, and find the guards behind them. Not all can be found, so far sizes are tried too."""
    suspects = tracer_suspects(log)
    if not axes.inputs:
        return CaptureLimits(suspects)
    guards = traced_guards(model, inputs, axes)  # also with no warning: `range(size)` gives none
    if not suspects:
        return CaptureLimits(guards=guards)
    large_sizes = [(axis, factor * max(size, 2) + 1) for axis, size in axes.sizes.items() for factor in (4, 16)]
    return CaptureLimits(suspects, large_sizes, guards)
