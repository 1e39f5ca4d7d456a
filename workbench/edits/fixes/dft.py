"""Rewrites a Fourier transform of fixed length as a product with a constant matrix."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, replacing
from workbench.edits.fixes.fix import MAX_MATRIX_ELEMENTS, Fix, is_op
from workbench.graphs.draft import refusal
from workbench.graphs.operators import opset_of
from workbench.inputs.tensors import Array


def _rewrite(builder: NodeBuilder) -> list[ir.Value]:
    node = builder.node
    signal = builder.input(0)
    assert signal is not None
    rank = len(builder.shape(signal))
    length = builder.values(1)
    given_axis = builder.values(2)
    default_axis = -2 if opset_of(builder.model) >= 20 else node.attributes.get_int("axis", 1)
    axis = default_axis if given_axis is None else int(given_axis.item())
    size = builder.size(signal, axis)
    parts = builder.size(signal, -1)  # 1 for a real signal, 2 for a complex one
    is_inverse = bool(node.attributes.get_int("inverse", 0))
    is_onesided = bool(node.attributes.get_int("onesided", 0))
    if length is not None:
        points = int(length.item())
    elif is_inverse and is_onesided:
        points = 2 * (size - 1)
    else:
        points = size
    if 2 * parts * size * points > MAX_MATRIX_ELEMENTS:
        raise refusal(node, f"A transform of {points:,} points is too long for a matrix.", code="past-limit")
    matrix = _matrix(size, parts, points, is_inverse=is_inverse, is_onesided=is_onesided)
    kept = [0] * (rank - 2)
    rows = builder.op("Reshape", builder.moved(signal, rank, axis, -2), np.array([*kept, size * parts]))
    product = builder.op("MatMul", rows, matrix.reshape(size * parts, -1).astype(builder.dtype(signal).numpy()))
    return [builder.moved(builder.op("Reshape", product, np.array([*kept, *matrix.shape[2:]])), rank, -2, axis)]


def _matrix(size: int, parts: int, points: int, *, is_inverse: bool, is_onesided: bool) -> Array:
    """Transform each unit impulse. The axes are its position and part (real or imaginary), then the result's."""
    units = np.eye(size)[:, None, :] * np.array([1, 1j])[:parts, None]
    if is_inverse and is_onesided:
        return np.fft.irfft(units, points)[..., None]
    result = np.fft.ifft(units, points) if is_inverse else np.fft.fft(units, points)
    if is_onesided:
        result = result[..., : points // 2 + 1]
    return np.stack([result.real, result.imag], -1)


FIX = Fix("Write DFT as matrix products", is_op("DFT"), replacing(_rewrite))
