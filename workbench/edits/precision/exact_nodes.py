"""The floating-point nodes whose results are sizes, indices or positions, which rounding would move."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from workbench.graphs.operators import constant_of
from workbench.graphs.traversal import all_nodes, subgraphs_of, values_read_by

PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "DeformConv", "Attention", "LSTM", "GRU", "RNN")

_EXACT_INPUTS = {"Resize": slice(1, None), "Upsample": slice(1, None), "Range": slice(None), "OneHot": slice(2)}
_MAGNIFY_ROUNDING = ("Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_POSITIONS = "It computes positions, which must be exact."


def exact_nodes(model: ir.Model) -> dict[ir.Node, str]:
    """Give each such node of a sorted model with the reason."""
    origins = _Origins(model)
    exact: dict[ir.Node, str] = {}
    for node in all_nodes(model):
        if node.op_type in _EXACT_INPUTS:
            reason = f"It feeds the settings of {node.name} ({node.op_type}), which must be exact."
            _keep_behind(exact, list(node.inputs[_EXACT_INPUTS[node.op_type]]), reason)
        elif node in origins.learnt:
            continue
        elif node.op_type in ("Cast", "CastLike") and _is_wide_integer(node.outputs[0]):
            _keep_behind(exact, [node.inputs[0]], f"It computes indices for {node.name}, which must be exact.")
        elif node in origins.counted and (
            node not in origins.given or node.op_type in _MAGNIFY_ROUNDING + _COMPARISONS
        ):
            exact.setdefault(node, _POSITIONS)
            _keep_behind(exact, list(_operands(node)), _POSITIONS)
    return exact


def exact_inputs(node: ir.Node) -> range:
    """Give the places of a node's inputs that are settings, while its data may be rounded."""
    return range(len(node.inputs))[_EXACT_INPUTS.get(node.op_type, slice(0))]


class _Origins:
    """Where each node's values come from.

    Attributes:
        given: From the values of an input, and not just from its shape.
        learnt: From a layer with weights, so it is an activation.
        counted: From integers that were made floats.
    """

    def __init__(self, model: ir.Model) -> None:
        self.given: set[ir.Node] = set()
        self.learnt: set[ir.Node] = set()
        self.counted: set[ir.Node] = set()
        for node in all_nodes(model):
            reads = list(_operands(node))
            makers = {value.producer() for value in reads}
            is_input = any(value.is_graph_input() and constant_of(model, value) is None for value in reads)
            if is_input or subgraphs_of(node) or makers & self.given:
                self.given.add(node)
            if _is_layer(model, node) or subgraphs_of(node) or makers & self.learnt:
                self.learnt.add(node)
            floats = {value.producer() for value in reads if value.dtype == ir.DataType.FLOAT}
            if _starts_counting(node) or floats & self.counted:
                self.counted.add(node)


def _operands(node: ir.Node) -> Iterator[ir.Value]:
    """Yield the values whose content a node reads."""
    if node.op_type == "CastLike":
        yield from filter(None, node.inputs[:1])
    elif node.op_type not in ("Shape", "Size"):
        yield from values_read_by(node)


def _keep_behind(exact: dict[ir.Node, str], values: list[ir.Value | None], reason: str) -> None:
    while values:
        value = values.pop()
        if value is not None and value.dtype == ir.DataType.FLOAT and (node := value.producer()) and node not in exact:
            exact[node] = reason
            values += _operands(node)


def _is_wide_integer(value: ir.Value | None) -> bool:
    """Tell the types of indices from those of pixels and flags, which half precision holds exactly."""
    return value is not None and value.dtype is not None and value.dtype.is_integer() and value.dtype.bitwidth > 8


def _starts_counting(node: ir.Node) -> bool:
    converts = node.op_type in ("Cast", "CastLike") and _is_wide_integer(node.inputs[0])
    return (converts or node.op_type == "Range") and node.outputs[0].dtype == ir.DataType.FLOAT


def _is_layer(model: ir.Model, node: ir.Node) -> bool:
    first = node.inputs[0] if node.inputs else None
    if node.op_type == "Gather":
        table = constant_of(model, first)
        return table is not None and table.dtype.is_floating_point() and len(table.shape) > 1
    if node.op_type in ("MatMul", "Einsum") and first is not None and first.shape:
        # Positions times frequencies is an outer product, which sums nothing.
        return first.shape[-1] != 1 if node.op_type == "MatMul" else len(first.shape) > 1
    return node.op_type in PRODUCTS
