"""Choosing nodes by name, glob, op type, module or source line."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterator

import onnx_ir as ir

from workbench.graphs.provenance import module_of, source_of
from workbench.graphs.traversal import all_nodes


def _modules(node: ir.Node) -> Iterator[str]:
    module = module_of(node) or ""
    while module:
        yield module
        module = module.rpartition(".")[0]


_LABELS: dict[str, Callable[[ir.Node], Iterator[str]]] = {
    "name": lambda node: iter([node.name or ""]),
    "op": lambda node: iter([node.op_type]),
    "module": _modules,
    "source": lambda node: map(str, filter(None, [source_of(node)])),
}
KINDS = tuple(_LABELS)


def select(model: ir.Model, query: str, kinds: tuple[str, ...] = KINDS) -> list[ir.Node]:
    """Give the nodes with a label of those kinds that fits. A query such as ``op:Relu`` names the kind itself."""
    query = query.strip().lower()
    kind, colon, rest = query.partition(":")
    if colon and kind in _LABELS:
        query, kinds = rest.strip(), (kind,)
    return [
        node
        for node in all_nodes(model)
        if any(
            label == query or fnmatch.fnmatchcase(label, query)
            for kind in kinds
            for label in map(str.lower, _LABELS[kind](node))
        )
    ]
