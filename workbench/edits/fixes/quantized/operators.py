"""The fixes for quantized operators."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.lowering import lowering
from workbench.edits.fixes.quantized import layers, linear, passing, products, recurrent, weights
from workbench.edits.fixes.runtime_ops import operators as runtime_ops
from workbench.edits.fixes.runtime_ops.family import OPSET, Table, is_in, lowering_all
from workbench.graphs.operators import constant_of

_TABLE: Table = {**layers.TABLE, **linear.TABLE, **products.TABLE, **recurrent.TABLE, **weights.TABLE}


def _dequantizes_a_weight(model: ir.Model, node: ir.Node) -> bool:
    return node.op_type == "DequantizeLinear" and all(constant_of(model, value) for value in filter(None, node.inputs))


def _suits(model: ir.Model, node: ir.Node) -> bool:
    return is_in(_TABLE)(model, node) and not _dequantizes_a_weight(model, node)


FIX = Fix(
    "Compute the quantized operators in floats",
    _suits,
    lowering_all({**_TABLE, **passing.TABLE, **runtime_ops.TABLE}),
    cost=(
        "The model is no longer int8 or int4. It rounds and clips as before, but it has the size of the float model "
        "and is no faster than that."
    ),
    opset=OPSET,
)
# Where only such nodes are refused, the others stay quantized.
WEIGHTS = lowering(
    "Store quantized weights as floats",
    _dequantizes_a_weight,
    linear.dequantize,
    cost="These weights are no longer int8 or int4, and take more memory.",
    opset=OPSET,
)
