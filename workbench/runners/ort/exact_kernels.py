"""Avoiding the CPU kernels of ONNX Runtime that are so inexact that a right graph would be blamed for them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.naming import FreshNames
from workbench.graphs.traversal import all_nodes, all_values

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
    retyper = _Retyper(model)
    for node in list(all_nodes(model)):
        if _is_float32_transform(node):
            retyper.compute_in_float64(node)
        elif _may_saturate(node):
            retyper.make_weight_unsigned(node)
    return Graph(model, graph.name)


def _has_inexact_kernel(model: ir.Model) -> bool:
    return any(_is_float32_transform(node) or _may_saturate(node) for node in all_nodes(model))


def _is_float32_transform(node: ir.Node) -> bool:
    """In float32, a length that is no power of two is off by about a ten-millionth for each of its points."""
    return node.op_type in ("DFT", "STFT") and not node.domain and _type_at(node, 0) == _FLOAT


def _may_saturate(node: ir.Node) -> bool:
    places = _INTEGER_PRODUCTS.get(node.op_type)
    return places is not None and _type_at(node, places[0]) == _INT8 and _type_at(node, 0) != _INT8


def _input_at(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def _type_at(node: ir.Node, position: int) -> ir.DataType | None:
    value = _input_at(node, position)
    return None if value is None else value.dtype


class _Retyper:
    """Adds the nodes that give one node other types."""

    def __init__(self, model: ir.Model) -> None:
        self._node_names = FreshNames(node.name for node in all_nodes(model))
        self._tensor_names = FreshNames(value.name for value in all_values(model))

    def compute_in_float64(self, node: ir.Node) -> None:
        for position, value in enumerate(node.inputs):
            if value is not None and value.dtype == _FLOAT:
                node.replace_input_with(position, self._before(node, "Cast", value, to=int(_DOUBLE)))
        wide = node.outputs[0]
        result = ir.Value(name=wide.name, type=ir.TensorType(_FLOAT), shape=wide.shape)
        wide.replace_all_uses_with(result, replace_graph_outputs=True)
        wide.name, wide.type = self._tensor_names.like("retyped"), ir.TensorType(_DOUBLE)
        node.append(
            ir.node("Cast", [wide], {"to": int(_FLOAT)}, outputs=[result], name=self._node_names.like("retype"))
        )

    def make_weight_unsigned(self, node: ir.Node) -> None:
        places = _INTEGER_PRODUCTS[node.op_type]
        node.resize_inputs(max(len(node.inputs), places[1] + 1))
        for position in places:
            shifted = self._before(node, "Constant", value=ir.tensor(np.array(128, np.int32)))
            if (value := node.inputs[position]) is not None:
                wide = self._before(node, "Cast", value, to=int(ir.DataType.INT32))
                shifted = self._before(node, "Add", wide, shifted)
            node.replace_input_with(position, self._before(node, "Cast", shifted, to=int(ir.DataType.UINT8)))

    def _before(
        self, node: ir.Node, op_type: str, *inputs: ir.Value, **attributes: int | ir.TensorProtocol
    ) -> ir.Value:
        added = ir.node(op_type, inputs, attributes, name=self._node_names.like("retype"))
        added.outputs[0].name = self._tensor_names.like("retyped")
        node.prepend(added)
        return added.outputs[0]
