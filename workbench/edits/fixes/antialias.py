"""Rewrites an antialiased Resize of fixed sizes as a product with a constant matrix along each axis."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.evaluator import evaluate
from workbench.edits.builder.node_builder import NeedsFixedSizesError, NodeBuilder, replacing
from workbench.edits.fixes.fix import MAX_MATRIX_ELEMENTS, Fix
from workbench.graphs.draft import refusal
from workbench.graphs.operators import opset_of
from workbench.inputs.tensors import Array


def _suits(_: ir.Model, node: ir.Node) -> bool:
    return node.op_type == "Resize" and bool(node.attributes.get_int("antialias", 0))


def _rewrite(builder: NodeBuilder) -> list[ir.Value]:
    node = builder.node
    image = builder.input(0)
    assert image is not None
    crops = node.attributes.get_string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    if crops or node.attributes.get_string("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise refusal(
            node, "A Resize that crops, or that keeps its aspect ratio, isn't rewritten.", code="fix-not-applicable"
        )
    rank = len(builder.shape(image))
    dtype = builder.dtype(image)
    targets = {axis: target for axis, target in enumerate(_targets(builder, rank)) if target is not None}
    sizes = {axis: builder.size(image, axis) for axis in targets}
    for axis, target in targets.items():
        matrix = _matrix(builder, sizes[axis], target).astype(dtype.numpy())
        product = builder.op("MatMul", builder.moved(image, rank, axis, -1), matrix)
        image = builder.moved(product, rank, -1, axis)
    return [image]


def _targets(builder: NodeBuilder, rank: int) -> list[float | int | None]:
    """Return for each axis its scale (a float) or its new size (an int), or None if it isn't resized."""
    axes = [axis % rank for axis in builder.node.attributes.get_ints("axes", range(rank))]
    targets: list[float | int | None] = [None] * rank
    if builder.input(3) is None:
        for axis, scale in zip(axes, np.atleast_1d(builder.values(2)), strict=True):  # type: ignore[arg-type]
            targets[axis] = None if scale == 1 else float(scale)
        return targets
    old = builder.inference[builder.input(0)].shape
    new = builder.inference[builder.input(3)].content
    if old is None or new is None:
        raise NeedsFixedSizesError.at(builder.node)
    for axis, size in zip(axes, new, strict=True):
        if size != old[axis] and not isinstance(size, int):
            raise NeedsFixedSizesError.at(builder.node)
        targets[axis] = None if size == old[axis] else int(size)
    return targets


def _matrix(builder: NodeBuilder, size: int, target: float | int) -> Array:
    """Resize the rows of an identity matrix with the node's own settings."""
    attributes = [item for name, item in builder.node.attributes.items() if name != "axes"]
    probe = ir.Node("", "Resize", [], attributes)
    if size * size > MAX_MATRIX_ELEMENTS:
        raise refusal(builder.node, f"An axis of {size:,} is too long for a matrix.", code="past-limit")
    identity = ir.tensor(np.eye(size, dtype=np.float32)[None, None])
    if isinstance(target, float):
        inputs = [identity, None, ir.tensor(np.array([1, 1, 1, target], np.float32))]
    else:
        inputs = [identity, None, None, ir.tensor(np.array([1, 1, size, target]))]
    results = evaluate(probe, inputs, opset_of(builder.model))
    if results is None:
        raise refusal(builder.node, "ONNX Runtime can't compute this Resize.", code="fix-not-applicable")
    return np.asarray(results[0].numpy()[0, 0])


FIX = Fix("Write antialiased Resize as matrix products", _suits, replacing(_rewrite))
