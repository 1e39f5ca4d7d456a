"""Makes a Reshape use the real batch size, where its constant target shape holds the example's."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, in_order
from workbench.edits.fixes.fix import Fix
from workbench.errors import EditError
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference


@dataclass(frozen=True)
class Baked:
    """A Reshape with a batch size baked into its target shape.

    Attributes:
        node: The Reshape.
        target: Its target shape.
        place: The position in the target that should follow the batch size.
        size: The batch size that was baked in.
    """

    node: ir.Node
    target: list[int]
    place: int
    size: int


def batch_input(model: ir.Model) -> ir.Value | None:
    """Return the first input whose first axis is dynamic."""
    inputs = (value for value in model.graph.inputs if value.shape and not value.is_initializer())
    return next((value for value in inputs if not isinstance(value.shape[0], int)), None)  # type: ignore[index]


def first_baked(model: ir.Model) -> Baked | None:
    """Find the first Reshape of the main graph that has a batch size baked in."""
    inference = SymbolicShapeInference.of(model, trust_names=True)
    return next(filter(None, (_baked(model, inference, node) for node in model.graph)), None)


def _baked(model: ir.Model, inference: SymbolicShapeInference, node: ir.Node) -> Baked | None:
    if node.op_type != "Reshape" or len(node.inputs) != 2:
        return None
    source = batch_input(model)
    shape = inference[node.inputs[0]].shape
    target = inference[node.inputs[1]].numbers
    if source is None or shape is None or not target:
        return None
    batch = (inference[source].shape or [""])[0]
    factors = [str(size).split("*") for size in shape]
    axis = next((axis for axis, parts in enumerate(factors) if batch in parts), None)
    if axis is None or not all(isinstance(size, int) for size in shape[:axis]):
        return None
    before = math.prod(map(int, shape[:axis]))
    places = range(1 if axis > 0 else 0, len(target))
    place = next((place for place in places if math.prod(target[:place]) == before), None)
    if place is None or target[place] < 1:
        return None
    others = [part for parts in factors for part in parts if part != batch]
    if min(target) > 0 and all(map(str.isdigit, others)):
        return Baked(node, target, place, max(1, math.prod(target) // math.prod(map(int, others))))
    return Baked(node, target, place, target[place])


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    model = draft.model
    inference = SymbolicShapeInference(model, trust_names=True)
    first = first_baked(model)
    source = batch_input(model)
    if first is None or source is None:
        raise EditError("No Reshape has a fixed batch size in its target shape.", code="fix-not-applicable")

    def free(builder: NodeBuilder) -> None:
        baked = _baked(model, inference, builder.node)
        if baked and baked.target[baked.place] % first.size == 0:
            _compute_target(builder, baked, source, baked.target[baked.place] // first.size)

    in_order(draft, inference, free)
    for value in model.graph.outputs:
        if value.shape and isinstance(value.shape[0], int):
            value.shape = ir.Shape([None, *value.shape[1:]])
    SymbolicShapeInference.of(model, trust_names=True).annotate(refine_outputs=True)
    draft.shapes_are_fresh = True


def _compute_target(builder: NodeBuilder, baked: Baked, source: ir.Value, multiple: int) -> None:
    """Replace the baked size in a Reshape's target by a multiple of ``source``'s batch size."""
    rows = builder.op("Gather", builder.op("Shape", source), np.array([0]))
    if multiple != 1:
        rows = builder.op("Mul", rows, np.array([multiple]))
    before = np.array(baked.target[: baked.place], np.int64)
    after = np.array(baked.target[baked.place + 1 :], np.int64)
    parts = [part for part in (before, rows, after) if isinstance(part, ir.Value) or part.size]
    builder.draft.loose.append(builder.node.inputs[1])
    builder.node.replace_input_with(1, builder.op("Concat", *parts, axis=0))


FIX = Fix("Let Reshape follow the batch size", lambda *_: False, _change, restores=True, whole_graph=True)
