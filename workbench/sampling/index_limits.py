"""How large an input's values may be, if they end up as indices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from workbench.graphs.operators import stored_tensor

# Operators whose outputs hold elements of their first input, unchanged.
_MOVES = {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}
_INDEXES_AN_AXIS = {"Gather", "GatherElements", "ScatterElements", "Scatter"}


def index_limit(model: ir.Model, start: ir.Value, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    """Return the number that a value's elements must stay below, or None if they index nothing known."""
    limits = []
    seen = {start}
    pending = [(start, 1, 0)]  # (value, factor, offset), where value = start * factor + offset
    while pending:
        value, factor, offset = pending.pop()
        for node, position in value.uses():
            limits += [max((size - 1 - offset) // factor + 1, 1) for size in _table_sizes(node, position, shapes)]
            for later, times, plus in _passed_on(model, node, position):
                if later not in seen:
                    seen.add(later)
                    pending.append((later, factor * times, offset * times + plus))
    return min(limits, default=None)


def _table_sizes(node: ir.Node, position: int, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[int]:
    """Yield the sizes of the axes that a node indexes with its input at ``position``."""
    if node.op_type == "OneHot" and position == 0:
        depth = _largest(node.inputs[1])
        if depth:
            yield depth
    elif node.op_type == "RoiAlign" and position == 2:
        yield from _sizes(node.inputs[0], shapes, [0])
    elif node.op_type == "EmbedLayerNormalization" and position < 2 and len(node.inputs) > 4:
        yield from _sizes(node.inputs[2 + 2 * position], shapes, [0])
    elif position == 1 and node.op_type in (*_INDEXES_AN_AXIS, "GatherBlockQuantized"):
        yield from _sizes(node.inputs[0], shapes, [node.attributes.get_int("axis", 0)])
    elif position == 1 and node.op_type in ("GatherND", "ScatterND"):
        first = node.attributes.get_int("batch_dims", 0)
        depth = next(_sizes(node.inputs[1], shapes, [-1]), 1)
        yield from _sizes(node.inputs[0], shapes, list(range(first, first + depth)))


def _sizes(value: ir.Value | None, shapes: Mapping[str, tuple[int, ...]], axes: list[int]) -> Iterator[int]:
    if value is None:
        return
    shape = shapes.get(value.name or "", value.shape)
    if shape is None:
        return
    for axis in axes:
        if -len(shape) <= axis < len(shape):
            size = shape[axis]
            yield size if isinstance(size, int) else 1  # an axis of unknown size has at least its first element


def _passed_on(model: ir.Model, node: ir.Node, position: int) -> Iterator[tuple[ir.Value, int, int]]:
    """Yield each value that the node's input at ``position`` flows into, with the factor and offset on the way."""
    function = model.functions.get(node.op_identifier())
    if function:
        yield from ((value, 1, 0) for value in function.inputs[position : position + 1])
    elif _keeps_elements(node, position):
        yield from ((value, 1, 0) for value in node.outputs)
    elif node.op_type in ("Add", "Mul"):
        number = _largest(node.inputs[1 - position])
        if number is None:
            return
        if node.op_type == "Add":
            yield node.outputs[0], 1, number
        else:
            yield node.outputs[0], max(number, 1), 0


def _keeps_elements(node: ir.Node, position: int) -> bool:
    """Return whether elements of the input at ``position`` reach the node's outputs unchanged."""
    if node.op_type == "Concat":
        return True
    if node.op_type == "Where":
        return position > 0
    return position == 0 and node.op_type in _MOVES


def _largest(value: ir.Value | None) -> int | None:
    """Return the largest element of a constant integer tensor, or None for any other value."""
    tensor = None if value is None else stored_tensor(value)
    if tensor is None or not tensor.dtype.is_integer() or not tensor.size:
        return None
    return int(tensor.numpy().max())
