"""Annotating Fourier transforms whose length is computed, which ONNX's inference gets wrong.

It gives the result the input's size. ONNX Runtime then reuses memory between tensors that only seem to be of one size,
and fails. A name of its own for that axis stops this, since ONNX Runtime prefers a stored name to the inferred one.
"""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.operators import constant_of, opset_of
from workbench.graphs.traversal import all_nodes

_SUFFIX = " length"
_FIRST_OPSET_WITH_AXIS_INPUT = 20


def annotate_fourier_lengths(model: ir.Model) -> None:
    """Name the transformed axis of such a node's result, and forget what followed from the wrong size. Mutates."""
    for node in all_nodes(model):
        axis = _axis_of_computed_length(model, node)
        if axis is None or node.inputs[0] is None:
            continue
        signal, result = node.inputs[0], node.outputs[0]
        shape = result.shape or signal.shape
        if shape is None or isinstance(shape[axis], int) or result.is_graph_output():
            continue
        if str(shape[axis]) == f"{node.name}{_SUFFIX}":
            continue
        sizes: list[int | str | ir.SymbolicDim | None] = list(result.shape or [None] * len(shape))
        sizes[axis] = f"{node.name}{_SUFFIX}"
        result.shape = ir.Shape(sizes)
        _forget_after(node, {str(item[axis]) for item in (shape, signal.shape) if item is not None})


def _axis_of_computed_length(model: ir.Model, node: ir.Node) -> int | None:
    if node.op_type != "DFT" or node.domain:
        return None
    _, length, axis = (*node.inputs, None, None)[:3]
    if length is None or constant_of(model, length) is not None:
        return None
    if axis is None:
        return -2 if opset_of(model) >= _FIRST_OPSET_WITH_AXIS_INPUT else node.attributes.get_int("axis", 1)
    given = constant_of(model, axis)
    return None if given is None else int(given.numpy().item())


def _forget_after(start: ir.Node, names: set[str]) -> None:
    seen = set(start.successors())
    pending = list(seen)
    while pending:
        node = pending.pop()
        for value in node.outputs:
            if value.shape is not None and not value.is_graph_output():
                value.shape = ir.Shape([None if _is_named(size, names) else size for size in value.shape])
        later = set(node.successors()) - seen
        seen |= later
        pending += later


def _is_named(size: int | ir.SymbolicDim, names: set[str]) -> bool:
    return not isinstance(size, int) and str(size) in names
