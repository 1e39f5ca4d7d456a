"""A Reshape whose constant target holds the batch size of the example gets the real one."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.edits.fixes.fix import Fix, NodeBuilder, in_order
from workbench.errors import EditError
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference


@dataclass(frozen=True)
class Baked:
    """A Reshape whose ``target`` has a number at ``place``, where the batch belongs; and that batch ``size``."""

    node: ir.Node
    target: list[int]
    place: int
    size: int


def batch_input(model: ir.Model) -> ir.Value | None:
    """Give the first input whose first axis is dynamic."""
    inputs = (value for value in model.graph.inputs if value.shape and not value.is_initializer())
    return next((value for value in inputs if not isinstance(value.shape[0], int)), None)  # type: ignore[index]


def first_baked(model: ir.Model) -> Baked | None:
    """Find the first such Reshape."""
    inference = SymbolicShapeInference.of(model, trust_names=True)
    return next(filter(None, (_baked(model, inference, node) for node in model.graph)), None)


def _baked(model: ir.Model, inference: SymbolicShapeInference, node: ir.Node) -> Baked | None:
    if node.op_type != "Reshape" or len(node.inputs) != 2 or (first := batch_input(model)) is None:
        return None
    shape, target = inference[node.inputs[0]].shape, inference[node.inputs[1]].numbers
    factors, batch = [str(size).split("*") for size in shape or ()], (inference[first].shape or [""])[0]
    axis = next((axis for axis, parts in enumerate(factors) if batch in parts), None)
    if shape is None or not target or axis is None or not all(isinstance(size, int) for size in shape[:axis]):
        return None
    before = math.prod(map(int, shape[:axis]))
    place = next((place for place in range(axis > 0, len(target)) if math.prod(target[:place]) == before), None)
    if place is None or target[place] < 1:
        return None
    others = [part for parts in factors for part in parts if part != batch]
    if min(target) > 0 and all(map(str.isdigit, others)):
        return Baked(node, target, place, max(1, math.prod(target) // math.prod(map(int, others))))
    return Baked(node, target, place, target[place])


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    model, inference = draft.model, SymbolicShapeInference(draft.model, trust_names=True)
    if (first := first_baked(model)) is None or (source := batch_input(model)) is None:
        raise EditError("No Reshape holds a batch size.", code="fix-not-applicable")

    def free(builder: NodeBuilder) -> None:
        baked = _baked(model, inference, builder.node)
        if baked and baked.target[baked.place] % first.size == 0:
            rows = builder.op("Gather", builder.op("Shape", source), np.array([0]))
            rows = (
                rows
                if (times := baked.target[baked.place] // first.size) == 1
                else builder.op("Mul", rows, np.array([times]))
            )
            ends = [np.array(part, np.int64) for part in (baked.target[: baked.place], baked.target[baked.place + 1 :])]
            parts = [part for part in (ends[0], rows, ends[1]) if isinstance(part, ir.Value) or part.size]
            draft.loose.append(builder.node.inputs[1])
            builder.node.replace_input_with(1, builder.op("Concat", *parts, axis=0))

    in_order(draft, inference, free)
    for value in (value for value in model.graph.outputs if value.shape and isinstance(value.shape[0], int)):
        value.shape = ir.Shape([None, *value.shape[1:]])  # type: ignore[index]
    SymbolicShapeInference.of(model, trust_names=True).annotate(refine_outputs=True)
    draft.shapes_are_fresh = True


FIX = Fix("Let Reshape follow the batch size", lambda *_: False, _change, restores=True)
