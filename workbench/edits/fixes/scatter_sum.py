"""Rewrites a scatter that adds as a product of its updates with a one-hot matrix of its indices."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, replacing
from workbench.edits.fixes.fix import MAX_MATRIX_ELEMENTS, Fix
from workbench.graphs.draft import refusal


def _suits(_: ir.Model, node: ir.Node) -> bool:
    return node.op_type in ("ScatterElements", "ScatterND") and node.attributes.get_string("reduction", "") == "add"


def _rewrite(builder: NodeBuilder) -> list[ir.Value]:
    data, indices, updates = (value for value in builder.node.inputs if value is not None)
    message = "An update that is infinite or NaN now turns other elements of the output into NaN too."
    builder.draft.remark(message, code="fix-side-effect")
    spread = _by_rows if builder.node.op_type == "ScatterND" else _by_elements
    return [builder.op("Add", data, spread(builder, data, indices, updates))]


def _by_elements(builder: NodeBuilder, data: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.Value:
    rank = len(builder.shape(data))
    axis = builder.node.attributes.get_int("axis", 0) % rank
    size = builder.size(data, axis)
    _check_size(builder, size * math.prod(length or 1 for length in builder.shape(updates)))
    places = builder.op("Mod", builder.op("Cast", indices, to=int(ir.DataType.INT64)), np.array(size))
    column = builder.op("Unsqueeze", builder.moved(places, rank, axis, -1), np.array([-1]))
    hits = builder.op("Equal", column, np.arange(size))
    rows = builder.op("Unsqueeze", builder.moved(updates, rank, axis, -1), np.array([-2]))
    sums = builder.op("MatMul", rows, builder.op("Cast", hits, to=int(builder.dtype(data))))
    return builder.moved(builder.op("Squeeze", sums, np.array([-2])), rank, -1, axis)


def _by_rows(builder: NodeBuilder, data: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.Value:
    depth = builder.size(indices, -1)
    rank = len(builder.shape(data))
    sizes = [builder.size(data, axis) for axis in range(rank)]
    rows = math.prod(sizes[:depth])
    strides = [math.prod(sizes[axis + 1 : depth]) for axis in range(depth)]
    _check_size(builder, rows * math.prod(length or 1 for length in builder.shape(indices)[:-1]))
    places = builder.op("Mod", builder.op("Reshape", indices, np.array([-1, depth])), np.array(sizes[:depth]))
    flat = builder.op("ReduceSum", builder.op("Mul", places, np.array(strides)), np.array([1]), keepdims=0)
    hits = builder.op("Cast", builder.op("Equal", np.arange(rows)[:, None], flat), to=int(builder.dtype(data)))
    sums = builder.op("MatMul", hits, builder.op("Reshape", updates, np.array([-1, math.prod(sizes[depth:])])))
    return builder.op("Reshape", sums, np.array(sizes))


def _check_size(builder: NodeBuilder, elements: int) -> None:
    if elements > MAX_MATRIX_ELEMENTS:
        raise refusal(
            builder.node, f"{builder.node.name} is too large to write as a matrix product.", code="past-limit"
        )


FIX = Fix("Write a scatter that adds as a matrix product", _suits, replacing(_rewrite))
