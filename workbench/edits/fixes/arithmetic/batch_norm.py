"""Rewrites a BatchNormalization in training mode, which normalizes by the batch's own statistics."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    FLOAT,
    along,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering


def _suits(model: ir.Model, node: ir.Node) -> bool:
    return is_op("BatchNormalization")(model, node) and bool(node.attributes.get_int("training_mode"))


def _lower(call: Call) -> list[Term]:
    batch, scale, bias, old_mean, old_variance = (call.input(at).cast(FLOAT) for at in range(5))
    rank, momentum = batch.rank, call.attribute("momentum")
    axes = (0, *range(2, rank))
    mean = batch.reduce("Mean", *axes)
    centred = batch - along(mean, 1, rank)
    variance = (centred * centred).reduce("Mean", *axes)
    gain = scale / (variance + call.attribute("epsilon")).op("Sqrt")
    running = [old * momentum + new * (1 - momentum) for old, new in ((old_mean, mean), (old_variance, variance))]
    return [centred * along(gain, 1, rank) + along(bias, 1, rank), *running]


FIX = lowering("Compute a batch norm's statistics in the graph", _suits, _lower, cost="It does the same work.")
