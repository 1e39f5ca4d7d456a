"""Making padded selections, reading with them, and writing them back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.formulas import BOOL, INT64, arange, concatenate, maximum, product, stack, where
from workbench.edits.builder.terms import Term, apply
from workbench.edits.fixes.dense.padding import Compaction, Counts, PaddedCall
from workbench.graphs.operators import constant_of

_KEEP_THE_ELEMENTS = ("Unsqueeze", "Squeeze", "Reshape", "Identity", "Cast", "Transpose", "Flatten")


def _nonzero(call: PaddedCall) -> tuple[Term, Counts]:
    mask = call.filled(0, 0).cast(BOOL)
    if not mask.rank:
        raise call.refusal("its input has no axis")
    compaction = Compaction.of(mask.reshape(-1))
    coordinates = [compaction.sources // product(mask.shape[axis + 1 :]) for axis in range(mask.rank)]
    result = stack([coordinates[0], *map(operator.mod, coordinates[1:], mask.shape[1:])], 0)
    call.padding.places[result.value] = compaction, mask
    return result, {1: compaction.total.value}


def _compress(call: PaddedCall) -> tuple[Term, Counts]:
    compaction = Compaction.of(call.filled(1, 0))
    if call.attribute("axis") is None and call.counts().keys() - {0}:
        raise call.mixes()
    if call.attribute("axis") is None:
        data, axis, counts = call.input(0).reshape(-1), 0, {}
    else:
        data, axis, counts = call.input(0), call.axis(), call.counts()
    last = maximum(data.shape[axis] - 1, 0)  # the condition may be longer than the axis, if it is false there
    return data.take(compaction.sources.op("Min", last), axis), counts | {axis: compaction.total.value}


def _concat(call: PaddedCall) -> Counts | tuple[Term, Counts]:
    axis, indices = call.axis(), range(len(call.node.inputs))
    counts = {at: count for index in indices for at, count in call.counts(index).items()}
    if axis not in counts or len(indices) == 1:
        return counts
    compaction = Compaction.of(concatenate([call.is_real(index, axis).reshape(-1) for index in indices], 0))
    joined = concatenate([call.input(index) for index in indices], axis)
    return joined.take(compaction.sources, axis), counts | {axis: compaction.total.value}


def _gather(call: PaddedCall) -> Counts:
    axis, indices = call.axis(), call.filled(1, 0)
    if axis in call.counts():  # a negative index counts from the last real element
        indices = where(indices < 0, indices + call.count(0, axis).cast(indices.dtype), indices)
    own, theirs = call.counts(0), call.counts(1)
    call.set_input(1, indices)
    if call.op_type == "GatherElements":
        return theirs
    kept = {at if at < axis else at + indices.rank - 1: count for at, count in own.items() if at != axis}
    return kept | {axis + at: count for at, count in theirs.items()}


def _gather_nd(call: PaddedCall) -> Counts:
    indices, batch = call.filled(1, 0), call.attribute("batch_dims")
    depth = call.builder.size(call.input(1).value, -1)
    own, theirs = call.counts(0), call.counts(1)
    if not own.keys().isdisjoint(range(batch, batch + depth)):
        sizes = stack([call.count(0, batch + axis) for axis in range(depth)], 0)
        indices = where(indices < 0, indices + sizes, indices)
    call.set_input(1, indices)
    first_kept = batch + depth
    return theirs | {at - first_kept + indices.rank - 1: count for at, count in own.items() if at >= first_kept}


def _scatter(call: PaddedCall) -> Counts | tuple[Term, Counts]:
    """Send the padding to one more row, which is then cut off."""
    data, indices, updates = (call.input(index) for index in range(3))
    is_nd = call.op_type == "ScatterND"
    axis = 0 if is_nd else call.axis()
    if not call.counts(1):
        return call.counts(0)
    total = _sum_by_rows(call) if is_nd and call.attribute("reduction") == "add" else None
    if total is not None:
        return data + total, call.counts(0)
    is_real = functools.reduce(operator.and_, (call.is_real(1, at) for at in call.counts(1)))
    size, real_size, nowhere = data.shape[axis], call.count(0, axis), indices.like(0) + data.shape[axis]
    if is_nd:
        depth = call.builder.size(indices.value, -1)
        real_size = stack([call.count(0, at) for at in range(depth)], 0)
        nowhere = concatenate([nowhere.reshape(1), indices.like(np.zeros(depth - 1))][:depth], 0)
    places = indices.cast(INT64)
    places = where(is_real, where(places < 0, places + real_size, places), nowhere.cast(INT64))
    longer = concatenate([data, data.slice(axis, 0, 1)], axis)
    attributes = {name: attribute.value for name, attribute in call.node.attributes.items()}
    (result,) = apply(call.builder, call.op_type, [longer, places, updates], attributes)
    return result.slice(axis, 0, size), call.counts(0)


def _sum_by_rows(call: PaddedCall) -> Term | None:
    """Add up updates whose rows are one coordinate of a mask, as an expert's are. That needs no scatter."""
    found = _coordinate_in(call)
    if found is None or call.input(1).rank != 2 or call.input(1).fixed_shape[1] != 1 or 0 not in call.counts(2):
        return None
    compaction, mask, axis = found
    updates, rows = call.filled(2, 0, [0]), call.input(0).shape[0]
    targets, shape = Term(call.builder, compaction.targets.value), Term(call.builder, mask.value).shape
    spread = updates.take(targets).reshape(*shape, *updates.shape[1:])
    total = spread.reduce("Sum", *(other for other in range(len(shape)) if other != axis))
    facts = call.builder.inference
    if (facts[mask.value].shape or ())[axis : axis + 1] == (facts[call.input(0).value].shape or (None,))[:1]:
        return total
    return total.pad(0, 0, 1).take(arange(call.builder, rows).op("Min", shape[axis]))


