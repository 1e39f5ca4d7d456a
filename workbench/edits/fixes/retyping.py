"""Helpers for the fixes that change types inside a graph, but not those of its inputs and outputs."""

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


def retype_inputs(draft: Draft, old: ir.DataType, route: Sequence[ir.DataType]) -> None:
    """Cast each input of the type ``old`` to the types of ``route`` in turn, and make its readers read the result."""
    for value in draft.model.graph.inputs:
        if value.dtype != old or not isinstance(value.type, ir.TensorType):
            continue
        uses = [use for use in value.uses() if use.node.op_type not in ("Cast", "Shape", "Size")]
        if uses:
            cast = cast_after(draft, value, route, uses[0].node)
            for node, place in uses:
                node.replace_input_with(place, cast)
    draft.sort()


def restore_outputs(draft: Draft, inference: SymbolicShapeInference, via: Sequence[ir.DataType] = ()) -> None:
    """Cast each output back to its declared type, through the types ``via``, and infer all annotations again."""
    outputs = draft.model.graph.outputs
    for value in dict.fromkeys(outputs):
        actual = inference[value].dtype
        if value.dtype and actual and actual != value.dtype:
            name = value.name
            value.name = draft.tensor_names.like(f"{name}_{actual.name.lower()}")
            result = cast_after(draft, value, [*via, value.dtype], None)
            result.name = name
            outputs[:] = [result if item is value else item for item in outputs]
    draft.sort()
    SymbolicShapeInference.of(draft.model, trust_names=True).annotate()
    draft.shapes_are_fresh = True
