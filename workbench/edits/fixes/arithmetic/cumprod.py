"""Rewrites CumProd as a scan: each pass multiplies by the products twice as far back."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    arange,
    loop,
    where,
)
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering

_MOST_PASSES = 31


def _lower(call: Call) -> Term:
    axis = call.fixed(1).item()
    values = call.input(0).moveaxis(axis, -1)
    length = values.shape[-1]
    places = arange(call.builder, length)
    direction = 1 if call.attribute("reverse") else -1

    def earlier(products: Term, distance: Size) -> Term:
        sources = places + direction * distance
        return where((sources >= 0) & (sources < length), products.take(sources.clip(0, length - 1), -1), 1)

    def step(_: Term, products: Term, distance: Term) -> tuple[Term, list[Term]]:
        return 2 * distance < length, [products * earlier(products, distance), 2 * distance]

    start = earlier(values, 1) if call.attribute("exclusive") else values
    return loop([start, as_term(call.builder, 1)], step, _MOST_PASSES)[0].moveaxis(-1, axis)


FIX = lowering(
    "Write CumProd as a scan", is_op("CumProd"), _lower, cost="It makes one pass for each doubling of the length."
)
