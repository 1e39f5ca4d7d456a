"""Rewrites AffineGrid as a sum of its axes' coordinates, each scaled by a column of the matrix."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    FLOAT,
    along,
    arange,
)
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering


def _lower(call: Call) -> Term:
    theta, sizes = call.input(0).cast(FLOAT), call.sizes(1)[2:]
    rank = len(sizes)
    matrix = theta.unsqueeze(*range(1, rank + 1))
    grid = matrix.take(rank, -1)
    for at, size in enumerate(sizes):
        grid = grid + matrix.take(rank - 1 - at, -1) * along(_coordinates(call, size), at + 1, rank + 2)
    return grid


def _coordinates(call: Call, size: Size) -> Term:
    steps, length = arange(call.builder, size, FLOAT), as_term(call.builder, size, FLOAT)
    extent = (length - 1).op("Max", 1) if call.attribute("align_corners") else length
    return (2 * steps - (length - 1)) / extent


FIX = lowering("Write AffineGrid as products and sums", is_op("AffineGrid"), _lower, cost="It does the same work.")
