"""Rewrites a scatter that reduces, by comparing each index with each place of the output."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    BOOL,
    INT32,
    INT64,
    arange,
    extreme,
    product,
    where,
)
from workbench.edits.builder.terms import Term, vector
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering

_REDUCTIONS = {"add": ("Sum", "Add"), "mul": ("Prod", "Mul"), "max": ("Max", "Max"), "min": ("Min", "Min")}


def _reducing(*reductions: str) -> Callable[[ir.Model, ir.Node], bool]:
    is_scatter = is_op("ScatterElements", "ScatterND")
    return lambda model, node: is_scatter(model, node) and node.attributes.get_string("reduction") in reductions


def _lower(call: Call) -> Term:
    data, indices, updates = call.input(0), call.input(1).cast(INT64), call.input(2)
    if data.dtype == BOOL:
        data, updates = data.cast(INT32), updates.cast(INT32)
    spread = _by_rows if call.op_type == "ScatterND" else _by_elements
    return data.op(_REDUCTIONS[call.attribute("reduction")][1], spread(call, data, indices, updates))


def _by_elements(call: Call, data: Term, indices: Term, updates: Term) -> Term:
    axis = call.attribute("axis") % data.rank
    size = data.shape[axis]
    call.limit("its table of indices and places", size, *updates.shape)
    hits = (indices % size).moveaxis(axis, -1).unsqueeze(-1).equals(arange(call.builder, size))
    spread = _reduced(call, updates.moveaxis(axis, -1).unsqueeze(-2), hits).squeeze(-2).moveaxis(-1, axis)
    for other in range(data.rank):  # the indices may cover only a corner of the data
        if other != axis and not _is_same_size(call, other):
            spread = spread.pad(other, 0, data.shape[other] - indices.shape[other], _neutral(call, data))
    return spread


def _is_same_size(call: Call, axis: int) -> bool:
    data, indices = (call.builder.inference[call.input(at).value].shape for at in (0, 1))
    return data is not None and indices is not None and data[axis] == indices[axis]


def _by_rows(call: Call, data: Term, indices: Term, updates: Term) -> Term:
    depth = call.builder.size(indices.value, -1)
    sizes = data.shape
    rows, count, width = product(sizes[:depth]), product(indices.shape[:-1]), product(sizes[depth:])
    call.limit("its table of indices and places", rows, count, 1 if _is_product(call, updates) else width)
    places = indices.reshape(count, depth) % vector(call.builder, sizes[:depth])
    strides = vector(call.builder, [product(sizes[axis + 1 : depth]) for axis in range(depth)])
    hits = (places * strides).reduce("Sum", 1).unsqueeze(1).equals(arange(call.builder, rows))
    return _reduced(call, updates.reshape(count, width).transpose(1, 0), hits).transpose(1, 0).reshape(*sizes)


def _is_product(call: Call, updates: Term) -> bool:
    return call.attribute("reduction") == "add" and updates.dtype.is_floating_point()


def _reduced(call: Call, updates: Term, hits: Term) -> Term:
    """Reduce rows of updates to rows of places, as a matrix product with ``hits`` does for a sum."""
    if _is_product(call, updates):
        message = "An update that is infinite or NaN now turns other elements of the output into NaN too."
        call.builder.draft.remark(message, code="fix-side-effect")
        return updates @ hits.cast(updates.dtype)
    candidates = where(hits.unsqueeze(-3), updates.unsqueeze(-1), _neutral(call, updates))
    return candidates.reduce(_REDUCTIONS[call.attribute("reduction")][0], -2)


def _neutral(call: Call, like: Term) -> float:
    reduction = call.attribute("reduction")
    return {"add": 0, "mul": 1}.get(reduction, extreme(like.dtype, lowest=reduction == "max"))


_COST = "Its time and memory grow with the number of updates times the number of places."
SUM = lowering("Write a scatter that adds as a matrix product", _reducing("add"), _lower, cost=_COST)
REDUCE = lowering(
    "Write a scatter that reduces as a masked reduction", _reducing("mul", "max", "min"), _lower, cost=_COST
)
