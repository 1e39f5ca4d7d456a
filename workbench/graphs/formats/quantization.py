"""Telling whether a graph is quantized, by us or elsewhere, and to what."""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.traversal import all_nodes
from workbench.logs import ignoring
from workbench.number_formats import FP8, INT8, QUANTIZED_FORMATS

ERROR_KEY = "onnx-workbench.quantized.1"  # of an ONNX model; its value is the relative L2 error that was accepted

_IN_INTEGERS = ("QLinear", "QGemm", "QAttention", "DynamicQuantize", "MatMulInteger", "ConvInteger")


def quantized_formats(model: ir.Model) -> frozenset[str]:
    """Name the formats that a model is quantized to, such as ``int8``. Unsigned ones count as the signed."""
    return frozenset(filter(None, map(format_at, all_nodes(model))))


def format_at(node: ir.Node) -> str | None:
    """Return the format that a node dequantizes, or computes in."""
    if node.op_type == "MatMulNBits":
        return f"int{node.attributes.get_int('bits', 4)}"
    if node.op_type != "DequantizeLinear":
        return INT8.short if node.op_type.startswith(_IN_INTEGERS) else None
    levels = [value.dtype for value in node.inputs[::2] if value is not None and value.dtype]
    bits = levels[0].bitwidth if levels else INT8.bits
    if bits > 16:  # a bias
        return None
    return f"fp{bits}" if levels and levels[0].is_floating_point() else f"int{bits}"


def allowed_error(model: ir.Model) -> float | None:
    """Return the relative L2 error that a quantized model may have against the original. None for other models."""
    formats = quantized_formats(model)
    if not formats:
        return None
    with ignoring(ValueError, KeyError, outcome="The usual error of the model's formats is allowed."):
        if 0 < (accepted := float(model.metadata_props[ERROR_KEY])) < 1:
            return accepted
    known = {"int16": INT8.short, FP8.short: FP8.short, INT8.short: INT8.short}
    return 2 * max(QUANTIZED_FORMATS[known.get(name, "int4")].tolerance for name in formats)
