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


def _source_lines(node: ir.Node) -> Iterator[str]:
    source = source_of(node)
    if source:
        yield str(source)


_LABELS: dict[str, Callable[[ir.Node], Iterator[str]]] = {
    "name": lambda node: iter([node.name or ""]),
    "op": lambda node: iter([node.op_type]),
    "module": _modules,
    "source": _source_lines,
}
KINDS = tuple(_LABELS)


def select(model: ir.Model, query: str, kinds: tuple[str, ...] = KINDS) -> list[ir.Node]:
    """Return the nodes that match a query in one of the ``kinds``. A query such as ``op:Relu`` names its own kind."""
    query = query.strip().lower()
    kind, colon, rest = query.partition(":")
    if colon and kind in _LABELS:
        query = rest.strip()
        kinds = (kind,)
    return [
        node
        for node in all_nodes(model)
        if any(
            label == query or fnmatch.fnmatchcase(label, query)
            for kind in kinds
            for label in map(str.lower, _LABELS[kind](node))
        )
    ]
