"""Rewrites NonMaxSuppression as a Loop that keeps one box of each class at a time. A NonZero lists the kept ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench.edits.builder.formulas import (
    arange,
    argmax,
    flatnonzero,
    loop,
    maximum,
    minimum,
    stack,
    where,
)
from workbench.edits.builder.terms import Size, Term, as_size, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering


def _lower(call: Call) -> Term:
    scores = call.input(1)
    batch, classes, count = scores.shape
    most = _scalar(call, 2) or as_term(call.builder, 0)
    slots = minimum(count, as_size(most)) if most.constant is not None else count
    kept = _kept_boxes(call, most, slots).reshape(batch * classes * slots)
    rows = arange(call.builder, batch * classes * slots) // maximum(slots, 1)
    return stack([rows // classes, rows % classes, kept], 1).take(flatnonzero(kept >= 0))


def _scalar(call: Call, index: int) -> Term | None:
    term = call.optional(index)
    return term.squeeze(*range(term.rank)) if term else None


def _kept_boxes(call: Call, most: Term, slots: Size) -> Term:
    """Return the kept boxes of each image and class by falling score, and -1 in the remaining slots."""
    scores, least_score = call.input(1), _scalar(call, 4)
    most_overlap = _scalar(call, 3) or scores.like(0)
    corners = [corner.expand(*scores.shape) for corner in _corners(call)]
    numbers, slot_numbers = arange(call.builder, scores.shape[2]), arange(call.builder, slots)
    finite = scores.op("Max", float(np.finfo(np.float32).min))  # so that a candidate beats every dropped box

    def step(number: Term, is_candidate: Term, kept: Term) -> tuple[Term, list[Term]]:
        best = argmax(where(is_candidate, finite, -math.inf), 2).unsqueeze(2)
        is_found = is_candidate.any(2).unsqueeze(2) & (number < most)
        overlaps = _overlaps([corner.op("GatherElements", best, axis=2) for corner in corners], corners)
        remains = is_candidate & is_found & ~(overlaps > most_overlap) & ~numbers.equals(best)
        return remains.any(0, 1, 2), [remains, where(is_found & slot_numbers.equals(number), best, kept)]

    candidates = scores > least_score if least_score else scores.equals(scores)
    return loop([candidates, as_term(call.builder, -1).expand(*scores.shape[:2], slots)], step, slots)[1]


def _corners(call: Call) -> list[Term]:
    """Return the low and then the high coordinates, each as images × 1 × boxes."""
    first, second, third, fourth = (call.input(0).take(at, 2).unsqueeze(1) for at in range(4))
    if call.attribute("center_point_box"):
        return [first - third / 2, second - fourth / 2, first + third / 2, second + fourth / 2]
    return [first.op("Min", third), second.op("Min", fourth), first.op("Max", third), second.op("Max", fourth)]


def _overlaps(one: Sequence[Term], others: Sequence[Term]) -> Term:
    """Return the intersection over the union."""
    height, width = (
        (one[at + 2].op("Min", others[at + 2]) - one[at].op("Max", others[at])).op("Max", 0) for at in (0, 1)
    )
    shared = height * width
    return shared / where(shared > 0, _area(one) + _area(others) - shared, 1)


def _area(corners: Sequence[Term]) -> Term:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])


FIX = lowering(
    "Write NonMaxSuppression as a Loop",
    is_op("NonMaxSuppression"),
    _lower,
    cost="It makes one pass over all scores for each box that a class keeps.",
)
