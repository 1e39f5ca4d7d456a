"""Fingerprints of the nodes and tensors that edits name, so that a replay notices if a name means something else.

A fingerprint leaves out all that a re-export may change: values, sizes, line numbers and exporters' counters.
"""

from __future__ import annotations

import re

import onnx_ir as ir

from workbench.graphs.draft import Target
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.operators import stored_tensor
from workbench.graphs.provenance import module_of, source_of

Fingerprint = dict[str, str]

_GENERATED_NAME = re.compile(r"^(onnx::\w+|val|_v|const(ant)?|folded|input|permute|t|transpose)?[._]?\d*(_\d+)*$|[/]")
_MAX_READERS = 8


def describe(graph: Graph, target: Target) -> Fingerprint | None:
    """Return the fingerprint of a node or a tensor, or None if the graph has none of that name."""
    kind, name = target
    if kind == "node":
        node = ir_of(graph).nodes.get(name)
        return None if node is None else _of_node(node)
    value = ir_of(graph).values.get(name)
    if value is None:
        return None
    if _is_weight(value):
        # Where names are generated, only the readers distinguish the key's weight from the query's.
        readers = sorted(_summary(node) for node in value.consumers()[:_MAX_READERS] if node.op_type != "Identity")
        return {"kind": "weight", "read by": "; ".join(readers) if _GENERATED_NAME.search(name) else ""}
    producer = value.producer()
    if producer is None:
        return {"kind": "input"}
    if value.is_graph_output():
        return {"kind": "output"}
    return {"kind": "result"} | _of_node(producer)


def difference(recorded: Fingerprint, found: Fingerprint) -> str | None:
    """Say how a target differs from the recorded one. A module or a line counts only where both sides have it."""
    for key in recorded:
        if key in found and recorded[key] != found[key]:
            return f"{key}: it was {recorded[key] or 'nothing'!r}, and is {found[key] or 'nothing'!r}"
    return None


def _of_node(node: ir.Node) -> Fingerprint:
    data = [value for value in node.inputs if value is not None and not _is_weight(value) and not _is_size(value)]
    uses = [use for value in node.outputs for use in value.uses() if use.node.op_type != "Shape"]
    fingerprint = {"operator": _label(node)}
    module = module_of(node)
    if module is not None:
        fingerprint["module"] = module
    source = source_of(node)
    if source and source.text:
        fingerprint["line"] = source.text
    producers = [value.producer() for value in data]
    fingerprint["reads"] = ", ".join(_label(producer) if producer else "an input" for producer in producers)
    fingerprint["feeds"] = ", ".join(sorted(f"{_label(reader)}[{index}]" for reader, index in uses)[:_MAX_READERS])
    return fingerprint


def _summary(node: ir.Node) -> str:
    fingerprint = _of_node(node)
    return f"{module_of(node) or _scope(node)} {fingerprint['operator']} into {fingerprint['feeds']}".strip()


def _scope(node: ir.Node) -> str:
    """Return the module in a name such as ``/attention/to_k/MatMul``."""
    return (node.name or "").rpartition("/")[0]


def _label(node: ir.Node) -> str:
    names = [value.name or "" for value in node.inputs if value is not None and _is_weight(value)]
    own = [name for name in names if not _GENERATED_NAME.search(name)]
    return node.op_type + (f"({', '.join(own)})" if own else "")


def _is_weight(value: ir.Value) -> bool:
    # The legacy exporter puts an Identity in the place of a weight that happens to equal another.
    node = value.producer()
    source = node.inputs[0] if node and node.op_type == "Identity" else value
    return source is not None and stored_tensor(source) is not None


def _is_size(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.INT64 and value.shape is not None and len(value.shape) < 2
