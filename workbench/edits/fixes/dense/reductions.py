"""Nodes that work across a padded axis. The padding is first given a value that has no effect on them."""

from __future__ import annotations

import math
from collections.abc import Callable

from workbench.edits.builder.formulas import extreme, minimum, product
from workbench.edits.builder.terms import Term, as_term, vector
from workbench.edits.fixes.dense.layouts import without_axes
from workbench.edits.fixes.dense.lengths import real_size
from workbench.edits.fixes.dense.padding import Counts, PaddedCall

_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
_OTHERS = ("ReduceProd", "ReduceMax", "ReduceMin", "ReduceLogSumExp", "ArgMax", "ArgMin")


def _reduce(call: PaddedCall) -> Counts | tuple[Term, Counts]:
    term, op = call.input(0), call.op_type
    named = [call.axis()] if op.startswith("Arg") else call.axes(1)
    if not named and call.attribute("noop_with_empty_axes"):
        return call.counts()
    axes = [axis % term.rank for axis in named or range(term.rank)]
    keepdims = bool(call.attribute("keepdims"))
    counts = {axis: count for axis, count in call.counts().items() if axis not in axes}
    counts = counts if keepdims else without_axes(counts, axes)
    if op in _SUMS or op == "ReduceProd":
        filled = call.filled(0, int(op == "ReduceProd"), axes)
    else:
        filled = call.filled(0, extreme(term.dtype, lowest=not op.endswith("Min")), axes)
    if op == "ReduceMean":
        count = as_term(call.builder, product(call.count(0, axis) for axis in axes), term.dtype)
        divisor = count if term.dtype.is_floating_point() else count.op("Max", 1)
        return filled.reduce("Sum", *axes, keepdims=keepdims) / divisor, counts
    call.set_input(0, filled)
    return counts


def _softmax(call: PaddedCall) -> Counts:
    call.set_input(0, call.filled(0, -math.inf, [call.axis()]))
    return call.counts()


def _cumsum(call: PaddedCall) -> Counts:
    call.set_input(0, call.filled(0, 0))
    return call.counts()


def _top_k(call: PaddedCall) -> Counts:
    """Padding is put last. It comes after real elements of the same value too, since ties go to the lower index."""
    axis, (length,) = call.axis(), call.lengths(1)
    call.set_input(0, call.filled(0, extreme(call.input(0).dtype, lowest=bool(call.attribute("largest"))), [axis]))
    call.set_input(1, vector(call.builder, [length.padded]))
    if length.real is None:
        return {at: count for at, count in call.counts().items() if at != axis}
    return call.counts() | {axis: as_term(call.builder, minimum(call.count(0, axis), real_size(length))).value}


REDUCTIONS: dict[str, Callable[[PaddedCall], Counts | tuple[Term, Counts]]] = {
    **dict.fromkeys((*_SUMS, *_OTHERS), _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    "CumSum": _cumsum,
    "TopK": _top_k,
}
