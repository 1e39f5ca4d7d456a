"""Rewrites the pooling that TensorRT lacks or gets wrong: indices, dilations, ceil_mode, huge kernels and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.edits.builder.formulas import (
    FLOAT,
    along,
    arange,
    argmax,
    maximum,
    product,
    where,
)
from workbench.edits.builder.terms import Term, vector
from workbench.edits.builder.wiring import is_used
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.edits.fixes.windows.geometry import Sliding, slidings

_LARGEST_KERNEL = 100_000


def _lower(call: Call) -> list[Term]:
    image = call.input(0)
    axes = slidings(call, image.shape[2:], call.attribute("kernel_shape"))
    if call.op_type == "AveragePool":
        return [_averages(call, image, axes)]
    if call.op_type == "LpPool":
        power = call.attribute("p")
        return [_sums(call, abs(image.cast(FLOAT)).op("Pow", power), axes).op("Pow", 1 / power)]
    if any(map(is_used, call.node.outputs[1:])):
        return _maxima_with_indices(call, image, axes)
    if _is_dense(axes):
        return [_plain_pool("MaxPool", image, axes, pad_mode="edge")]
    for at, axis in enumerate(axes, 2):
        image = image.take(_positions_inside(call, axis), at).reduce("Max", at + 1)
    return [image]


def _is_dense(axes: Sequence[Sliding]) -> bool:
    """Return whether TensorRT's own pooling takes these windows."""
    is_small = product(axis.kernel for axis in axes) < _LARGEST_KERNEL
    return len(axes) <= 3 and bool(is_small) and all(axis.dilation == 1 for axis in axes)


def _plain_pool(op_type: str, image: Term, axes: Sequence[Sliding], pad_mode: str) -> Term:
    """Pad to the end of the last window, so that the pooling itself needs no padding and no ceil_mode."""
    ends = [maximum((axis.count - 1) * axis.stride + axis.span - axis.size - axis.before, 0) for axis in axes]
    pads = vector(image.builder, [0, 0, *(axis.before for axis in axes), 0, 0, *ends])
    kernels, strides = [axis.kernel for axis in axes], [axis.stride for axis in axes]
    return image.op("Pad", pads, mode=pad_mode).op(op_type, kernel_shape=kernels, strides=strides)


def _sums(call: Call, image: Term, axes: Sequence[Sliding]) -> Term:
    if _is_dense(axes):
        return _plain_pool("AveragePool", image, axes, "constant") * math.prod(call.attribute("kernel_shape"))
    rank = image.rank
    for at, axis in enumerate(axes, 2):
        positions = axis.positions(call)
        is_inside = ((positions >= 0) & (positions < axis.size)).unsqueeze(*range(2, rank - at + 1))
        image = where(is_inside, image.take(positions.clip(0, axis.size - 1), at), 0).reduce("Sum", at + 1)
    return image


def _averages(call: Call, image: Term, axes: Sequence[Sliding]) -> Term:
    result = _sums(call, image.cast(FLOAT), axes)
    for at, axis in enumerate(axes, 2):
        low, high = (-axis.before, axis.size + axis.after) if call.attribute("count_include_pad") else (0, axis.size)
        positions = axis.positions(call)
        counts = ((positions >= low) & (positions < high)).cast(FLOAT).reduce("Sum", 1)
        result = result / along(counts, at, image.rank)
    return result


def _positions_inside(call: Call, axis: Sliding) -> Term:
    """Put each window's first real position in the place of its padding, which changes no maximum."""
    positions = axis.positions(call)
    is_inside = (positions >= 0) & (positions < axis.size)
    first = where(is_inside, positions, axis.size - 1).reduce("Min", 1, keepdims=True)
    return where(is_inside, positions, first)


def _maxima_with_indices(call: Call, image: Term, axes: Sequence[Sliding]) -> list[Term]:
    """Pool along one axis after another. Beginning with the last finds the first of equal maxima."""
    indices = _flat_indices(call, image)
    for at, axis in reversed(list(enumerate(axes, 2))):
        positions = _positions_inside(call, axis)
        windows = image.take(positions, at)
        best = argmax(windows, at + 1).unsqueeze(at + 1)
        image = windows.reduce("Max", at + 1)
        indices = indices.take(positions, at).op("GatherElements", best, axis=at + 1).squeeze(at + 1)
    return [image, indices]


def _flat_indices(call: Call, image: Term) -> Term:
    order = [0, 1, *reversed(range(2, image.rank))] if call.attribute("storage_order") else range(image.rank)
    numbers = arange(call.builder, product(image.shape))
    return numbers.reshape(*(image.shape[axis] for axis in order)).transpose(*order)


FIX = lowering(
    "Write pooling with explicit windows",
    is_op("MaxPool", "AveragePool", "LpPool"),
    _lower,
    cost="Indices and dilations take memory for the input times the kernel's width.",
)
