"""Turns a sequence to which a Loop appends in each iteration into a scan output of that Loop."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    concatenate,
    stack,
)
from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.builder.terms import Term
from workbench.edits.builder.wiring import delete, redirect
from workbench.edits.fixes.lowering import Call, term_of
from workbench.edits.fixes.sequences.contents import contents_of


def scan_appended(builder: NodeBuilder) -> None:
    """Rewrite a Loop that only appends to its sequences. A SplitToSequence after it takes the place of each."""
    old = builder.node
    body = old.attributes["body"].as_graph()
    count = len(body.inputs) - 2
    chains = {at: _appending_nodes(body.inputs[at + 2], body.outputs[at + 1]) for at in range(count)}
    chains = {at: nodes for at, nodes in chains.items() if nodes}
    if not chains:
        return
    appended = {at: _scan_outputs(builder, body, nodes) for at, nodes in chains.items()}
    body.outputs[1:] = [value for at, value in enumerate(body.outputs[1:]) if at not in chains]
    body.outputs.extend(value for values in appended.values() for value in values)
    for node in reversed([node for nodes in chains.values() for node in nodes]):
        delete(builder.draft, node)
    body.inputs[2:] = [value for at, value in enumerate(body.inputs[2:]) if at not in chains]

    inputs = [value for at, value in enumerate(old.inputs, -2) if at not in chains]
    del old.attributes["body"]
    new = builder.add(ir.node("Loop", inputs, {"body": body}, num_outputs=len(body.outputs) - 1))
    results = iter(new.outputs)
    for at, output in enumerate(old.outputs):
        if at not in chains:
            result = next(results)
            result.type, result.shape = output.type, output.shape
            redirect(builder.draft, output, result)
    for at, values in appended.items():
        scanned = [_as_scanned(builder, next(results), value) for value in values]
        redirect(builder.draft, old.outputs[at], _sequence_of(Call(builder), old.inputs[at + 2], scanned))
    name = old.name
    delete(builder.draft, old)
    new.name = name


def _appending_nodes(first: ir.Value, last: ir.Value) -> list[ir.Node]:
    """List the nodes from a body's input to its output, if they append and nothing else reads the sequence."""
    nodes = []
    while first is not last:
        if len(first.consumers()) != 1:
            return []
        (node,) = first.consumers()
        appends = node.op_type == "SequenceInsert" and not any(node.inputs[2:])
        if node.graph is not last.graph or not (appends or node.op_type == "Identity"):
            return []
        nodes.append(node)
        first = node.outputs[0]
    return nodes if not last.uses() and any(node.op_type == "SequenceInsert" for node in nodes) else []


def _scan_outputs(builder: NodeBuilder, body: ir.Graph, chain: Sequence[ir.Node]) -> list[ir.Value]:
    outputs = []
    for value in (node.inputs[1] for node in chain if node.op_type == "SequenceInsert"):
        assert value is not None
        item = term_of(builder, value)
        with builder.inside(body):
            outputs.append(builder.op("Identity", value))
        outputs[-1].type, outputs[-1].shape = ir.TensorType(item.dtype), ir.Shape(item.fixed_shape)
    return outputs


def _as_scanned(builder: NodeBuilder, result: ir.Value, item: ir.Value) -> Term:
    result.type, result.shape = item.type, ir.Shape([None, *(item.shape or ())])
    return term_of(builder, result)


def _sequence_of(call: Call, start: ir.Value | None, scanned: Sequence[Term]) -> ir.Value:
    """Make the sequence of the tensors that there were at the start, and of those that each iteration appended."""
    iterations, *shape = scanned[0].shape
    rows = scanned[0] if len(scanned) == 1 else stack(scanned, 1).reshape(iterations * len(scanned), *shape)
    earlier = contents_of(call, start)
    if earlier.length != 0:
        rows = concatenate([earlier.joined(0, new_axis=True), rows], 0)
    return call.builder.op("SplitToSequence", rows.value, keepdims=0)
