"""How large an input's values may be, if they end up as indices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from workbench.graphs.operators import stored_tensor

# These hand values on as they are.
_MOVES = {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}
_INDEXES_AN_AXIS = {"Gather", "GatherElements", "ScatterElements", "Scatter"}


def index_limit(model: ir.Model, start: ir.Value, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    """Give the number that a value's elements must stay below, or None if they index nothing known."""
    limits, seen, pending = [], {start}, [(start, 1, 0)]  # each is the start times a factor, plus an offset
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
    if node.op_type == "OneHot" and position == 0 and (depth := _largest(node.inputs[1])):
        yield depth
    elif node.op_type == "EmbedLayerNormalization" and position < 2 and len(node.inputs) > 4:
        yield from _sizes(node.inputs[2 + 2 * position], shapes, [0])
    elif position == 1 and node.op_type in (*_INDEXES_AN_AXIS, "GatherBlockQuantized"):
        yield from _sizes(node.inputs[0], shapes, [node.attributes.get_int("axis", 0)])
    elif position == 1 and node.op_type in ("GatherND", "ScatterND"):
        first, indices = node.attributes.get_int("batch_dims", 0), node.inputs[1]
        depth = next(_sizes(indices, shapes, [-1]), 1)
        yield from _sizes(node.inputs[0], shapes, list(range(first, first + depth)))


def _sizes(value: ir.Value | None, shapes: Mapping[str, tuple[int, ...]], axes: list[int]) -> Iterator[int]:
    if value is not None and (shape := shapes.get(value.name or "", value.shape)) is not None:
        sizes = (shape[axis] for axis in axes if -len(shape) <= axis < len(shape))
        # An axis of unknown size has at least its first element.
        yield from (size if isinstance(size, int) else 1 for size in sizes)


def _passed_on(model: ir.Model, node: ir.Node, position: int) -> Iterator[tuple[ir.Value, int, int]]:
    if function := model.functions.get(node.op_identifier()):
        yield from ((value, 1, 0) for value in function.inputs[position : position + 1])
    elif (
        (position == 0 and node.op_type in _MOVES) or node.op_type == "Concat" or (position and node.op_type == "Where")
    ):
        yield from ((value, 1, 0) for value in node.outputs)
    elif node.op_type in ("Add", "Mul") and (number := _largest(node.inputs[1 - position])) is not None:
        yield (node.outputs[0], 1, number) if node.op_type == "Add" else (node.outputs[0], max(number, 1), 0)


def _largest(value: ir.Value | None) -> int | None:
    tensor = None if value is None else stored_tensor(value)
    return int(tensor.numpy().max()) if tensor is not None and tensor.dtype.is_integer() and tensor.size else None
