"""Rewrites DeformConv as GridSample at the shifted places, and then a pointwise convolution."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.edits.builder.formulas import (
    FLOAT,
    arange,
    product,
    stack,
)
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.edits.fixes.windows.geometry import Sliding, slidings
from workbench.graphs.operators import opset_of

_FIRST_OPSET_WITH_VOLUMES = 20


def _lower(call: Call) -> Term:
    image, weight, offsets = call.input(0), call.input(1), call.input(2)
    rank = image.rank - 2
    if rank != 2 and (rank != 3 or opset_of(call.builder.model) < _FIRST_OPSET_WITH_VOLUMES):
        raise call.refusal(f"GridSample can't take its {rank} spatial axes")
    batch, channels, *sizes = image.shape
    counts, taps = offsets.shape[2:], product(weight.shape[2:])
    groups = call.attribute("offset_group")

    shifts = offsets.cast(FLOAT).reshape(batch * groups, taps, rank, *counts)
    places = _regular_places(call, slidings(call, sizes, weight.shape[2:]))
    coordinates = [
        (2 * (places[at] + shifts.take(at, 2)) + 1) / as_term(call.builder, sizes[at], FLOAT) - 1 for at in range(rank)
    ]
    grid = stack(coordinates[::-1], -1).reshape(batch * groups, taps * counts[0], *counts[1:], rank)
    samples = image.cast(FLOAT).reshape(batch * groups, channels // groups, *sizes).op("GridSample", grid)
    samples = samples.cast(image.dtype)
    mask = call.optional(4)
    if mask:
        samples = samples * mask.reshape(batch * groups, 1, taps * counts[0], *counts[1:])

    columns = samples.reshape(batch, channels * taps, *counts)
    pointwise = weight.reshape(weight.shape[0], weight.shape[1] * taps, *[1] * rank)
    return columns.op("Conv", pointwise, call.optional(3), group=call.attribute("group"))


def _regular_places(call: Call, axes: Sequence[Sliding]) -> list[Term]:
    """Return for each axis where an ordinary convolution reads: one row for each tap, along that axis of the output."""
    taps = arange(call.builder, product(axis.kernel for axis in axes))
    places = []
    for at, axis in enumerate(axes):
        tap = taps // product(later.kernel for later in axes[at + 1 :]) % axis.kernel
        positions = axis.positions(call).take(tap, 1).transpose(1, 0).cast(FLOAT)
        places.append(positions.unsqueeze(*(other + 1 for other in range(len(axes)) if other != at)))
    return places


FIX = lowering(
    "Write DeformConv as GridSample and Conv",
    is_op("DeformConv"),
    _lower,
    cost="It keeps one sampled copy of the input for each element of the kernel.",
)
