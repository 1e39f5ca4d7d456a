"""The problems of a graph that can be found without running it."""

from __future__ import annotations

import onnx_ir as ir

from workbench.doctor.blockers import Blocker
from workbench.edits.fixes.float64 import computes_in_float64
from workbench.edits.fixes.mixed_floats import casts_needed
from workbench.edits.fixes.stale_shapes import stale_values
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.operators import is_custom
from workbench.graphs.provenance import finding_at
from workbench.graphs.traversal import all_nodes
from workbench.graphs.validation import examine

_STALE = "The declared type or shape of its output is not the real one, so a runtime may refuse it or misuse memory."
_MIXED = "Its inputs must have one type, and they mix float types."
_FLOAT64 = "It computes in float64, which TensorRT turns into float32 without a warning."


def invalid_parts(graph: Graph) -> list[Blocker]:
    """Find stale shapes and mixed float types, or else the first thing that ONNX's own checks object to."""
    model = ir_of(graph).model
    found = [_stale_shape(value.producer()) for value in stale_values(model)]
    found += [
        Blocker.of(finding_at(node, "graph", _MIXED, "Make both sides one type in the model.", code="mixed-floats"))
        for node in all_nodes(model)
        if casts_needed(model, node)
    ]
    return found or _first_complaint(graph)


def float64_parts(graph: Graph) -> list[Blocker]:
    """Find the nodes that compute in float64."""
    model = ir_of(graph).model
    return [
        Blocker.of(finding_at(node, "build", _FLOAT64, "Compute this in float32.", code="float64"))
        for node in all_nodes(model)
        if computes_in_float64(model, node)
    ]


def _first_complaint(graph: Graph) -> list[Blocker]:
    """Ask ONNX's checks. Only the first complaint counts, since one fault causes many after it."""
    _, complaints = examine(ir_of(graph).editable_copy())
    for name, complaint in complaints.items():
        node = ir_of(graph).nodes.get(name or "")
        if node is not None and is_custom(ir_of(graph).model, node):
            continue  # TensorRT may have it as a plugin, which the run and the build will show
        if "differ" in complaint and "existing" in complaint:  # ONNX's words for a stale shape
            return [_stale_shape(node)]
        message = f"The graph is not valid ONNX: {complaint[:300]}"
        advice = "Export the model again, or correct this node with an edit."
        return [Blocker.of(finding_at(node, "graph", message, advice, code="invalid-graph"))]
    return []


def _stale_shape(node: ir.Node | None) -> Blocker:
    return Blocker.of(finding_at(node, "graph", _STALE, "Use the edit RepairShapes.", code="stale-shapes"))
