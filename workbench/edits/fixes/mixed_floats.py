"""Casts inputs that must share a float type, and don't, to the widest type, as PyTorch does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection

import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, in_order
from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.retyping import restore_outputs
from workbench.graphs.draft import Draft
from workbench.graphs.operators import opset_of, schema_of
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

TypeOf = Callable[[ir.Value], ir.DataType | None]


def casts_needed(model: ir.Model, node: ir.Node, type_of: TypeOf = lambda value: value.dtype) -> dict[int, ir.DataType]:
    """Return, by position, the type to cast an input to if it is narrower than another that must share its type."""
    schema = schema_of(node.op_type, node.domain, opset_of(model, node.domain))
    if schema is None or not schema.inputs:
        return {}
    groups: dict[str, dict[int, ir.DataType]] = defaultdict(dict)
    for place, value in enumerate(node.inputs):
        formal = schema.inputs[min(place, len(schema.inputs) - 1)]
        if value is None or not formal.is_homogeneous:
            continue
        dtype = type_of(value)
        if dtype and dtype.is_floating_point():
            groups[formal.type_str][place] = dtype
    casts: dict[int, ir.DataType] = {}
    for types in groups.values():
        if len(set(types.values())) > 1:
            widest = ir.DataType.DOUBLE if ir.DataType.DOUBLE in types.values() else ir.DataType.FLOAT
            casts |= {place: widest for place, dtype in types.items() if dtype != widest}
    return casts


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    """Add casts wherever they are needed, since each cast may mix the types of a later node."""
    inference = SymbolicShapeInference(draft.model)

    def promote(builder: NodeBuilder) -> None:
        for place, dtype in casts_needed(draft.model, builder.node, lambda value: inference[value].dtype).items():
            builder.node.replace_input_with(place, builder.op("Cast", builder.node.inputs[place], to=int(dtype)))  # type: ignore[arg-type]

    in_order(draft, inference, promote)
    restore_outputs(draft, inference)


FIX = Fix("Cast mixed float types to one", lambda model, node: bool(casts_needed(model, node)), _change, restores=True)
