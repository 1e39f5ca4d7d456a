"""Rewrites a TopK of more elements than TensorRT takes as a bitonic sort, which only compares and gathers."""

from __future__ import annotations

import math

from workbench.edits.builder.formulas import (
    arange,
    loop,
    where,
)
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering

_MOST_STEPS = 31 * 32 // 2  # those for 2**31 elements


def _lower(call: Call) -> list[Term]:
    axis = call.attribute("axis")
    values = call.input(0).moveaxis(axis, -1)
    order = _sorted_order(values, descending=bool(call.attribute("largest"))).slice(-1, 0, call.sizes(1)[0])
    return [values.op("GatherElements", order, axis=-1).moveaxis(-1, axis), order.moveaxis(-1, axis)]


def _sorted_order(values: Term, *, descending: bool) -> Term:
    """Merge ever longer runs. Each merge compares a run with its mirrored neighbour, and then halves within blocks."""
    builder, length = values.builder, values.shape[-1]
    places = arange(builder, length)

    def step(_: Term, keys: Term, order: Term, run: Term, block: Term) -> tuple[Term, list[Term]]:
        offsets = places % block
        partners = places - offsets + where(block.equals(run), block - 1 - offsets, (offsets + block // 2) % block)
        partners = where(partners < length, partners, places)
        their_keys, their_order = keys.take(partners, -1), order.take(partners, -1)
        is_better = their_keys > keys if descending else their_keys < keys
        comes_first = is_better | (their_keys.equals(keys) & (their_order < order))
        swaps = where(places < partners, comes_first, ~comes_first)
        is_merged = block.equals(2)
        next_run, next_block = where(is_merged, 2 * run, run), where(is_merged, 2 * run, block // 2)
        carried = [where(swaps, their_keys, keys), where(swaps, their_order, order), next_run, next_block]
        return next_run < 2 * length, carried

    if values.dtype.is_floating_point():
        values = where(values.op("IsNaN"), math.inf, values)
    two = as_term(builder, 2)
    return loop([values, places.expand(*values.shape), two, two], step, _MOST_STEPS)[1]


FIX = lowering(
    "Write TopK as a sorting network",
    is_op("TopK"),
    _lower,
    cost="It sorts the whole axis in a Loop, which takes 105 passes for 10,000 elements and 210 for a million.",
)
