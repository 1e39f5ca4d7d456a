"""Walks over a whole model, If and Loop bodies and local functions included."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Yield every node."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """Yield the main graph, every function's body and every subgraph."""
    yield from model.graphs()
    for function in model.functions.values():
        yield function.graph
        yield from function.subgraphs()


def own_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Yield the named values that one graph defines. An input with a default comes twice."""
    yield from graph.inputs
    yield from graph.initializers.values()
    yield from (value for node in graph for value in node.outputs if value.name)


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    """Yield the bodies that a node holds itself."""
    for attribute in node.attributes.values():
        if attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def values_read_by(node: ir.Node) -> Iterator[ir.Value]:
    """Yield a node's inputs, and all that its bodies read."""
    yield from (value for value in node.inputs if value is not None)
    for body in subgraphs_of(node):
        yield from body.outputs
        for inner in body:
            yield from values_read_by(inner)


def proto_parts(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """Yield every graph and function of a serialized model."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        part = pending.pop()
        yield part
        for node in part.node:
            for attribute in node.attribute:
                pending.extend([attribute.g] if attribute.HasField("g") else attribute.graphs)


def proto_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield every initializer and tensor attribute of a serialized model."""
    for part in proto_parts(model):
        if isinstance(part, onnx.GraphProto):
            yield from part.initializer
        for node in part.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
