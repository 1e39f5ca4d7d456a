"""Non-maximum suppression in plain operators: a Loop that keeps the best box, and drops those that overlap it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench.edits.builder.formulas import FLOAT, arange, argmax, loop, where
from workbench.edits.builder.terms import Operand, Size, Term, as_term


def kept_boxes(
    corners: Sequence[Term],
    scores: Term,
    candidates: Term,
    max_overlap: Operand,
    slots: Size,
    *,
    most: Term | None = None,
    labels: Term | None = None,
) -> Term:
    """Return the numbers of the kept boxes by falling score, and -1 in the remaining slots.

    No table of pairs is made, so memory grows with the number of scores, and no candidate has to be left out.

    Args:
        corners: The two low and the two high coordinates, each as images × 1 × boxes.
        scores: As images × classes × boxes. Each class is handled by itself.
        candidates: A mask like the scores.
        max_overlap: The intersection over the union above which a box is dropped.
        slots: The length of the result's last axis.
        most: How many slots to fill at most, if that is known only when the graph runs.
        labels: If given, like the scores: a box drops only those with the same label.
    """
    builder = scores.builder
    corners = [corner.cast(FLOAT) for corner in corners]
    numbers, slot_numbers = arange(builder, scores.shape[2]), arange(builder, slots)

    def step(number: Term, is_candidate: Term, kept: Term) -> tuple[Term, list[Term]]:
        best = argmax(where(is_candidate, finite, -math.inf), 2).unsqueeze(2)
        is_found = is_candidate.any(2).unsqueeze(2)
        is_found = is_found & (number < most) if most else is_found
        chosen = [corner.op("GatherElements", best.transpose(0, 2, 1), axis=2).transpose(0, 2, 1) for corner in corners]
        is_covered = _overlaps(chosen, corners) > max_overlap
        if labels:
            is_covered = is_covered & labels.equals(labels.op("GatherElements", best, axis=2))
        remains = is_candidate & is_found & ~is_covered & ~numbers.equals(best)
        return remains.any(0, 1, 2), [remains, where(is_found & slot_numbers.equals(number), best, kept)]

    sizes = (*scores.shape[:2], slots)
    with builder.in_full_precision():  # areas overflow in half precision
        finite = scores.cast(FLOAT).op("Max", float(np.finfo(np.float32).min))  # a candidate beats every dropped box
        _, kept = loop([candidates, as_term(builder, -1).expand(*sizes)], step, slots)
    return kept.reshape(*sizes)  # ONNX infers no shape for what a Loop carries


def _overlaps(one: Sequence[Term], others: Sequence[Term]) -> Term:
    """Return the intersection over the union."""
    height, width = (
        (one[at + 2].op("Min", others[at + 2]) - one[at].op("Max", others[at])).op("Max", 0) for at in (0, 1)
    )
    shared = height * width
    return shared / where(shared > 0, _area(one) + _area(others) - shared, 1)


def _area(corners: Sequence[Term]) -> Term:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])
