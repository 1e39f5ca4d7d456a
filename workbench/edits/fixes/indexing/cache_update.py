"""Rewrites TensorScatter, which writes new steps into a cache, as a gather and a selection."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    along,
    arange,
    where,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering


def _lower(call: Call) -> Term:
    cache, update, starts = call.input(0), call.input(1), call.optional(2)
    axis = call.attribute("axis") % cache.rank
    capacity, length = cache.shape[axis], update.shape[axis]
    steps = along(arange(call.builder, capacity), axis, cache.rank)
    if starts:
        steps = steps - along(starts, 0, cache.rank)
    if call.attribute("mode") == "circular":
        steps = steps % capacity
    written = update.op("GatherElements", steps.clip(0, length - 1).expand(*cache.shape), axis=axis)
    return where((steps >= 0) & (steps < length), written, cache)


FIX = lowering(
    "Write TensorScatter as a selection", is_op("TensorScatter"), _lower, cost="It copies the whole cache each time."
)
