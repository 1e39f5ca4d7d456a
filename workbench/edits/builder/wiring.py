"""Adding, removing and reconnecting nodes without changing a graph's inputs and outputs."""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.draft import Draft, refusal
from workbench.graphs.io.lazy_weights import Weight, is_large
from workbench.graphs.provenance import inherit_origin
from workbench.graphs.traversal import all_nodes, nodes_in, subgraphs_of


def graph_of(part: ir.Node | ir.Value) -> ir.Graph:
    """Return the graph that a node or a value is in."""
    assert part.graph is not None
    return part.graph


def scopes_of(model: ir.Model, graph: ir.Graph) -> list[ir.Graph]:
    """List a graph and those around it, innermost first."""
    if graph is model.graph:
        return [graph]
    scopes = [graph]
    owners = {body: node for node in all_nodes(model) for body in subgraphs_of(node)}
    while scopes[-1] in owners:
        scopes.append(graph_of(owners[scopes[-1]]))
    return scopes


def visible_from(draft: Draft, graph: ir.Graph, name: str, node: ir.Node | None = None) -> ir.Value:
    """Return the tensor of that name, or raise EditError if a graph's nodes can't read it."""
    value = draft.tensor(name)
    if value.graph is not graph and value.graph not in scopes_of(draft.model, graph):
        message = f"{name} lies in another body (of an If or a Loop) or function, and can't be read from here."
        raise refusal(node, message, code="out-of-scope")
    return value


def add_node(draft: Draft, graph: ir.Graph, node: ir.Node, origin: ir.Node | None, *, before: bool = False) -> ir.Node:
    """Name a new node and its outputs, and insert it beside ``origin``, whose module and source line it takes."""
    stem = (origin.name or "").rpartition("/")[0] if origin else ""
    node.name = node.name or draft.node_names.like(f"{stem}/{node.op_type}".lstrip("/"))
    for value in node.outputs:
        value.name = value.name or draft.tensor_names.like(f"{node.name}_out")
    if origin:
        inherit_origin([node], origin)
        draft.made_for[node.name] = origin.name or ""
    if not origin or origin.graph is not graph:
        graph.append(node)
    elif before:
        graph.insert_before(origin, node)
    else:
        graph.insert_after(origin, node)
    return node


def add_weight(
    draft: Draft, graph: ir.Graph, name: str, tensor: ir.TensorProtocol, reader: ir.Node | None = None
) -> ir.Value:
    """Put a constant into a graph: as an initializer, or as a Constant node where ONNX allows none."""
    if is_large(tensor) and not isinstance(tensor, Weight):
        tensor = Weight(lambda held=tensor: held, tensor)  # type: ignore[misc]
    value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()))
    if holds_initializers(draft.model, graph):
        value.const_value = tensor
        graph.initializers.add(value)
    else:
        add_node(draft, graph, ir.node("Constant", [], {"value": tensor}, outputs=[value]), reader, before=True)
    return value


def holds_initializers(model: ir.Model, graph: ir.Graph) -> bool:
    """Return whether a graph may have initializers."""
    if graph is model.graph:
        return True
    return model.ir_version >= 4 and all(graph is not function.graph for function in model.functions.values())


def needs_identity(old: ir.Value, new: ir.Value) -> bool:
    """Return whether ``old`` is a graph output whose name ``new`` can't take, because others rely on its own."""
    producer = new.producer()
    return old.is_graph_output() and (producer is None or producer.graph is not old.graph or new.is_graph_output())


def redirect(draft: Draft, old: ir.Value, new: ir.Value) -> None:
    """Make everything that reads ``old`` read ``new``, before ``old``'s node goes. Graph outputs keep their names."""
    if needs_identity(old, new):
        new = add_node(draft, graph_of(old), ir.node("Identity", [new]), old.producer(), before=True).outputs[0]
    if old.is_graph_output():
        name = old.name
        old.name = draft.tensor_names.like("removed")
        new.name = name
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def delete(draft: Draft, node: ir.Node) -> None:
    """Remove a node and its subgraphs."""
    for part in [node, *(inner for body in subgraphs_of(node) for inner in nodes_in(body))]:
        draft.loose.extend(part.inputs)
        part.resize_inputs(0)
        graph_of(part).remove(part)


def move_out(draft: Draft, body: ir.Graph, owner: ir.Node) -> tuple[list[ir.Node], list[ir.Value]]:
    """Move a branch's nodes and weights in front of its If. Return the nodes, and a result for each of its outputs."""
    graph, results, nodes = graph_of(owner), list(body.outputs), list(body)
    body.outputs.clear()
    for weight in list(body.initializers.values()):
        assert weight.const_value is not None
        moved = add_weight(draft, graph, weight.name or "", weight.const_value, owner)
        weight.replace_all_uses_with(moved)
        results = [moved if value is weight else value for value in results]
    body.remove(nodes)
    # An Identity for each output stays the same tensor, whatever later replaces the nodes before it.
    for old, new in zip(owner.outputs, results, strict=True):
        identity = ir.node("Identity", [new], name=draft.node_names.like(f"{owner.name}/Identity"))
        identity.outputs[0].name = draft.tensor_names.like(f"{old.name}_taken")
        nodes.append(identity)
    inherit_origin(nodes, owner)
    graph.insert_before(owner, nodes)
    return nodes, [node.outputs[0] for node in nodes[-len(results) :]]


def is_used(value: ir.Value) -> bool:
    """Return whether a node reads a value, or its graph returns it."""
    return value.is_graph_output() or bool(value.uses())


def dependents(model: ir.Model, start: ir.Node) -> set[ir.Node]:
    """Return a node and all nodes that depend on its outputs."""
    owners = {body: node for node in all_nodes(model) for body in subgraphs_of(node)}
    found = {start}
    pending = [start]
    while pending:
        node = pending.pop()
        for other in (*node.successors(), owners.get(graph_of(node))):
            if other is not None and other not in found:
                found.add(other)
                pending.append(other)
    return found
