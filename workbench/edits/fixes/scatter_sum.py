"""A scatter that adds is a sum over a comparison of its indices with every place."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from workbench.edits.fixes.base import MOST_MATRIX_ELEMENTS, Fix, Sketch, replacing
from workbench.graphs.draft import refusal


def _suits(_: ir.Model, node: ir.Node) -> bool:
    return node.op_type in ("ScatterElements", "ScatterND") and node.attributes.get_string("reduction", "") == "add"


def _rewrite(sketch: Sketch) -> list[ir.Value]:
    data, indices, updates = (value for value in sketch.node.inputs if value is not None)
    sketch.draft.remark("An update that is infinite or NaN now spoils the other places too.")
    spread = _by_rows if sketch.node.op_type == "ScatterND" else _by_elements
    return [sketch.op("Add", data, spread(sketch, data, indices, updates))]


def _by_elements(sketch: Sketch, data: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.Value:
    rank = len(sketch.shape(data))
    axis = sketch.node.attributes.get_int("axis", 0) % rank
    size = sketch.size(data, axis)
    _check_size(sketch, size * math.prod(length or 1 for length in sketch.shape(updates)))
    places = sketch.op("Mod", sketch.op("Cast", indices, to=int(ir.DataType.INT64)), np.array(size))
    hits = sketch.op(
        "Equal", sketch.op("Unsqueeze", sketch.moved(places, rank, axis, -1), np.array([-1])), np.arange(size)
    )
    rows = sketch.op("Unsqueeze", sketch.moved(updates, rank, axis, -1), np.array([-2]))
    sums = sketch.op("MatMul", rows, sketch.op("Cast", hits, to=int(sketch.dtype(data))))
    return sketch.moved(sketch.op("Squeeze", sums, np.array([-2])), rank, -1, axis)


def _by_rows(sketch: Sketch, data: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.Value:
    depth, rank = sketch.size(indices, -1), len(sketch.shape(data))
    sizes = [sketch.size(data, axis) for axis in range(rank)]
    rows, strides = math.prod(sizes[:depth]), [math.prod(sizes[axis + 1 : depth]) for axis in range(depth)]
    _check_size(sketch, rows * math.prod(length or 1 for length in sketch.shape(indices)[:-1]))
    places = sketch.op("Mod", sketch.op("Reshape", indices, np.array([-1, depth])), np.array(sizes[:depth]))
    flat = sketch.op("ReduceSum", sketch.op("Mul", places, np.array(strides)), np.array([1]), keepdims=0)
    hits = sketch.op("Cast", sketch.op("Equal", np.arange(rows)[:, None], flat), to=int(sketch.dtype(data)))
    sums = sketch.op("MatMul", hits, sketch.op("Reshape", updates, np.array([-1, math.prod(sizes[depth:])])))
    return sketch.op("Reshape", sums, np.array(sizes))


def _check_size(sketch: Sketch, elements: int) -> None:
    if elements > MOST_MATRIX_ELEMENTS:
        raise refusal(sketch.node, f"{sketch.node.name} is too large to write as a matrix product.")


FIX = Fix("Write a scatter that adds as a matrix product", _suits, replacing(_rewrite))
