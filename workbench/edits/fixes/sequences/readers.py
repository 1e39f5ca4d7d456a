"""Replaces the nodes that take tensors out of a sequence. The sequence is then unused, and goes away."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, assume_declared_ranks, in_order, replace_node
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.builder.wiring import delete, redirect
from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.lowering import TERMS_OPSET, Call, lowered_outputs
from workbench.edits.fixes.sequences.contents import contents_of, items_of
from workbench.edits.fixes.sequences.loops import scan_appended
from workbench.edits.simplify.cleanup import clean, remove_dead
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes, nodes_in

_READERS = ("SequenceAt", "SequenceLength", "ConcatFromSequence")


def _suits(_: ir.Model, node: ir.Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return "Sequence" in node.op_type or any(value and isinstance(value.type, ir.SequenceType) for value in values)


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    model = draft.model
    fill_in_shapes(model)
    if any(node.op_type == "SequenceMap" for node in all_nodes(model)):
        in_order(draft, SymbolicShapeInference(model), _unroll_map)
        clean(draft, merge=False, bypass=False)  # PyTorch's exporter maps an If on each tensor's rank
    in_order(draft, SymbolicShapeInference(model), _replace)
    remove_dead(draft)
    left = next((node for node in all_nodes(model) if _suits(model, node)), None)
    if left is not None:
        message = "A sequence that is an output, or that an If or a Loop does more with than append to, has to stay."
        raise refusal(left, message, code="fix-not-applicable")


def _replace(builder: NodeBuilder) -> None:
    assume_declared_ranks(builder)
    if builder.node.op_type == "Loop":
        scan_appended(builder)
    elif builder.node.op_type in _READERS:
        replace_node(builder.draft, builder.node, lowered_outputs(_read, builder))


def _unroll_map(builder: NodeBuilder) -> None:
    assume_declared_ranks(builder)
    if builder.node.op_type != "SequenceMap":
        return
    call = Call(builder)
    body = call.attribute("body")
    columns = [
        [item.value for item in items_of(call, contents_of(call, value))]
        if _is_sequence(value)
        else itertools.repeat(value)
        for value in call.node.inputs
    ]
    rows = [_inlined(builder, body, arguments) for arguments in zip(*columns, strict=False)]
    for at, output in enumerate(call.node.outputs):
        redirect(builder.draft, output, builder.op("SequenceConstruct", *(row[at] for row in rows)))
    delete(builder.draft, call.node)


def _is_sequence(value: ir.Value | None) -> bool:
    maker = value.producer() if value else None
    makes_sequence = maker is not None and maker.op_type == "SequenceConstruct"
    return makes_sequence or (value is not None and isinstance(value.type, ir.SequenceType))


def _inlined(builder: NodeBuilder, body: ir.Graph, arguments: Sequence[ir.Value | None]) -> list[ir.Value]:
    """Add a copy of a body's nodes, and return its results."""
    copy = body.clone(allow_outer_scope_values=True)
    results = dict(zip(copy.inputs, arguments, strict=True))
    results |= {
        value: builder.constant(value.const_value.numpy()) for value in copy.initializers.values() if value.const_value
    }
    for parameter, argument in results.items():
        for node, place in parameter.uses():
            node.replace_input_with(place, argument)
    outputs = [results.get(value) or value for value in copy.outputs]
    copy.outputs.clear()
    for node in nodes_in(copy):
        node.name = builder.draft.node_names.like(f"{builder.node.name}/{node.op_type}")
        builder.draft.made_for[node.name] = builder.node.name or ""
        for value in node.outputs:
            value.name, value.shape = builder.draft.tensor_names.like(f"{node.name}_out"), None
    for node in list(copy):
        copy.remove(node)
        builder.add(node)
    return outputs


def _read(call: Call) -> Term:
    contents = contents_of(call, call.node.inputs[0])
    if call.op_type == "SequenceLength":
        return as_term(call.builder, contents.length)
    if contents.length == 0:
        raise call.refusal("its sequence is empty")
    if call.op_type == "SequenceAt":
        return contents.at(call.sizes(1)[0])
    return contents.joined(call.attribute("axis"), new_axis=bool(call.attribute("new_axis")))


FIX = Fix("Use plain tensors in place of sequences", _suits, _change, cost="It does the same work.", opset=TERMS_OPSET)
