"""Rewrites MaxUnpool as a scatter into zeros."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    product,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.edits.fixes.windows.geometry import slidings


def _lower(call: Call) -> Term:
    values, indices = call.input(0), call.input(1)
    if call.optional(2):
        shape = call.sizes(2)
    else:
        axes = slidings(call, values.shape[2:], call.attribute("kernel_shape"))
        sizes = [(axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after for axis in axes]
        shape = [*values.shape[:2], *sizes]
    zeros = values.like(0).expand(product(shape))
    return zeros.op("ScatterElements", indices.reshape(-1), values.reshape(-1)).reshape(*shape)


FIX = lowering("Write MaxUnpool as a scatter", is_op("MaxUnpool"), _lower, cost="It does the same work.")
