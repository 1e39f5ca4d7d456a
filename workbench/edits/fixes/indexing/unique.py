"""Rewrites Unique by comparing all pairs. Only a NonZero at its end gives the result a length of its own."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    BOOL,
    INT32,
    INT64,
    arange,
    flatnonzero,
    product,
    where,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering


def _lower(call: Call) -> list[Term]:
    axis = call.attribute("axis")
    items = call.input(0) if axis is not None else call.input(0).reshape(-1)
    items = items.cast(INT32) if items.dtype == BOOL else items
    leading = items.moveaxis(axis or 0, 0)
    count, width = leading.shape[0], product(leading.shape[1:])
    call.limit("its table of pairs", count, count, width)
    rows = leading.reshape(count, width)
    one, other = rows.unsqueeze(1), rows.unsqueeze(0)

    numbers = arange(call.builder, count)
    is_below, is_above = _first_true(other < one), _first_true(other > one)
    is_equal = is_below.equals(is_above)
    first = _first_true(is_equal)
    is_first = first.equals(numbers)
    comes_before = is_below < is_above if call.attribute("sorted") else numbers < first.unsqueeze(1)
    ranks = (comes_before & is_first).cast(INT64).reduce("Sum", 1)

    by_rank = _first_true(numbers.unsqueeze(1).equals(ranks))
    indices = by_rank.take(flatnonzero(by_rank < count))
    return [items.take(indices, axis or 0), indices, ranks, is_equal.cast(INT64).reduce("Sum", 1).take(indices)]


def _first_true(mask: Term) -> Term:
    """Find the first true element along the last axis, or else give that axis's length."""
    length = mask.shape[-1]
    return where(mask, arange(mask.builder, length), length).reduce("Min", -1)


FIX = lowering(
    "Write Unique as a comparison of all pairs",
    is_op("Unique"),
    _lower,
    cost="Its time and memory grow with the square of the number of elements.",
)
