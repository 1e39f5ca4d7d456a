"""Keeping empty tensors away from ONNX Runtime's Einsum, which divides by zero on some and so ends the process."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.traversal import all_nodes
from workbench.runners.ort.splicer import Splicer

_SELECTIONS = ("NonZero", "Compress", "NonMaxSuppression")


def without_empty_einsums(graph: Graph) -> Graph:
    """Return the graph, or one that means the same and pads what an Einsum reads, if a selection may leave nothing."""
    if not ir_of(graph).lookup(_is_at_risk):
        return graph
    model = ir_of(graph).editable_copy()
    splicer = Splicer(model, "unempty")
    for node in list(filter(_may_be_empty, all_nodes(model))):
        _pad(node, splicer)
    return Graph(model, graph.name)


def _is_at_risk(model: ir.Model) -> bool:
    return any(node.op_type in _SELECTIONS for node in all_nodes(model)) and any(map(_may_be_empty, all_nodes(model)))


def _may_be_empty(node: ir.Node) -> bool:
    if node.op_type != "Einsum" or node.domain or node.attributes["equation"].is_ref():
        return False
    equation = node.attributes.get_string("equation", "")
    is_static = all(value and value.shape is not None and value.shape.is_static() for value in node.inputs)
    return not is_static and "..." not in equation and bool(equation.partition("->")[2].strip())


def _pad(node: ir.Node, splicer: Splicer) -> None:
    """Give each empty axis one zero, and cut the result back to its true sizes."""

    def constant(values: list[int]) -> ir.Value:
        return splicer.before(node, "Constant", value=ir.tensor(np.array(values, np.int64)))

    terms, result = node.attributes.get_string("equation", "").replace(" ", "").split("->")
    shapes = []
    for position, (term, value) in enumerate(zip(terms.split(","), node.inputs, strict=True)):
        assert value is not None
        shapes.append(splicer.before(node, "Shape", value))
        missing = splicer.before(node, "Max", splicer.before(node, "Sub", constant([1]), shapes[-1]), constant([0]))
        pads = splicer.before(node, "Concat", constant([0] * len(term)), missing, axis=0)
        node.replace_input_with(position, splicer.before(node, "Pad", value, pads) if term else value)
    # A letter's size is its largest, since a size of 1 is broadcast, unless one of them is 0.
    sizes, letters = splicer.before(node, "Concat", *shapes, axis=0), terms.replace(",", "")
    ends = []
    for letter in result:
        own = [splicer.before(node, "Gather", sizes, constant([at])) for at, x in enumerate(letters) if x == letter]
        is_filled = splicer.before(node, "Min", *own, constant([1]))
        ends.append(splicer.before(node, "Mul", splicer.before(node, "Max", *own), is_filled))
    splicer.after(node, "Slice", constant([0] * len(result)), splicer.before(node, "Concat", *ends, axis=0))
