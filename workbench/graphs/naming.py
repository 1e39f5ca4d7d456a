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
        """Return ``stem`` if it is free, or else ``stem_N``, and reserve that name."""
        name = stem
        while name in self._taken:
            name = f"{stem}_{next(self._counters[stem])}"
        self._taken.add(name)
        return name


def name_nodes(model: ir.Model) -> dict[str, str]:
    """Make all node names unique. Returns the old name of each renamed duplicate, by its new name."""
    nodes = list(all_nodes(model))
    names = FreshNames(node.name for node in nodes)
    seen: set[str] = set()
    renamed = {}
    for node in nodes:
        if not node.name:
            node.name = names.like(node.op_type)
        elif node.name in seen:
            old = node.name
            node.name = names.like(old)
            renamed[node.name] = old
        seen.add(node.name)
    return renamed


def tell_tensors_apart(model: ir.Model) -> None:
    """Rename tensors in subgraphs and functions whose name is used elsewhere, or they could shadow the other one."""
    graphs = list(all_graphs(model))
    if len(graphs) == 1:
        return
    values = list(dict.fromkeys(value for graph in graphs for value in own_values(graph)))
    names = FreshNames(value.name for value in values)
    seen = set()
    for value in values:
        if value.name in seen:
            value.name = names.like(value.name or "")
        seen.add(value.name)


def name_by_origin(model: ir.Model) -> None:
    """Name nodes like ``layer1.0.conv1/Conv``, and their outputs like ``layer1.0.conv1/Conv_out``.

    The numbers in an exporter's names shift with any change to a model. These names stay the same between exports.
    """
    kept = {value for graph in all_graphs(model) for value in (*graph.inputs, *graph.initializers.values())}
    kept.update(model.graph.outputs)
    node_names = FreshNames(())
    value_names = FreshNames(value.name for value in kept)
    for node in all_nodes(model):
        module = module_of(node)
        node.name = node_names.like(f"{module}/{node.op_type}" if module else node.op_type)
        for value in node.outputs:
            if value.name and value not in kept:
                value.name = value_names.like(f"{node.name}_out")
