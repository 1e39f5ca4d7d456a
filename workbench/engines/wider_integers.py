"""Giving an engine int32 or int64 for an input or output of an integer type that TensorRT doesn't have."""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.formats.dtypes import HOLDING_INTEGERS, LOSSLESS_CAST
from workbench.graphs.graph import Graph, ir_of


def with_wider_integers(graph: Graph) -> Graph:
    """Widen the inputs that are only cast, and the outputs that a fix has only cast back. No value changes."""
    if not _widenable(ir_of(graph).model):
        return graph
    model = ir_of(graph).editable_copy()
    for value, dtype in _widenable(model).items():
        value.type = ir.TensorType(dtype)
        cast = value.producer()
        if cast is not None:
            cast.attributes["to"] = ir.AttrInt64("to", dtype)
    return Graph(model, graph.name)


def _widenable(model: ir.Model) -> dict[ir.Value, ir.DataType]:
    inputs = [value for value in model.graph.inputs if not value.is_initializer() and not value.is_graph_output()]
    cast_inputs = [value for value in inputs if all(node.op_type in ("Cast", "Shape") for node in value.consumers())]
    values = [*cast_inputs, *filter(_is_lossless_cast, model.graph.outputs)]
    return {value: HOLDING_INTEGERS[value.dtype] for value in values if value.dtype in HOLDING_INTEGERS}


def _is_lossless_cast(output: ir.Value) -> bool:
    cast = output.producer()
    if cast is None or cast.op_type != "Cast" or output.uses() or output.dtype not in HOLDING_INTEGERS:
        return False
    return cast.metadata_props.get(LOSSLESS_CAST) == "1"
