"""Iterating over a whole model, including the subgraphs of If and Loop nodes, and local functions."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

_BODY_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Yield every node, each before those in its subgraphs."""
    for graph in top_graphs(model):
        yield from nodes_in(graph)


def nodes_in(graph: ir.Graph) -> Iterator[ir.Node]:
    """Yield a graph's nodes, and those in their subgraphs."""
    # onnx_ir's `graph.all_nodes()` has the same order, but takes over twice as long, and fails on a subgraph
    # attribute that refers to an attribute of the enclosing function.
    for node in graph:
        yield node
        for body in subgraphs_of(node):
            yield from nodes_in(body)


def top_graphs(model: ir.Model) -> list[ir.Graph]:
    """List the main graph and each function's body."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """Yield the main graph, every function's body and every subgraph."""
    for graph in top_graphs(model):
        yield graph
        yield from (body for node in nodes_in(graph) for body in subgraphs_of(node))


def named_bodies(model: ir.Model) -> Iterator[tuple[str, ir.Graph]]:
    """Yield every graph but the main one, with a name that says where it lies."""
    for (domain, name, overload), function in model.functions.items():
        yield f"{'.'.join(filter(None, (domain, name, overload)))}()", function.graph
    for node in all_nodes(model):
        for index, body in enumerate(subgraphs_of(node)):
            keys = (key for key, item in node.attributes.items() if item.value is body)
            yield f"{node.name}/{next(keys, index)}", body


def all_values(model: ir.Model) -> Iterator[ir.Value]:
    """Yield every named value."""
    for graph in all_graphs(model):
        yield from own_values(graph)


def sort_nodes(model: ir.Model) -> None:
    """Put each node after those that it reads, or raise ValueError for a cycle. Mutates the model."""
    for graph in top_graphs(model):
        if not _is_sorted(graph, {None}):
            graph.sort()


def _is_sorted(graph: ir.Graph, earlier: set[ir.Node | None]) -> bool:
    for node in graph:
        if any(value is not None and value.producer() not in earlier for value in node.inputs):
            return False
        if not all(_is_sorted(body, earlier) for body in subgraphs_of(node)):
            return False
        earlier.add(node)
    return True


def own_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Yield the named values that one graph defines. An input with a default comes twice."""
    yield from graph.inputs
    yield from graph.initializers.values()
    yield from (value for node in graph for value in node.outputs if value.name)


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    """List a node's own subgraphs, without those nested in them."""
    bodies: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if attribute.type in _BODY_TYPES and not attribute.is_ref():
            if attribute.type == ir.AttributeType.GRAPH:
                bodies.append(attribute.value)
            else:
                bodies.extend(attribute.value)
    return bodies


def values_read_by(node: ir.Node) -> Iterator[ir.Value]:
    """Yield a node's inputs, and all values that its subgraphs read."""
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
