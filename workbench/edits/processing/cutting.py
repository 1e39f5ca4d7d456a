"""The edit that ends a graph before its post-processing."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from workbench.edits.edit import Edit, edit
from workbench.edits.extract import Extract
from workbench.edits.opsets import InlineFunctions
from workbench.errors import EditError, listing
from workbench.graphs.dependence import data_values
from workbench.graphs.draft import Draft
from workbench.graphs.nodes import describe_value
from workbench.graphs.processing.cuts import note_cut
from workbench.graphs.processing.open_lengths import OpenLengths
from workbench.graphs.traversal import values_read_by

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN")


@edit
class CutPostprocessing(Edit):
    """Remove the selections that follow the last layer with weights, such as non-maximum suppression.

    The new outputs are the fewest tensors that those are computed from.
    """

    def __str__(self) -> str:
        return "Cut the graph before its post-processing"

    def _change(self, draft: Draft) -> None:
        draft.apply(InlineFunctions())
        draft.sort()
        graph, data = draft.model.graph, data_values(draft.model)
        network = _network(graph, data)
        selections = [node for node in OpenLengths(draft.model).selections if node not in network]
        if not selections:
            message = "Nothing is selected after the last layer with weights, so there is no post-processing to cut."
            raise EditError(message, code="edit-not-applicable")
        tail = _with_readers(graph, selections)
        kept = [value for value in graph.outputs if value.producer() not in tail]
        ends = [value for value in _narrowest_place(graph, tail, network, data) if value not in kept]
        if any(value.is_graph_input() for value in ends):
            raise EditError("This graph is all post-processing, so nothing would be left.", code="edit-not-applicable")
        removed = listing(value.name or "" for value in graph.outputs if value not in kept)
        draft.apply(Extract(outputs=tuple(value.name or "" for value in (*kept, *ends))))
        old_names = {draft.tensor_names.like("head"): value.name or "" for value in ends}
        for value, name in zip(ends, old_names, strict=True):
            value.name = name
        note_cut(draft.model, old_names)
        given = listing(str(describe_value(value)) for value in draft.model.graph.outputs[len(kept) :])
        message = f"The graph now ends at {given}. Computing {removed} from there is left to your own code."
        draft.remark(message, code="postprocessing-cut")


def _network(graph: ir.Graph, data: Collection[ir.Value]) -> set[ir.Node]:
    """Return the layers with weights, and all nodes that they need."""
    needed: set[ir.Node] = set()
    read: set[ir.Value] = set()
    for node in reversed(graph):
        is_layer = node.op_type in _LAYERS and {value in data for value in node.inputs[:2]} == {True, False}
        if is_layer or not read.isdisjoint(node.outputs):
            needed.add(node)
            read.update(values_read_by(node))
    return needed


def _with_readers(graph: ir.Graph, first: Collection[ir.Node]) -> set[ir.Node]:
    nodes = set(first)
    for node in graph:
        if any(value.producer() in nodes for value in values_read_by(node)):
            nodes.add(node)
    return nodes


def _narrowest_place(
    graph: ir.Graph, tail: Collection[ir.Node], network: Collection[ir.Node], data: set[ir.Value]
) -> list[ir.Value]:
    """Move the cut back node by node, and return the tensors that cross it where they first are fewest."""
    crossing = {value for node in tail for value in _contents_read_by(node, data) if value.producer() not in tail}
    best = set(crossing)
    for node in reversed(graph):
        if node not in network and not crossing.isdisjoint(node.outputs):
            crossing = crossing.difference(node.outputs) | _contents_read_by(node, data)
            if len(crossing) < len(best) and not any(value.is_graph_input() for value in crossing):
                best = set(crossing)
    return [value for value in (*graph.inputs, *(out for node in graph for out in node.outputs)) if value in best]


def _contents_read_by(node: ir.Node, data: set[ir.Value]) -> set[ir.Value]:
    return set() if node.op_type in ("Shape", "Size") else data.intersection(values_read_by(node))
