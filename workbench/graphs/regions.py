"""The nodes that lie between tensors of the main graph."""

from __future__ import annotations

from collections.abc import Container

import onnx_ir as ir

from workbench.graphs.traversal import values_read_by


def outer_reads(node: ir.Node) -> list[ir.Value]:
    """List the values that a node and its subgraphs read from the node's own graph."""
    return [value for value in dict.fromkeys(values_read_by(node)) if value.graph is node.graph]


def nodes_behind(value: ir.Value, known: Container[str | None]) -> list[ir.Node]:
    """List, in an order in which they can run, the nodes that compute a value from known tensors and weights."""
    order: list[ir.Node] = []
    seen: set[ir.Node] = set()
    pending = [(value.producer(), False)]
    while pending:
        node, expanded = pending.pop()
        if node is None:
            continue
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(read.producer(), False) for read in reversed(outer_reads(node)) if read.name not in known]
    return order
