"""What some typed text may mean in a graph."""

from __future__ import annotations

from workbench.display import count
from workbench.exploring.graph_map import GraphMap, Selection
from workbench.graphs.graph import Graph
from workbench.graphs.queries import KINDS
from workbench.outlines.block import kind_of

Match = tuple[str, Selection]


def matches(graph_map: GraphMap, text: str) -> list[Match]:
    """List the blocks, nodes and tensors that fit, each with a label. One whose whole name was typed comes first."""
    lower = text.lower()
    blocks = [
        (f"block {block.name} ({count(len(block.nodes), 'node')})", ("block", block.name))
        for block in graph_map.blocks.values()
        if block.children and block is not graph_map.root and kind_of(block) != "helpers"
        if lower in (block.name.lower(), block.label.lower(), block.type.lower()) or block.name.lower().endswith(lower)
    ]
    graph = graph_map.graph
    nodes = _onnx_nodes(graph, text) if graph else _traced_nodes(graph_map, text)
    tensors = [
        (f"tensor {tensor}", ("tensor", name))
        for name, tensor in graph_map.flow.tensors.items()
        if lower in name.lower() and (graph or name == text or name not in graph_map.flow.producers)
    ]
    found: list[Match] = [*blocks, *nodes, *tensors]
    exact = {("node", text), ("block", text), ("tensor", text)}
    return sorted(found, key=lambda match: (match[1] != ("node", text), match[1] not in exact))


def _onnx_nodes(graph: Graph, text: str) -> list[Match]:
    exact = graph.find(text)
    nodes = exact or graph.find(f"*{text}*")
    found: list[Match] = [(f"{node.name} ({node.op_type})", ("node", node.name)) for node in nodes]
    if len(exact) > 1 and ("*" in text or text.partition(":")[0] in KINDS):
        found.insert(0, (f"All {len(exact):,} nodes of {text}", ("query", text)))
    return found


def _traced_nodes(graph_map: GraphMap, text: str) -> list[Match]:
    from workbench.tracing.operations import named  # torch is slow to import, and an ONNX file needs none

    operations, lower = graph_map.operations, text.lower()
    by_op = set(map(id, named(operations.values(), text)))
    return [
        (f"{name} ({item.module or item.source or item.op})", ("node", name))
        for name, item in operations.items()
        if id(item) in by_op or lower in name.lower() or lower in item.module.lower() or lower == str(item.source)
    ]
