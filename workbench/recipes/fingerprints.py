"""What an edit's target looks like, so that a replay notices when its name has passed to something else.

A description leaves out all that a re-export may change: values, sizes, line numbers and exporters' counters.
"""

from __future__ import annotations

import re

import onnx_ir as ir

from workbench.graphs.draft import Target
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.operators import stored_tensor
from workbench.graphs.provenance import module_of, source_of

Fingerprint = dict[str, str]

_COUNTED = re.compile(r"^(onnx::\w+|val|_v|const(ant)?|folded|input|permute|t|transpose)?[._]?\d*(_\d+)*$|[/]")
_MOST_READERS = 8


def describe(graph: Graph, target: Target) -> Fingerprint | None:
    """Describe a node or a tensor, or give None if the graph has none of that name."""
    kind, name = target
    if kind == "node":
        return _of_node(node) if (node := ir_of(graph).nodes.get(name)) else None
    if (value := ir_of(graph).values.get(name)) is None:
        return None
    if _is_weight(value):
        # The readers tell the key's weight from the query's, where both have a counter for a name.
        readers = sorted(_summary(node) for node in value.consumers()[:_MOST_READERS] if node.op_type != "Identity")
        return {"kind": "weight", "read by": "; ".join(readers) if _COUNTED.search(name) else ""}
    if (producer := value.producer()) is None or value.is_graph_output():
        return {"kind": "input" if producer is None else "output"}
    return {"kind": "result"} | _of_node(producer)


def difference(recorded: Fingerprint, found: Fingerprint) -> str | None:
    """Say how a target differs from the recorded one. A module or a line counts only where both sides have it."""
    for key in (key for key in recorded if key in found and recorded[key] != found[key]):
        return f"{key}: it was {recorded[key] or 'nothing'!r}, and is {found[key] or 'nothing'!r}"
    return None


def _of_node(node: ir.Node) -> Fingerprint:
    data = [value for value in node.inputs if value is not None and not _is_weight(value) and not _is_size(value)]
    uses = [use for value in node.outputs for use in value.uses() if use.node.op_type != "Shape"]
    fingerprint = {"operator": _label(node)}
    if (module := module_of(node)) is not None:
        fingerprint["module"] = module
    if (source := source_of(node)) and source.text:
        fingerprint["line"] = source.text
    fingerprint["reads"] = ", ".join(
        _label(producer) if (producer := value.producer()) else "an input" for value in data
    )
    fingerprint["feeds"] = ", ".join(sorted(f"{_label(reader)}[{index}]" for reader, index in uses)[:_MOST_READERS])
    return fingerprint


def _summary(node: ir.Node) -> str:
    fingerprint = _of_node(node)
    return f"{module_of(node) or _scope(node)} {fingerprint['operator']} into {fingerprint['feeds']}".strip()


def _scope(node: ir.Node) -> str:
    """Give the module in a name such as ``/attention/to_k/MatMul``."""
    return (node.name or "").rpartition("/")[0]


def _label(node: ir.Node) -> str:
    names = [value.name or "" for value in node.inputs if value is not None and _is_weight(value)]
    own = [name for name in names if not _COUNTED.search(name)]
    return node.op_type + (f"({', '.join(own)})" if own else "")


def _is_weight(value: ir.Value) -> bool:
    # The legacy exporter puts an Identity in the place of a weight that happens to equal another.
    node = value.producer()
    source = node.inputs[0] if node and node.op_type == "Identity" else value
    return source is not None and stored_tensor(source) is not None


def _is_size(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.INT64 and value.shape is not None and len(value.shape) < 2
