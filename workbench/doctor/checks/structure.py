"""What is wrong with a graph as it is written, told without running it."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.doctor.blockers import Blocker
from workbench.edits.fixes.float64 import computes_in_float64
from workbench.edits.fixes.mixed_floats import casts_needed
from workbench.edits.fixes.stale_shapes import stale_values
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.operators import is_custom
from workbench.graphs.provenance import finding_at
from workbench.graphs.traversal import all_nodes
from workbench.graphs.validation import examine

_STALE = "The declared type or shape of its result is not the real one, so a runtime may refuse it or misuse memory."
_MIXED = "Its inputs must have one type, and they mix float types."
_FLOAT64 = "It computes in float64, which TensorRT turns into float32 without a word."


def invalid_parts(graph: Graph) -> Iterator[Blocker]:
    """Yield stale annotations, mixed types, and whatever else ONNX's own checks object to."""
    model = ir_of(graph).model
    found = [
        Blocker.of(
            finding_at(value.producer(), "graph", _STALE, "Use the edit RepairShapes.", code="stale-shapes"),
            _fix_name="stale_shapes",
        )
        for value in stale_values(model)
    ]
    found += [
        Blocker.of(
            finding_at(node, "graph", _MIXED, "Make both sides one type in the model.", code="mixed-floats"),
            _fix_name="mixed_floats",
        )
        for node in all_nodes(model)
        if casts_needed(model, node)
    ]
    yield from found
    # One fault makes ONNX's inference object to much that follows it.
    for name, complaint in examine(ir_of(graph).editable_copy())[1].items() if not found else ():
        node = ir_of(graph).nodes.get(name or "")
        if node is not None and is_custom(model, node):
            continue  # TensorRT may have it as a plugin, and the runtimes tell
        if "differ" in complaint and "existing" in complaint:
            yield Blocker.of(
                finding_at(node, "graph", _STALE, "Use the edit RepairShapes.", code="stale-shapes"),
                _fix_name="stale_shapes",
            )
        else:
            advice = "Export the model again, or mend this node with an edit."
            yield Blocker.of(
                finding_at(
                    node, "graph", f"The graph is not valid ONNX: {complaint[:300]}", advice, code="invalid-graph"
                )
            )
        break


def float64_parts(graph: Graph) -> Iterator[Blocker]:
    """Yield the nodes that TensorRT would compute in another type than they say."""
    for node in (node for node in all_nodes(ir_of(graph).model) if computes_in_float64(ir_of(graph).model, node)):
        yield Blocker.of(
            finding_at(node, "build", _FLOAT64, "Use float32 on this line.", code="float64"), _fix_name="float64"
        )
