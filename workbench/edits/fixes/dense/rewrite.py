"""Pads each selection to its largest length, and takes the padding through the graph until it is gone."""

from __future__ import annotations

import functools
from collections.abc import Collection

import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, in_order
from workbench.edits.builder.terms import Term, vector
from workbench.edits.builder.wiring import delete, redirect
from workbench.edits.fixes.dense.indexing import INDEXING
from workbench.edits.fixes.dense.layouts import LAYOUTS
from workbench.edits.fixes.dense.lengths import as_tensor, computed_lengths, length_of_mask, lengths_of_shape, real_size
from workbench.edits.fixes.dense.padding import Length, PaddedCall, Padding
from workbench.edits.fixes.dense.reductions import REDUCTIONS
from workbench.edits.fixes.fix import Fix, is_op
from workbench.edits.fixes.lowering import TERMS_OPSET, Call
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import subgraphs_of, values_read_by

_RULES = {**LAYOUTS, **REDUCTIONS, **INDEXING}
_SELECTIONS = ("NonZero", "Compress")
# The inputs that set the shape of a node's result.
_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Range": 1, "Tile": 1, "Slice": 2, "TopK": 1}


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    """Rewrite all selections, since one that is padded may have to meet any other."""
    in_order(draft, SymbolicShapeInference(draft.model), functools.partial(_visit, Padding()))


def _visit(padding: Padding, builder: NodeBuilder) -> None:
    node = builder.node
    call = PaddedCall(Call(builder), padding)
    reads_padding = not padding.counts.keys().isdisjoint(values_read_by(node))
    if reads_padding and node.op_type in ("Shape", "Size"):
        _replace_by_lengths(call, lengths_of_shape(call))
    elif reads_padding or is_op(*_SELECTIONS)(builder.model, node):
        _follow_padding(call)
    elif not padding.lengths.keys().isdisjoint(node.inputs):
        _follow_lengths(call)
    elif length := length_of_mask(call):
        padding.lengths[node.outputs[0]] = [length]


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
    outputs = [result.value] if result else list(node.outputs)
    if counts:
        call.padding.counts.update(dict.fromkeys(outputs, counts))
    if counts and any(value.is_graph_output() for value in node.outputs):
        raise call.refusal("its result is an output, whose length depends on the data")
    if result:
        _replace(call, result)


def _replace(call: PaddedCall, result: Term) -> None:
    redirect(call.builder.draft, call.node.outputs[0], result.value)
    delete(call.builder.draft, call.node)


FIX = Fix(
    "Compute all elements, and select afterwards",
    is_op(*_SELECTIONS),
    _change,
    cost="What was computed for the selected elements is now computed for all of them.",
    opset=TERMS_OPSET,
)
