"""Holds the integers that TensorRT lacks in int32 or int64, where a Mod makes them wrap around as they did.

TensorRT takes uint8 only for inputs and outputs, and int16, uint16, uint32 and uint64 not at all.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.formulas import FLOAT, extreme
from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.retyping import restore_outputs, retype_inputs
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.formats.dtypes import HOLDING_INTEGERS, LOSSLESS_CAST
from workbench.graphs.io.lazy_weights import converted
from workbench.graphs.operators import constant_of
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Array

_UINT8 = ir.DataType.UINT8
_MAY_WRAP = ("Cast", "CastLike", "Add", "Sub", "Mul", "Neg", "Abs", "Sum", "CumSum", "BitShift", "BitwiseNot")
_QUANTIZED_OPERATOR_WORDS = ("Quantize", "Dequantize", "Integer", "QLinear")


def _has_any(dtypes: Collection[ir.DataType], _: ir.Model, node: ir.Node) -> bool:
    if node.domain or any(word in node.op_type for word in _QUANTIZED_OPERATOR_WORDS):
        return False
    return any(value is not None and value.dtype in dtypes for value in (*node.inputs, *node.outputs))


def _widen(holders: dict[ir.DataType, ir.DataType], draft: Draft, _: Collection[ir.Node]) -> None:
    model = draft.model
    suits = functools.partial(_has_any, holders, model)
    nodes = [node for node in all_nodes(model) if node.op_type != "Constant" and suits(node)]
    for node in nodes:
        for value in node.outputs:
            if value.dtype in holders and not all(map(suits, value.consumers())):
                message = f"{node.name} feeds a quantized node, which needs its {value.dtype.name.lower()}."
                raise refusal(node, message, code="fix-not-applicable")
    via = [FLOAT] if _UINT8 in holders else []  # TensorRT casts uint8 only to floats
    for old, new in holders.items():
        retype_inputs(draft, old, [*via, new])
    inference = SymbolicShapeInference(model)
    for node in nodes:
        builder = NodeBuilder(draft, inference, node)
        for place, operand in enumerate(node.inputs):
            tensor = constant_of(model, operand)
            if tensor is not None and tensor.dtype in holders:
                node.replace_input_with(place, builder.constant(tensor.numpy().astype(holders[tensor.dtype].numpy())))
                draft.loose.append(operand)
        dtype = node.outputs[0].dtype
        if dtype is not None and dtype in holders:
            _widen_result(builder, dtype, holders[dtype])
    draft.drop_loose_weights()
    restore_outputs(draft, SymbolicShapeInference.of(model), via)
    for output in model.graph.outputs:
        cast = output.producer()
        if cast is not None and output.dtype in holders:
            cast.metadata_props[LOSSLESS_CAST] = "1"


def _widen_result(builder: NodeBuilder, old: ir.DataType, new: ir.DataType) -> None:
    node = builder.node
    if node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", new)
    if node.op_type == "ConstantOfShape":
        node.attributes["value"] = ir.AttrTensor("value", converted(node.attributes["value"].value, new))
    if node.op_type not in _MAY_WRAP or old.bitwidth == new.bitwidth:
        return
    number = builder.op(node.op_type, *filter(None, node.inputs), **node.attributes)
    lowest, period = np.array(extreme(old, lowest=True), new.numpy()), np.array(2**old.bitwidth, new.numpy())
    # The node itself takes the last step, so that its output keeps its name and its readers.
    if lowest:
        _become(builder, "Add", builder.op("Mod", builder.op("Sub", number, lowest), period), lowest)
    else:
        _become(builder, "Mod", number, period)


def _become(builder: NodeBuilder, op_type: str, first: ir.Value, second: Array) -> None:
    node = builder.node
    node.op_type = op_type
    node.attributes.clear()
    node.resize_inputs(2)
    node.replace_input_with(0, first)
    node.replace_input_with(1, builder.constant(second))


def _fix(title: str, holders: dict[ir.DataType, ir.DataType], cost: str) -> Fix:
    return Fix(title, functools.partial(_has_any, holders), functools.partial(_widen, holders), cost=cost)


UINT8 = _fix(
    "Use int32 in place of uint8 between nodes", {_UINT8: ir.DataType.INT32}, "They take four times the memory."
)
OTHERS = _fix(
    "Use int32 and int64 in place of the integers that TensorRT lacks",
    HOLDING_INTEGERS,
    "They take up to twice the memory. A uint64 from 2**63 up keeps its bits, but compares and divides as negative.",
)
