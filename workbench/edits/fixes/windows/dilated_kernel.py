"""Rewrites a dilated ConvTranspose, which TensorRT can't also stride, with zeros between its kernel's elements."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    along,
    arange,
    where,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering


def _suits(model: ir.Model, node: ir.Node) -> bool:
    return is_op("ConvTranspose")(model, node) and max(node.attributes.get_ints("dilations") or [1]) > 1


def _lower(call: Call) -> Term:
    kernel = call.input(1)
    for axis, dilation in enumerate(call.attribute("dilations"), 2):
        places = arange(call.builder, (kernel.shape[axis] - 1) * dilation + 1)
        is_tap = along((places % dilation).equals(0), axis, kernel.rank)
        kernel = where(is_tap, kernel.take(places // dilation, axis), 0)
    kept = {name: item for name, item in call.node.attributes.items() if name not in ("dilations", "kernel_shape")}
    return call.input(0).op("ConvTranspose", kernel, call.optional(2), **kept)


FIX = lowering(
    "Write a dilated ConvTranspose with a larger kernel",
    _suits,
    _lower,
    cost="It also multiplies by the kernel's zeros.",
)
