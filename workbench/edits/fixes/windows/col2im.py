"""Rewrites Col2Im, which is PyTorch's fold: each pixel gathers and sums what the windows over it hold."""

from __future__ import annotations

from workbench.edits.builder.formulas import (
    arange,
    product,
    where,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.edits.fixes.windows.geometry import Sliding, slidings


def _lower(call: Call) -> Term:
    columns, sizes, kernels = call.input(0), call.sizes(1), call.sizes(2)
    axes = slidings(call, sizes, kernels)
    rank = len(axes)
    batch, channels = columns.shape[0], columns.shape[1] // product(kernels)
    blocks = columns.reshape(batch * channels, *kernels, *(axis.count for axis in axes))
    paired = blocks.transpose(0, *(at + side for at in range(1, rank + 1) for side in (0, rank)))
    image = paired.reshape(batch * channels, *(axis.kernel * axis.count for axis in axes))
    for at, axis in enumerate(axes, 1):
        places, is_covered = _sources(call, axis)
        is_covered = is_covered.unsqueeze(*range(2, rank - at + 2))
        image = where(is_covered, image.take(places, at), 0).reduce("Sum", at + 1)
    return image.reshape(batch, channels, *sizes)


def _sources(call: Call, axis: Sliding) -> tuple[Term, Term]:
    """For each pixel and each window that may cover it, return its place among kernel × windows, and if it has one."""
    pixels = (arange(call.builder, axis.size) + axis.before).unsqueeze(1)
    windows = pixels // axis.stride - arange(call.builder, (axis.span - 1) // axis.stride + 1)
    offsets = pixels - windows * axis.stride
    is_covered = (windows >= 0) & (windows < axis.count) & (offsets < axis.span) & (offsets % axis.dilation).equals(0)
    return where(is_covered, offsets // axis.dilation * axis.count + windows, 0), is_covered


FIX = lowering("Write Col2Im as a gather and a sum", is_op("Col2Im"), _lower, cost="It does about the same work.")
