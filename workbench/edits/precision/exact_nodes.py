"""Finding the floating-point nodes that compute sizes, indices or positions, which rounding would change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from workbench.edits.builder.node_builder import EXACT_KEY
from workbench.graphs.operators import constant_of
from workbench.graphs.traversal import all_nodes, subgraphs_of, values_read_by

PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "DeformConv", "Attention", "LSTM", "GRU", "RNN")

_EXACT_INPUTS = {"Resize": slice(1, None), "Upsample": slice(1, None), "Range": slice(None), "OneHot": slice(2)}
_MAGNIFY_ROUNDING = ("Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_PIXELS = "It computes places or areas in a picture, which half precision can't hold."
_POSITIONS = "It computes positions, which must be exact."


def exact_nodes(model: ir.Model) -> dict[ir.Node, str]:
    """Return the nodes of a sorted model that must stay exact, each with the reason."""
    origins = _trace_origins(model)
    exact = {node: _PIXELS for node in all_nodes(model) if EXACT_KEY in node.metadata_props}
    for node in all_nodes(model):
        if node.op_type in _EXACT_INPUTS:
            reason = f"It feeds the settings of {node.name} ({node.op_type}), which must be exact."
            _mark_upstream(exact, list(node.inputs[_EXACT_INPUTS[node.op_type]]), reason)
        elif node in origins.from_layer:
            continue
        elif node.op_type in ("Cast", "CastLike") and _is_wide_integer(node.outputs[0]):
            _mark_upstream(exact, [node.inputs[0]], f"It computes indices for {node.name}, which must be exact.")
        elif node in origins.from_integers:
            is_sensitive = node.op_type in _MAGNIFY_ROUNDING or node.op_type in _COMPARISONS
            if is_sensitive or node not in origins.from_input:
                exact.setdefault(node, _POSITIONS)
                _mark_upstream(exact, list(_operands(node)), _POSITIONS)
    return exact


def exact_inputs(node: ir.Node) -> range:
    """Return the positions of a node's inputs that are settings and must be exact, while its data may be rounded."""
    return range(len(node.inputs))[_EXACT_INPUTS.get(node.op_type, slice(0))]


@dataclass(frozen=True)
class _Origins:
    """The nodes of a model, by where their values come from. A node can be in several sets.

    Attributes:
        from_input: From the values of an input, and not just from its shape.
        from_layer: From a layer with weights, so they are activations.
        from_integers: From integers that were converted to floats.
    """

    from_input: set[ir.Node] = field(default_factory=set)
    from_layer: set[ir.Node] = field(default_factory=set)
    from_integers: set[ir.Node] = field(default_factory=set)


def _trace_origins(model: ir.Model) -> _Origins:
    origins = _Origins()
    for node in all_nodes(model):
        reads = list(_operands(node))
        producers = {value.producer() for value in reads}
        reads_input = any(value.is_graph_input() and constant_of(model, value) is None for value in reads)
        if reads_input or subgraphs_of(node) or producers & origins.from_input:
            origins.from_input.add(node)
        if _is_layer(model, node) or subgraphs_of(node) or producers & origins.from_layer:
            origins.from_layer.add(node)
        float_producers = {value.producer() for value in reads if value.dtype == ir.DataType.FLOAT}
        if _makes_floats_of_integers(node) or float_producers & origins.from_integers:
            origins.from_integers.add(node)
    return origins


def _operands(node: ir.Node) -> Iterator[ir.Value]:
    """Yield the values whose content a node reads."""
    if node.op_type == "CastLike":
        yield from filter(None, node.inputs[:1])
    elif node.op_type not in ("Shape", "Size"):
        yield from values_read_by(node)


def _mark_upstream(exact: dict[ir.Node, str], values: list[ir.Value | None], reason: str) -> None:
    """Add to ``exact`` the chains of fp32 nodes that compute some values. Consumes the list."""
    while values:
        value = values.pop()
        if value is None or value.dtype != ir.DataType.FLOAT:
            continue
        node = value.producer()
        if node is not None and node not in exact:
            exact[node] = reason
            values += _operands(node)


def _is_wide_integer(value: ir.Value | None) -> bool:
    """Return whether a value has an index type. Half precision holds 8-bit pixels and flags exactly."""
    return value is not None and value.dtype is not None and value.dtype.is_integer() and value.dtype.bitwidth > 8


def _makes_floats_of_integers(node: ir.Node) -> bool:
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
