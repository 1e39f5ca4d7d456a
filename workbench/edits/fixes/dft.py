"""A Fourier transform of fixed length is a product with a constant matrix."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.edits.fixes.fix import MOST_MATRIX_ELEMENTS, Fix, NodeBuilder, is_op, replacing
from workbench.graphs.draft import refusal
from workbench.graphs.operators import opset_of
from workbench.inputs.tensors import Array


def _rewrite(builder: NodeBuilder) -> list[ir.Value]:
    node, signal = builder.node, builder.input(0)
    assert signal is not None
    rank, given_axis, length = len(builder.shape(signal)), builder.values(2), builder.values(1)
    default_axis = -2 if opset_of(builder.model) >= 20 else node.attributes.get_int("axis", 1)
    axis = default_axis if given_axis is None else int(given_axis.item())
    size, parts = builder.size(signal, axis), builder.size(signal, -1)
    is_inverse, is_onesided = (bool(node.attributes.get_int(name, 0)) for name in ("inverse", "onesided"))
    points = int(length.item()) if length is not None else 2 * (size - 1) if is_inverse and is_onesided else size
    if 2 * parts * size * points > MOST_MATRIX_ELEMENTS:
        raise refusal(node, f"A transform of {points:,} points is too long for a matrix.", code="past-limit")
    matrix = _matrix(size, parts, points, is_inverse=is_inverse, is_onesided=is_onesided)
    kept = [0] * (rank - 2)
    rows = builder.op("Reshape", builder.moved(signal, rank, axis, -2), np.array([*kept, size * parts]))
    product = builder.op("MatMul", rows, matrix.reshape(size * parts, -1).astype(builder.dtype(signal).numpy()))
    return [builder.moved(builder.op("Reshape", product, np.array([*kept, *matrix.shape[2:]])), rank, -2, axis)]


def _matrix(size: int, parts: int, points: int, *, is_inverse: bool, is_onesided: bool) -> Array:
    """Transform each unit signal. The axes are its place and part, and then those of the result."""
    units = np.eye(size)[:, None, :] * np.array([1, 1j])[:parts, None]
    if is_inverse and is_onesided:
        return np.fft.irfft(units, points)[..., None]
    result = (np.fft.ifft if is_inverse else np.fft.fft)(units, points)[..., : points // 2 + 1 if is_onesided else None]
    return np.stack([result.real, result.imag], -1)


FIX = Fix("Write DFT as matrix products", is_op("DFT"), replacing(_rewrite))
