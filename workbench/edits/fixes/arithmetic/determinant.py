"""Rewrites Det as Gaussian elimination with row pivoting, written out step by step."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    FLOAT,
    arange,
    argmax,
    where,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.graphs.draft import refusal

_LARGEST = 32


def _lower(call: Call) -> Term:
    matrix = call.input(0).cast(FLOAT)
    size = call.builder.size(call.input(0).value, -1)
    if size > _LARGEST:
        message = f"This Det is too large to rewrite: it has {size} rows, and the limit is {_LARGEST}."
        raise refusal(call.node, message, code="past-limit")
    result = matrix.like(1)
    for remaining in range(size, 1, -1):
        best = argmax(abs(matrix.take(0, -1)), -1)
        is_pivot = arange(call.builder, remaining).equals(best.unsqueeze(-1)).unsqueeze(-1)
        pivot_row = where(is_pivot, matrix, 0).reduce("Sum", -2, keepdims=True)
        others = where(is_pivot, matrix.slice(-2, 0, 1), matrix).slice(-2, 1)
        pivot = pivot_row.slice(-1, 0, 1)
        matrix = (others - others.slice(-1, 0, 1) / where(pivot.equals(0), 1, pivot) * pivot_row).slice(-1, 1)
        result = where(best > 0, -result, result) * pivot.squeeze(-2, -1)
    return result * matrix.squeeze(-2, -1)


FIX = lowering("Write Det as Gaussian elimination", is_op("Det"), _lower, cost="It takes about 25 nodes for each row.")
