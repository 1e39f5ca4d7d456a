"""What the fixes that change inner types share."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from workbench.edits.builder.wiring import add_node
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference


def cast_after(draft: Draft, value: ir.Value, route: Sequence[ir.DataType], origin: ir.Node | None) -> ir.Value:
    """Cast a value of the main graph to some types in turn. The caller sorts the model."""
    for dtype in route:
        node = add_node(draft, draft.model.graph, ir.node("Cast", [value], {"to": int(dtype)}), origin)
        node.outputs[0].type, node.outputs[0].shape = ir.TensorType(dtype), value.shape
        value = node.outputs[0]
    return value


def retype_inputs(draft: Draft, old: ir.DataType, route: Sequence[ir.DataType]) -> set[ir.Node]:
    """Let the readers of each input of one type read it in another, and return the nodes that still read the old."""
    readers: set[ir.Node] = set()
    for value in (
        value for value in draft.model.graph.inputs if value.dtype == old and isinstance(value.type, ir.TensorType)
    ):
        if uses := [use for use in value.uses() if use.node.op_type not in ("Cast", "Shape", "Size")]:
            twin = cast_after(draft, value, route, uses[0].node)
            for node, place in uses:
                node.replace_input_with(place, twin)
        readers.update(value.consumers())
    draft.sort()
    return readers


def restore_outputs(draft: Draft, inference: SymbolicShapeInference, by_way_of: Sequence[ir.DataType] = ()) -> None:
    """Cast each output back to its declared type, and annotate the model afresh."""
    outputs = draft.model.graph.outputs
    for value in dict.fromkeys(outputs):
        if value.dtype and (actual := inference[value].dtype) and actual != value.dtype:
            name, value.name = value.name, draft.tensor_names.like(f"{value.name}_{actual.name.lower()}")
            result = cast_after(draft, value, [*by_way_of, value.dtype], None)
            result.name = name
            outputs[:] = [result if item is value else item for item in outputs]
    draft.sort()
    SymbolicShapeInference.of(draft.model, trust_names=True).annotate()
    draft.shapes_are_fresh = True
