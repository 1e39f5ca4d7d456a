"""TensorRT computes float64 as float32 without a word. Doing so in the graph lets the result be checked."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.retyping import restore_outputs, retype_inputs
from workbench.graphs.draft import Draft
from workbench.graphs.io.lazy_weights import converted
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_graphs, all_nodes, own_values

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


def computes_in_float64(_: ir.Model, node: ir.Node) -> bool:
    """Tell such a node. A cast from an input or to an output is none."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.dtype == _DOUBLE]
    if node.op_type in ("Cast", "Shape", "Size"):
        return any(value.uses() and value.producer() is node for value in values)
    return bool(values)


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    model = draft.model
    retype_inputs(draft, _DOUBLE, [_FLOAT])
    for node in all_nodes(model):
        for name, item in list(node.attributes.items()):
            if name in ("to", "dtype", "output_datatype") and item.value == _DOUBLE:
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)
            elif item.type == ir.AttributeType.TENSOR and item.value.dtype == _DOUBLE:
                node.attributes[name] = ir.AttrTensor(name, converted(item.value, _FLOAT))
    for value in (value for graph in all_graphs(model) for value in own_values(graph)):
        is_input = (
            value.graph is model.graph
            and value.is_graph_input()
            and not (model.ir_version < 4 and value.is_initializer())
        )
        if isinstance(value.type, ir.TensorType) and value.dtype == _DOUBLE and not is_input:
            value.const_value = (
                converted(value.const_value, _FLOAT) if value.is_initializer() and value.const_value else None
            )
            if not (value.graph is model.graph and value.is_graph_output()):
                value.type = ir.TensorType(_FLOAT)
    draft.remark(
        "Values that need more than 7 digits, such as timestamps, now round; in TensorRT they would too.",
        code="fix-side-effect",
    )
    restore_outputs(draft, SymbolicShapeInference.of(model))


FIX = Fix("Compute in float32 where the graph has float64", computes_in_float64, _change, restores=True)
