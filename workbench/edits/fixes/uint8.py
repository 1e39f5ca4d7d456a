"""Replaces uint8 between nodes by int32, since TensorRT takes uint8 only for inputs and outputs.

int32 holds the same numbers, and a Mod makes them wrap around as uint8 does.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.retyping import restore_outputs, retype_inputs
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.io.lazy_weights import converted
from workbench.graphs.operators import constant_of
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes

_UINT8, _INT32, _FLOAT = ir.DataType.UINT8, ir.DataType.INT32, ir.DataType.FLOAT
_MAY_WRAP = ("Cast", "CastLike", "Add", "Sub", "Mul", "Sum", "BitShift", "BitwiseNot")
_QUANTIZED_OPERATOR_WORDS = ("Quantize", "Dequantize", "Integer", "QLinear")


def _suits(_: ir.Model, node: ir.Node) -> bool:
    if any(word in node.op_type for word in _QUANTIZED_OPERATOR_WORDS):
        return False
    return any(value is not None and value.dtype == _UINT8 for value in (*node.inputs, *node.outputs))


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    model = draft.model
    nodes = [node for node in all_nodes(model) if node.op_type != "Constant" and _suits(model, node)]
    for node in nodes:
        readers = [reader for value in node.outputs if value.dtype == _UINT8 for reader in value.consumers()]
        if not all(_suits(model, reader) for reader in readers):
            raise refusal(
                node, f"{node.name} feeds a quantized node, which needs its uint8.", code="fix-not-applicable"
            )
    retype_inputs(draft, _UINT8, [_FLOAT, _INT32])  # TensorRT casts uint8 only to floats
    inference = SymbolicShapeInference(model)
    for node in nodes:
        builder = NodeBuilder(draft, inference, node)
        for place, value in enumerate(node.inputs):
            tensor = constant_of(model, value)
            if tensor is not None and tensor.dtype == _UINT8:
                node.replace_input_with(place, builder.constant(tensor.numpy().astype(np.int32)))
                draft.loose.append(value)
        if node.outputs[0].dtype == _UINT8:
            _widen_result(builder)
    draft.drop_loose_weights()
    restore_outputs(draft, SymbolicShapeInference.of(model), [_FLOAT])


def _widen_result(builder: NodeBuilder) -> None:
    node = builder.node
    if node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", _INT32)
    if node.op_type == "ConstantOfShape":
        node.attributes["value"] = ir.AttrTensor("value", converted(node.attributes["value"].value, _INT32))
    if node.op_type in _MAY_WRAP:
        # The node itself becomes the Mod, so that its output keeps its name and its readers.
        unwrapped = builder.op(node.op_type, *filter(None, node.inputs), **node.attributes)
        node.op_type = "Mod"
        node.attributes.clear()
        node.resize_inputs(2)
        node.replace_input_with(0, unwrapped)
        node.replace_input_with(1, builder.constant(np.array(256, np.int32)))


FIX = Fix("Use int32 in place of uint8 between nodes", _suits, _change)
