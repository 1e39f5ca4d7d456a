"""Avoiding the CPU kernels of ONNX Runtime that are so inexact that a right graph would be blamed for them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.traversal import all_nodes
from workbench.runners.ort.splicer import Splicer

_FLOAT, _DOUBLE, _INT8 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT8
# Without VNNI, x86 adds pairs of products of uint8 and int8 in 16 bits.
# These are the places of a weight and its zero point.
_INTEGER_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"), (1, 3)),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
}


def with_exact_kernels(graph: Graph) -> Graph:
    """Return the graph, or one that means the same and has Fourier transforms in float64 and unsigned weights."""
    if not ir_of(graph).lookup(_has_inexact_kernel):
        return graph
    model = ir_of(graph).editable_copy()
    splicer = Splicer(model, "retype")
    for node in list(all_nodes(model)):
        if _is_float32_transform(node):
            _compute_in_float64(node, splicer)
        elif _may_saturate(node):
            _make_weight_unsigned(node, splicer)
    return Graph(model, graph.name)


def _has_inexact_kernel(model: ir.Model) -> bool:
    return any(_is_float32_transform(node) or _may_saturate(node) for node in all_nodes(model))


def _is_float32_transform(node: ir.Node) -> bool:
    """In float32, a length that is no power of two is off by about a ten-millionth for each of its points."""
    return node.op_type in ("DFT", "STFT") and not node.domain and _type_at(node, 0) == _FLOAT


def _may_saturate(node: ir.Node) -> bool:
    places = _INTEGER_PRODUCTS.get(node.op_type)
    if places is None or _type_at(node, places[0]) != _INT8:
        return False
    return (_type_at(node, 0) or _type_at(node, 2)) != _INT8  # after a runtime's own operator, only a zero point tells


def _type_at(node: ir.Node, position: int) -> ir.DataType | None:
    value = node.inputs[position] if position < len(node.inputs) else None
    return None if value is None else value.dtype


def _compute_in_float64(node: ir.Node, splicer: Splicer) -> None:
    for position, value in enumerate(node.inputs):
        if value is not None and value.dtype == _FLOAT:
            node.replace_input_with(position, splicer.before(node, "Cast", value, to=int(_DOUBLE)))
    splicer.cast_after(node, node.outputs[0], _FLOAT)
    node.outputs[0].type = ir.TensorType(_DOUBLE)


def _make_weight_unsigned(node: ir.Node, splicer: Splicer) -> None:
    places = _INTEGER_PRODUCTS[node.op_type]
    node.resize_inputs(max(len(node.inputs), places[1] + 1))
    for position in places:
        shifted = splicer.before(node, "Constant", value=ir.tensor(np.array(128, np.int32)))
        if (value := node.inputs[position]) is not None:
            wide = splicer.before(node, "Cast", value, to=int(ir.DataType.INT32))
            shifted = splicer.before(node, "Add", wide, shifted)
        node.replace_input_with(position, splicer.before(node, "Cast", shifted, to=int(ir.DataType.UINT8)))
