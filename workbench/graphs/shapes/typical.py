"""Ordinary sizes for dynamic axes, where nobody has said what they are."""

from __future__ import annotations

import re
from collections.abc import Sequence

from workbench.inputs.tensors import Arrays, Dimension, TensorInfo

_BATCH, _TOKENS, _IMAGE_SIDE, _SIGNAL, _CHANNELS = 2, 16, 64, 4096, 3
_SUM = re.compile(r"\w+(\s*\+\s*\w+)+")


def usual_shapes(
    inputs: Sequence[TensorInfo], example: Arrays, *, varied: bool = False, batch: int = _BATCH, size: int | None = None
) -> dict[str, tuple[int, ...]]:
    """Choose a shape for each input, the example's where that fits. Axes that share a name get the same size.

    Args:
        inputs: The inputs.
        example: Arrays for some of them.
        varied: Guess other sizes than usual, and another for each axis.
        batch: The size of batch axes.
        size: The size of all other dynamic axes.
    """
    named: dict[str, int] = {}

    def choose(tensor: TensorInfo, position: int, axis: Dimension) -> int:
        if isinstance(axis, int):
            return axis
        if axis in named:
            return named[axis or ""]
        if (seen := example.get(tensor.name)) is not None and tensor.accepts(seen.shape):
            chosen = int(seen.shape[position])
        elif axis and _SUM.fullmatch(axis):
            terms = (term.strip() for term in axis.split("+"))
            chosen = sum(choose(tensor, position, int(term) if term.isdecimal() else term) for term in terms)
        elif "batch" in (axis or "").lower() or (position == 0 and len(tensor.shape or ()) > 1):
            chosen = batch + varied
        elif "channel" in (axis or "").lower():
            chosen = _CHANNELS
        else:
            # Half as much again keeps a size divisible by what strides and windows need.
            chosen = size or _guess(tensor) * (2 + varied * (1 + position % 2)) // 2
        return named.setdefault(axis, chosen) if axis else chosen

    return {
        tensor.name: tuple(choose(tensor, position, axis) for position, axis in enumerate(tensor.shape or ()))
        for tensor in inputs
    }


def dynamic_axes(inputs: Sequence[TensorInfo]) -> dict[str, list[tuple[str, int]]]:
    """Give the inputs and positions at which each dynamic axis occurs. One without a name is called after its place."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for tensor in inputs:
        for position, axis in enumerate(tensor.shape or ()):
            if not isinstance(axis, int):
                axes.setdefault(axis or f"{position} of {tensor.name}", []).append((tensor.name, position))
    return axes


def _guess(tensor: TensorInfo) -> int:
    if "float" not in tensor.dtype and tensor.dtype != "uint8":
        return _TOKENS
    return _SIGNAL if len(tensor.shape or ()) <= 2 else _IMAGE_SIDE
