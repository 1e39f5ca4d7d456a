"""Rounding arrays to the levels of a format, as QuantizeLinear does."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.inputs.tensors import Array
from workbench.number_formats import QuantizedFormat

_SMALLEST_PEAK = 1e-20  # TensorRT takes only positive scales
_PEAK_LEVELS = (7, 7.5, 8.2, 9)  # with so few levels, clipping a block's peak often pays


class QuantizedWeights(NamedTuple):
    """Weights in the layout of `Layer.weights`: ``levels`` and ``scales``, and the ``values`` that those give."""

    levels: Array
    scales: Array
    values: Array


def level_type(form: QuantizedFormat) -> ir.DataType:
    """Return the type that holds a format's levels."""
    return ir.DataType[form.onnx]


def rounded(values: Array, form: QuantizedFormat) -> Array:
    """Round values that are in units of their scale."""
    clipped = values.clip(form.lowest, form.most)
    dtype = level_type(form)
    return clipped.astype(dtype.numpy()).astype(np.float32) if dtype.is_floating_point() else np.rint(clipped)


def scale_for(peaks: Array, most: float) -> Array:
    """Return the scales that put some peaks at a level."""
    return np.asarray(np.maximum(peaks, _SMALLEST_PEAK) / most, np.float32)


def smoothed(weights: Array, factors: Array | None) -> Array:
    """Multiply each input channel's weights by what that channel of the input is divided by."""
    return weights if factors is None else weights * factors.reshape(len(weights), 1, -1, 1)


def quantized_weights(weights: Array, form: QuantizedFormat, block: int | None) -> QuantizedWeights:
    """Give each output channel a scale, or in a format for weights alone, each block of its inputs."""
    if not form.is_for_weights_only:
        scales = scale_for(np.abs(weights).max((2, 3), keepdims=True), form.most)
        exact = weights / scales
        levels = rounded(exact, form)
        if weights.shape[3] > 1 and level_type(form).is_integer():
            levels = _keeping_sums(exact, levels).clip(-form.most, form.most)
        return QuantizedWeights(levels, scales, levels * scales)
    assert block is not None
    blocks = np.ascontiguousarray(weights).reshape(*weights.shape[:2], -1, block)
    peaks = np.abs(blocks).max(3, keepdims=True)
    choices = [scale_for(peaks, level) for level in _PEAK_LEVELS]
    errors = [np.square(rounded(blocks / item, form) * item - blocks).sum(3, keepdims=True) for item in choices]
    scales = np.choose(np.argmin(errors, 0), choices)
    levels = rounded(blocks / scales, form)
    return QuantizedWeights(levels.reshape(weights.shape), scales, (levels * scales).reshape(weights.shape))


def _keeping_sums(exact: Array, levels: Array) -> Array:
    """Round the closest calls of each kernel the other way, until its errors cancel. Neighbouring pixels are alike."""
    errors = levels - exact
    excess = np.rint(errors.sum(3, keepdims=True))
    toward = errors * np.sign(excess)
    bar = np.take_along_axis(np.sort(toward, 3), -np.abs(excess).astype(np.int64), 3)
    return np.asarray(levels - np.sign(excess) * ((toward >= bar) & (toward > 0)))
