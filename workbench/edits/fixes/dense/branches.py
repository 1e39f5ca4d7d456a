"""An If around a selection, such as a guard against an empty one. Both branches are computed, and one is chosen."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from workbench.edits.builder.formulas import maximum, where
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.fixes.dense.padding import Counts, PaddedCall
from workbench.edits.fixes.lowering import term_of


def chosen_branch(call: PaddedCall, sides: Sequence[ir.Value]) -> tuple[Term, Counts]:
    """Choose between the results that the two branches have for one output. They may differ in their lengths."""
    condition = call.input(0).squeeze(*range(call.input(0).rank))
    first, second = terms = [term_of(call.builder, value) for value in sides]
    if first.rank != second.rank:
        raise call.refusal("its branches give tensors with different numbers of axes")
    counts: Counts = {}
    for axis in range(first.rank):
        known = [call.padding.counts.get(value, {}).get(axis) for value in sides]
        sizes = [term.shape[axis] for term in terms]
        if known == [None, None] and _is_same_size(call, sides, axis):
            continue
        real = [Term(call.builder, count) if count else size for count, size in zip(known, sizes, strict=True)]
        counts[axis] = where(condition, *(as_term(call.builder, size) for size in real)).value
        if 0 not in (*first.fixed_shape, *second.fixed_shape):
            terms = [term.pad(axis, 0, maximum(*sizes) - term.shape[axis]) for term in terms]
    filled = [term for term in terms if 0 not in term.fixed_shape]
    return (where(condition, *terms) if len(filled) == 2 else (filled or terms)[0].op("Identity")), counts


def _is_same_size(call: PaddedCall, sides: Sequence[ir.Value], axis: int) -> bool:
    first, second = ((call.builder.inference[value].shape or ())[axis : axis + 1] for value in sides)
    return first == second
