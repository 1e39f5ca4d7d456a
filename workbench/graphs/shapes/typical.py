"""Typical sizes for dynamic axes, for when the user has given none."""

from __future__ import annotations

import re
from collections.abc import Sequence

from workbench.inputs.axis_limits import AxisLimits, Form
from workbench.inputs.tensors import Arrays, Dimension, TensorInfo
from workbench.number_formats import UINT8

_BATCH = 2
_TOKENS = 16
_IMAGE_SIDE = 64
_SIGNAL = 4096
_CHANNELS = 3
_SUM = re.compile(r"\w+(\s*\+\s*\w+)+")
_NO_LIMITS = AxisLimits()


def usual_shapes(
    inputs: Sequence[TensorInfo],
    example: Arrays,
    *,
    varied: bool = False,
    batch: int = _BATCH,
    size: int | None = None,
    limits: AxisLimits = _NO_LIMITS,
) -> dict[str, tuple[int, ...]]:
    """Choose a shape for each input, the example's where that fits. Axes that share a name get the same size.

    Args:
        inputs: The inputs.
        example: Arrays for some of them.
        varied: Guess sizes that differ from the usual ones, and between neighbouring axes.
        batch: The size of batch axes.
        size: The size of all other dynamic axes.
        limits: The bounds that guessed sizes keep to.
    """
    named: dict[str, int] = {}
    symbols: dict[str, int] = {}  # h and 8*h follow each other

    def choose(tensor: TensorInfo, position: int, axis: Dimension) -> int:
        if isinstance(axis, int):
            return axis
        if axis in named:
            return named[axis or ""]
        seen = example.get(tensor.name)
        if seen is not None and tensor.accepts(seen.shape):
            chosen = int(seen.shape[position])
        elif axis and _SUM.fullmatch(axis):
            terms = (term.strip() for term in axis.split("+"))
            chosen = sum(choose(tensor, position, int(term) if term.isdecimal() else term) for term in terms)
        elif "batch" in (axis or "").lower() or (position == 0 and len(tensor.shape or ()) > 1):
            chosen = batch + 1 if varied else batch
        elif "channel" in (axis or "").lower():
            chosen = _CHANNELS
        elif size:
            chosen = size
        elif varied:
            # These factors keep a size divisible by what strides and windows need.
            chosen = _guess(tensor) * 2 if position % 2 else _guess(tensor) * 3 // 2
        else:
            chosen = _guess(tensor)
        if not axis:
            return chosen
        if seen is None or not tensor.accepts(seen.shape):
            form = Form.of(axis)
            chosen = form.size(symbols.setdefault(form.symbol, form.value(limits.nearest(axis, chosen))))
        return named.setdefault(axis, chosen)

    return {
        tensor.name: tuple(choose(tensor, position, axis) for position, axis in enumerate(tensor.shape or ()))
        for tensor in inputs
    }


def dynamic_axes(inputs: Sequence[TensorInfo]) -> dict[str, list[tuple[str, int]]]:
    """Return the inputs and positions at which each dynamic axis occurs. Unnamed axes are called ``0 of x``."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for tensor in inputs:
        for position, axis in enumerate(tensor.shape or ()):
            if not isinstance(axis, int):
                axes.setdefault(axis or f"{position} of {tensor.name}", []).append((tensor.name, position))
    return axes


def _guess(tensor: TensorInfo) -> int:
    if "float" not in tensor.dtype and tensor.dtype != UINT8.name:
        return _TOKENS
    return _SIGNAL if len(tensor.shape or ()) <= 2 else _IMAGE_SIDE
