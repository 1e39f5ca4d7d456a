"""Finding the nodes and values that an edit names."""

from __future__ import annotations

import onnx_ir as ir

from workbench.errors import EditError, suggest
from workbench.findings import Finding
from workbench.graphs.provenance import module_of, source_of
from workbench.graphs.walking import all_nodes, own_values, subgraphs_of


def find_node(model: ir.Model, name: str) -> ir.Node:
    """Give the node of that name."""
    for node in all_nodes(model):
        if node.name == name:
            return node
    raise EditError(f"No node is named {name!r}. {suggest(name, (node.name or '' for node in all_nodes(model)))}")


def visible_values(model: ir.Model, node: ir.Node) -> dict[str, ir.Value]:
    """Give the values in a node's scope: those of its own graph, and of the graphs around that."""
    parents = {body: owner.graph for owner in all_nodes(model) for body in subgraphs_of(owner)}
    values: dict[str, ir.Value] = {}
    graph = node.graph
    while graph is not None:
        values = {value.name or "": value for value in own_values(graph)} | values
        graph = parents.get(graph)
    return values


def refusal(node: ir.Node, message: str, fix: str | None = None) -> EditError:
    """Make the error for an edit that can't be made at a node."""
    return EditError(Finding("edit", message, node=node.name, module=module_of(node), source=source_of(node), fix=fix))


def check_input_index(node: ir.Node, index: int) -> None:
    """Refuse a position at which the node has no input."""
    if not 0 <= index < len(node.inputs):
        have = f"its inputs are numbered 0 to {len(node.inputs) - 1}" if node.inputs else "it has no inputs"
        raise refusal(node, f"{node.name} has no input {index}; {have}.")
