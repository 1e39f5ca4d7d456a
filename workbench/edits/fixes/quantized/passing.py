"""The standard operators that quantized tensors pass through. They work on the levels just as well."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.builder.formulas import FLOAT, INT32, INT64
from workbench.edits.builder.terms import Term, apply
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.quantized.levels import before_cast, levels_of
from workbench.edits.fixes.runtime_ops.family import given_attributes, in_domain

_OPERATORS = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Slice", "Split", "Concat", "Gather", "GatherElements", "GatherND", "Expand", "Tile", "Pad", "Where", "Resize"),
    *("MaxPool", "Relu", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "TopK", "ArgMax", "ArgMin", "Shape", "Size"),
)


def _is_narrow(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_integer() and dtype.bitwidth <= 16


def _pass_levels(call: Call) -> list[Term] | None:
    node, inference = call.node, call.builder.inference
    dtype = next((inference[value].dtype for value in node.inputs if _is_narrow(inference[value].dtype)), None)
    if dtype is None:
        return None
    given = [call.optional(index) for index in range(len(node.inputs))]
    inputs = [levels_of(term) if term and term.dtype == dtype else term for term in given]
    results = apply(call.builder, node.op_type, inputs, given_attributes(call, *node.attributes), len(node.outputs))
    if node.op_type == "Resize" and call.attribute("mode") != "nearest":  # ONNX Runtime cuts the fraction off
        results = [results[0].cast(INT32).cast(FLOAT)]
    return [term.cast(dtype) if term.dtype == FLOAT else term for term in results]


def _cast(call: Call) -> Term | None:
    target = ir.DataType(call.attribute("to"))
    keeps_values = target.is_floating_point() or target in (INT32, INT64)
    levels = before_cast(call.input(0)) if keeps_values and call.builder.inference[call.node.inputs[0]].dtype else None
    return None if levels is None else levels.cast(target)


TABLE = in_domain("", Cast=_cast, **dict.fromkeys(_OPERATORS, _pass_levels))
