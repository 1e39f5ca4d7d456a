"""Following a tensor through nodes that only reorder its axes, add or drop axes of size 1, or scale it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from workbench.edits.simplify.peepholes import RESHAPES
from workbench.graphs.operators import constant_of
from workbench.graphs.shapes.dimensions import Sizes
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

Axes = tuple[int | None, ...]  # for each axis, which axis of the starting tensor it is; None for size 1


@dataclass(frozen=True)
class View:
    """A tensor with the same elements as the starting one, which is this one times ``scale``."""

    value: ir.Value
    axes: Axes
    scale: float = 1.0


class Scaling(NamedTuple):
    """A multiplication by a constant: the position of the input that is scaled, and the factor."""

    data_input: int
    factor: float


def scaling(model: ir.Model, node: ir.Node | None) -> Scaling | None:
    """Describe a node that multiplies or divides by one constant float, or return None for any other."""
    if node is None or node.domain or node.op_type not in ("Mul", "Div"):
        return None
    data_inputs = (0, 1) if node.op_type == "Mul" else (0,)
    for data in data_inputs:
        tensor = constant_of(model, node.inputs[1 - data])
        if tensor is not None and tensor.size == 1 and len(tensor.shape) < 2 and tensor.dtype.is_floating_point():
            factor = float(tensor.numpy().item())
            if not 0 < abs(factor) < float("inf"):
                return None
            return Scaling(data, factor if node.op_type == "Mul" else 1 / factor)
    return None


def views_before(model: ir.Model, inference: SymbolicShapeInference, value: ir.Value) -> Iterator[View]:
    """Yield a value and those that it is a view of, nearest first."""
    view: View | None = View(value, own_axes(inference[value].shape or ()))
    while view is not None:
        yield view
        node = view.value.producer()
        if node is None or node.graph is not value.graph or node.domain or not node.inputs:
            return
        data, factor = scaling(model, node) or (0, None)
        source = node.inputs[data]
        axes = view.axes if factor else _moved(inference, node, view, source, backwards=True)
        view = None if source is None or axes is None else View(source, axes, view.scale * (factor or 1))


def views_after(inference: SymbolicShapeInference, value: ir.Value) -> Iterator[View]:
    """Yield a value and the views that are made of it, as far as each has no other use."""
    view: View | None = View(value, own_axes(inference[value].shape or ()))
    while view is not None:
        yield view
        node = only_reader(view.value)
        if node is None or node.inputs[0] is not view.value:
            return
        axes = _moved(inference, node, view, node.outputs[0], backwards=False)
        view = None if axes is None else View(node.outputs[0], axes)


def only_reader(value: ir.Value) -> ir.Node | None:
    """Return the node that reads a value, if that is its only use and is a standard node of the same graph."""
    uses = list(value.uses())
    if len(uses) != 1 or value.is_graph_output() or uses[0].node.domain or uses[0].node.graph is not value.graph:
        return None
    return uses[0].node


def own_axes(shape: Sizes) -> Axes:
    """Number a shape's axes."""
    return tuple(None if size == 1 else axis for axis, size in enumerate(shape))


def _moved(
    inference: SymbolicShapeInference, node: ir.Node, view: View, other: ir.Value | None, *, backwards: bool
) -> Axes | None:
    here, there = inference[view.value].shape, inference[other].shape
    if here is None or there is None:
        return None
    if node.op_type == "Transpose":
        perm = list(node.attributes.get_ints("perm") or reversed(range(len(here))))
        return tuple(view.axes[perm.index(axis) if backwards else perm[axis]] for axis in range(len(here)))
    if node.op_type not in RESHAPES or [size for size in here if size != 1] != [size for size in there if size != 1]:
        return None
    real = (axis for axis in view.axes if axis is not None)
    return tuple(None if size == 1 else next(real) for size in there)
