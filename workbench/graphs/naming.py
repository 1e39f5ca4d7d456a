"""Unique names, on which edits, findings and the link to Netron rely."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from workbench.graphs.provenance import module_of
from workbench.graphs.traversal import all_graphs, all_nodes, own_values


class FreshNames:
    """Hands out names that are not taken yet."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def reserve(self, name: str) -> None:
        """Note a name that was chosen elsewhere."""
        self._taken.add(name)

    def like(self, stem: str) -> str:
        """Give ``stem`` if it is free, or else ``stem_N``."""
        name = stem
        while name in self._taken:
            name = f"{stem}_{next(self._counters[stem])}"
        self._taken.add(name)
        return name


def name_nodes(model: ir.Model) -> dict[str, str]:
    """Give every node a name of its own. Returns the new name and the old one of each duplicate."""
    nodes = list(all_nodes(model))
    names = FreshNames(node.name for node in nodes)
    seen: set[str] = set()
    renamed = {}
    for node in nodes:
        if not node.name:
            node.name = names.like(node.op_type)
        elif node.name in seen:
            old, node.name = node.name, names.like(node.name)
            renamed[node.name] = old
        seen.add(node.name)
    return renamed


def tell_tensors_apart(model: ir.Model) -> None:
    """Rename the tensors of bodies and functions that have a namesake, which they would hide from a rewired node."""
    graphs = list(all_graphs(model))
    if len(graphs) == 1:
        return
    values = list(dict.fromkeys(value for graph in graphs for value in own_values(graph)))
    names, seen = FreshNames(value.name for value in values), set()
    for value in values:
        if value.name in seen:
            value.name = names.like(value.name or "")
        seen.add(value.name)


def name_by_origin(model: ir.Model) -> None:
    """Name nodes like ``layer1.0.conv1/Conv``, and their results like ``layer1.0.conv1/Conv_out``.

    An exporter's counters shift with any change to a model; these names hold from one export to the next.
    """
    kept = {value for graph in all_graphs(model) for value in (*graph.inputs, *graph.initializers.values())}
    kept.update(model.graph.outputs)
    node_names, value_names = FreshNames(()), FreshNames(value.name for value in kept)
    for node in all_nodes(model):
        module = module_of(node)
        node.name = node_names.like(f"{module}/{node.op_type}" if module else node.op_type)
        for value in node.outputs:
            if value.name and value not in kept:
                value.name = value_names.like(f"{node.name}_out")
