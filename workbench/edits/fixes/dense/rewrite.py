"""Pads each selection to its largest length, and takes the padding through the graph until it is gone."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import onnx_ir as ir

from workbench import jobs
from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.builder.terms import Term, vector
from workbench.edits.builder.wiring import delete, move_out, redirect
from workbench.edits.fixes.dense.branches import chosen_branch
from workbench.edits.fixes.dense.indexing import INDEXING
from workbench.edits.fixes.dense.layouts import LAYOUTS
from workbench.edits.fixes.dense.lengths import as_tensor, computed_lengths, length_of_mask, lengths_of_shape, real_size
from workbench.edits.fixes.dense.padding import Counts, Length, PaddedCall, Padding
from workbench.edits.fixes.dense.reductions import REDUCTIONS
from workbench.edits.fixes.dense.suppression import rows_read, suppress
from workbench.edits.fixes.fix import Fix, is_op
from workbench.edits.fixes.lowering import TERMS_OPSET, Call
from workbench.edits.simplify.cleanup import clean
from workbench.graphs.draft import Draft
from workbench.graphs.processing.open_lengths import selects
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import subgraphs_of, values_read_by

_RULES = {**LAYOUTS, **REDUCTIONS, **INDEXING, "NonMaxSuppression": suppress}
_is_selection = is_op("NonZero", "Compress", "NonMaxSuppression")
# The inputs that set the shape of a node's result.
_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Range": 1, "Tile": 1, "Slice": 2, "TopK": 1}


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    """Rewrite all selections, since one that is padded may have to meet any other."""
    known = len(draft.findings)
    clean(draft, merge=False, bypass=False)  # the tracer computes even fixed sizes, and those must be known here
    del draft.findings[known:]  # they are about a simplification that nobody asked for
    draft.shapes_are_fresh = False
    padding = Padding(rows_read=rows_read(draft.model))
    _visit_all(draft, SymbolicShapeInference(draft.model), padding, list(draft.model.graph))


def _visit_all(draft: Draft, inference: SymbolicShapeInference, padding: Padding, nodes: Iterable[ir.Node]) -> None:
    for node in nodes:
        jobs.stop_if_cancelled()
        call = PaddedCall(Call(NodeBuilder(draft, inference, node)), padding)
        if node.op_type == "If" and (_reads_padding(call) or _may_return_selection(node)):
            _compute_both_branches(call)
            continue
        for body in subgraphs_of(node):
            _visit_all(draft, inference, padding, list(body))
        _visit(call)
        if node.graph is not None:
            inference.visit(node)


def _reads_padding(call: PaddedCall) -> bool:
    return not call.padding.counts.keys().isdisjoint(values_read_by(call.node))


def _may_return_selection(node: ir.Node) -> bool:
    return selects(node) and not all(value.shape is not None and value.shape.is_static() for value in node.outputs)


def _visit(call: PaddedCall) -> None:
    node, padding = call.node, call.padding
    if _reads_padding(call) and node.op_type in ("Shape", "Size"):
        _replace_by_lengths(call, lengths_of_shape(call))
    elif _reads_padding(call) or _is_selection(call.builder.model, node):
        _follow_padding(call)
    elif not padding.lengths.keys().isdisjoint(node.inputs):
        _follow_lengths(call)
    elif length := length_of_mask(call):
        padding.lengths[node.outputs[0]] = [length]


def _compute_both_branches(call: PaddedCall) -> None:
    draft, node = call.builder.draft, call.node
    sides = []
    for name in ("then_branch", "else_branch"):
        nodes, results = move_out(draft, node.attributes[name].as_graph(), node)
        _visit_all(draft, call.builder.inference, call.padding, nodes)
        sides.append(results)
    for old, *pair in zip(node.outputs, *sides, strict=True):
        result, counts = chosen_branch(call, pair)
        _note_counts(call, [result.value], counts)
        redirect(draft, old, result.value)
    delete(draft, node)


def _follow_lengths(call: PaddedCall) -> None:
    is_shaped = (
        call.op_type in _SHAPE_INPUTS and call.builder.input(_SHAPE_INPUTS[call.op_type]) in call.padding.lengths
    )
    if is_shaped:
        _follow_padding(call)
    elif lengths := computed_lengths(call):
        _replace_by_lengths(call, lengths)


def _replace_by_lengths(call: PaddedCall, lengths: list[Length]) -> None:
    call.builder.inference.visit(call.node)
    result = as_tensor(vector(call.builder, list(map(real_size, lengths))), call.node.outputs[0], call)
    if any(length.real for length in lengths):
        call.padding.lengths[result.value] = lengths
    _replace(call, result)


def _follow_padding(call: PaddedCall) -> None:
    node = call.node
    if node.domain or node.op_type not in _RULES or any(subgraphs_of(node)):
        raise call.refusal("it reads a selection whose length depends on the data, and it has no padded form")
    outcome = _RULES[node.op_type](call)
    result, counts = outcome if isinstance(outcome, tuple) else (None, outcome)
    if result is None:
        for value in node.outputs:
            if counts and value.shape is not None and not value.is_graph_output():
                value.shape = ir.Shape([None if axis in counts else size for axis, size in enumerate(value.shape)])
        call.builder.inference.visit(node)
    _note_counts(call, [result.value] if result else list(node.outputs), counts)
    if result:
        _replace(call, result)


def _note_counts(call: PaddedCall, results: list[ir.Value], counts: Counts) -> None:
    if counts and any(value.is_graph_output() for value in call.node.outputs):
        raise call.refusal("its result is an output, whose length depends on the data")
    if counts:
        call.padding.counts.update(dict.fromkeys(results, counts))


def _replace(call: PaddedCall, result: Term) -> None:
    redirect(call.builder.draft, call.node.outputs[0], result.value)
    delete(call.builder.draft, call.node)


FIX = Fix(
    "Compute all elements, and select afterwards",
    _is_selection,
    _change,
    cost=(
        "What was computed for the selected elements is now computed for all of them. "
        "Any NonMaxSuppression has no limit on its candidates, and makes one pass over them for each box that it keeps."
    ),
    opset=TERMS_OPSET,
)
