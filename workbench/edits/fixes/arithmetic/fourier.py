"""Rewrites a Fourier transform as a product with a matrix, which the graph computes if the length isn't fixed."""

from __future__ import annotations

import math

from workbench.edits.builder.formulas import (
    FLOAT,
    arange,
    product,
    stack,
)
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.graphs.operators import opset_of

_FIRST_OPSET_WITH_AXIS_INPUT = 20


def _dft(call: Call) -> Term:
    signal = call.input(0)
    axis = -2 if opset_of(call.builder.model) >= _FIRST_OPSET_WITH_AXIS_INPUT else call.attribute("axis")
    if call.optional(2):
        axis = call.fixed(2).item()
    is_inverse, is_onesided = bool(call.attribute("inverse")), bool(call.attribute("onesided"))
    if call.optional(1):
        points = call.sizes(1)[0]
    else:
        points = 2 * (signal.shape[axis] - 1) if is_inverse and is_onesided else signal.shape[axis]
    matrix = _matrix(call, signal.shape[axis], points, is_inverse=is_inverse, is_onesided=is_onesided)
    return _transformed(signal.moveaxis(axis, -2), matrix).moveaxis(-2, axis)


def _stft(call: Call) -> Term:
    signal, window = call.input(0), call.optional(2)
    if signal.rank == 2:  # PyTorch's exporter leaves out the axis of a real signal's one part
        signal = signal.unsqueeze(2)
    step = call.sizes(1)[0]
    usual_length = window.shape[0] if window else signal.shape[1]
    length = call.sizes(3)[0] if call.optional(3) else usual_length
    starts = arange(call.builder, (signal.shape[1] - length) // step + 1) * step
    frames = signal.take(starts.unsqueeze(1) + arange(call.builder, length), 1)
    if window:
        frames = frames * window.unsqueeze(1)
    matrix = _matrix(call, length, length, is_inverse=False, is_onesided=bool(call.attribute("onesided")))
    return _transformed(frames, matrix)


def _transformed(signal: Term, matrix: Term) -> Term:
    """Transform the last axis but one. The last has a real signal's one part, or a complex signal's two."""
    size, parts = signal.shape[-2], signal.builder.size(signal.value, -1)
    kept = [0] * (signal.rank - 2)
    flat = matrix.slice(1, 0, parts).reshape(size * parts, product(matrix.shape[2:])).cast(signal.dtype)
    return (signal.reshape(*kept, size * parts) @ flat).reshape(*kept, *matrix.shape[2:])


def _matrix(call: Call, size: Size, points: Size, *, is_inverse: bool, is_onesided: bool) -> Term:
    """Transform each unit impulse. The axes are its position and part (real or imaginary), then the result's."""
    results = points // 2 + 1 if is_onesided and not is_inverse else points
    call.limit("its matrix", size, call.input(0).shape[-1] if call.input(0).rank > 2 else 1, results, 2)
    sources = arange(call.builder, size).unsqueeze(1)
    length = as_term(call.builder, points, FLOAT)
    # The remainder is taken of integers, or long transforms would lose the digits of their angles.
    angles = (sources * arange(call.builder, results) % points).cast(FLOAT) * (2 * math.pi / length)
    if is_inverse and is_onesided:  # all but the first and the middle frequency stand for their mirror images too
        weights = (2 * sources <= points).cast(FLOAT) + ((2 * sources < points) & (sources > 0)).cast(FLOAT)
    else:
        weights = (sources < points).cast(FLOAT)
    cosines = angles.op("Cos") * (weights / length if is_inverse else weights)
    sines = angles.op("Sin") * (weights / length if is_inverse else -weights)
    if is_inverse and is_onesided:
        return stack([cosines, -sines], 1).unsqueeze(3)
    return stack([stack([cosines, sines], 2), stack([-sines, cosines], 2)], 1)


_COST = "Its time and its matrix grow with the square of the transform's length."
DFT = lowering("Write DFT as matrix products", is_op("DFT"), _dft, cost=_COST)
STFT = lowering("Write STFT as matrix products", is_op("STFT"), _stft, cost=_COST)