def _coordinate_in(call: PaddedCall) -> tuple[Compaction, Term, int] | None:
    """Follow a scatter's indices back to a NonZero, and return also which of its coordinates they are."""
    value: ir.Value | None = call.input(1).value
    axis = 0
    while value is not None and value not in call.padding.places:
        node = value.producer()
        if node is None or not node.inputs or call.padding.counts.get(node.inputs[0], {}).keys() == set():  # type: ignore[arg-type]
            return None
        if node.op_type == "Split":
            axis += node.outputs.index(value)
        elif node.op_type in ("Slice", "Gather"):
            start = constant_of(call.builder.model, node.inputs[1])
            keeps_count = [*call.padding.counts[value].values()] == [*call.padding.counts[node.inputs[0]].values()]  # type: ignore[index]
            if start is None or start.size != 1 or start.numpy().item() < 0 or not keeps_count:
                return None
            axis += start.numpy().item()
        elif node.op_type not in _KEEP_THE_ELEMENTS:
            return None
        value = node.inputs[0]
    if value is None:
        return None
    compaction, mask = call.padding.places[value]
    is_same_selection = call.counts(1).get(0) is compaction.total.value
    return (compaction, mask, axis) if is_same_selection else None


def _one_hot(call: PaddedCall) -> Counts:
    axis = call.attribute("axis") % (call.input(0).rank + 1)
    return {at + (at >= axis): count for at, count in call.counts().items()}


def _roi_align(call: PaddedCall) -> Counts:
    if call.counts(0):
        raise call.mixes()
    counts = call.counts(1)
    for index in (1, 2):
        call.set_input(index, call.filled(index, 0))
    return counts


INDEXING: dict[str, Callable[[PaddedCall], Counts | tuple[Term, Counts]]] = {
    **dict.fromkeys(("Gather", "GatherElements"), _gather),
    **dict.fromkeys(("ScatterND", "ScatterElements"), _scatter),
    "Compress": _compress,
    "Concat": _concat,
    "GatherND": _gather_nd,
    "NonZero": _nonzero,
    "OneHot": _one_hot,
    "RoiAlign": _roi_align,
}
