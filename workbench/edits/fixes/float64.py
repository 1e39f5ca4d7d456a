"""Converts float64 to float32. TensorRT does that silently; doing it in the graph lets the result be checked."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.retyping import restore_outputs, retype_inputs
from workbench.graphs.draft import Draft
from workbench.graphs.io.lazy_weights import converted
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes, all_values

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


def computes_in_float64(_: ir.Model, node: ir.Node) -> bool:
    """Return whether a node computes in float64. A cast from an input or to an output doesn't count."""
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
    for value in all_values(model):
        if isinstance(value.type, ir.TensorType) and value.dtype == _DOUBLE:
            _narrow(model, value)
    draft.remark(
        "Values that need more than 7 digits, such as timestamps, now round; in TensorRT they would too.",
        code="fix-side-effect",
    )
    restore_outputs(draft, SymbolicShapeInference.of(model))


def _narrow(model: ir.Model, value: ir.Value) -> None:
    """Make a value float32. The model's inputs and outputs keep their declared type."""
    in_main_graph = value.graph is model.graph
    is_listed_weight = model.ir_version < 4 and value.is_initializer()  # old files list every weight as an input
    if in_main_graph and value.is_graph_input() and not is_listed_weight:
        return
    if value.is_initializer() and value.const_value:
        value.const_value = converted(value.const_value, _FLOAT)
    else:
        value.const_value = None
    if not (in_main_graph and value.is_graph_output()):
        value.type = ir.TensorType(_FLOAT)


FIX = Fix("Compute in float32 where the graph has float64", computes_in_float64, _change, restores=True)
