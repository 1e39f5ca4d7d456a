"""Where a sliding window lies along each spatial axis."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.edits.builder.formulas import (
    arange,
    maximum,
    minimum,
)
from workbench.edits.builder.terms import Size, Term
from workbench.edits.fixes.lowering import Call


@dataclass(frozen=True)
class Sliding:
    """A window along one axis of ``size`` elements, which is padded ``before`` and ``after``."""

    size: Size
    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    ceil_mode: bool = False

    @functools.cached_property
    def span(self) -> Size:
        """The length from the window's first element to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @functools.cached_property
    def count(self) -> Size:
        """The number of windows. ``ceil_mode`` adds none that would start in the padding."""
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        return minimum(room + self.stride - 1, self.size + self.before - 1) // self.stride + 1

    def positions(self, call: Call) -> Term:
        """Return a row of positions for each window. Those in the padding lie outside the axis."""
        starts = arange(call.builder, self.count) * self.stride - self.before
        taps = minimum(self.kernel, self.size + self.before + self.after)  # a huge kernel stands for a global one
        return starts.unsqueeze(1) + arange(call.builder, taps) * self.dilation


def slidings(call: Call, sizes: Sequence[Size], kernels: Sequence[Size]) -> list[Sliding]:
    """Read a node's strides, dilations and padding."""
    rank = len(sizes)
    strides, dilations = call.attribute("strides", [1] * rank), call.attribute("dilations", [1] * rank)
    pads, auto_pad = call.attribute("pads", [0] * 2 * rank), call.attribute("auto_pad", "NOTSET")
    ceil_mode = bool(call.attribute("ceil_mode"))
    found = [
        Sliding(sizes[at], kernels[at], strides[at], dilations[at], pads[at], pads[at + rank], ceil_mode)
        for at in range(rank)
    ]
    if auto_pad.startswith("SAME"):
        return [_padded_to_same(axis, more_after=auto_pad == "SAME_UPPER") for axis in found]
    return found


def _padded_to_same(axis: Sliding, *, more_after: bool) -> Sliding:
    last_start = (axis.size - 1) // axis.stride * axis.stride
    total = maximum(last_start + axis.span - axis.size, 0)
    before = total // 2 if more_after else total - total // 2
    return dataclasses.replace(axis, before=before, after=total - before, ceil_mode=False)
