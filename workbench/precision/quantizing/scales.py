"""Choosing how an activation is shifted, smoothed and clipped, by the error that this gives the layers' outputs.

Rounding errors of different channels are independent, so that error is a weighted sum over the channels, and no layer
has to be run. Each way is worked out from half of the batches and tried on the other half, since a tight fit to the
ranges that were seen would clip new inputs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.edits.quantization.calibration import Site
from workbench.edits.quantization.layers import Layer
from workbench.edits.quantization.levels import level_type, quantized_weights, rounded, scale_for, smoothed
from workbench.inputs.tensors import Array
from workbench.number_formats import QuantizedFormat
from workbench.precision.quantizing.activations import Activation

_EXPONENTS = (0.35, 0.5, 0.65, 0.8)  # how much of a channel's range moves into the weights, as in SmoothQuant
_ROUGH_CLIPS = (1.4, 1, 0.6)  # as shares of the peak
_CLIPS = (2, 1.6, 1.3, 1.1, 1, 0.85, 0.7, 0.55, 0.4, 0.3, 0.2)
_FLOAT_HEADROOM = 2  # floats lose nothing by leaving their top levels for values that were not seen
_FEW_ROWS_HEADROOM = 1.2
_ROUGH_ELEMENTS = 600_000
_ROUGH_OUTPUTS = 96
_FEWEST_ROWS = 128  # with fewer, a channel's range is a matter of chance
# More nodes before a layer must lower its squared error to this share. They may keep a convolution from fusing.
_WORTH_IT, _WORTH_IT_IN_CONVOLUTION = 0.9, 0.5


class _Way(NamedTuple):
    """Whether to move each channel's middle to zero, and the exponent of the smoothing if there is any."""

    is_shifted: bool = False
    exponent: float | None = None


class _Preparation(NamedTuple):
    """A way with the numbers for some range, and the ``peak`` that is left of that."""

    shift: Array | None
    smoothing: Array | None
    peak: float

    def applied(self, values: Array) -> Array:
        values = values if self.shift is None else values - self.shift
        return values if self.smoothing is None else values / self.smoothing


def site_for(
    activation: Activation, layers: Sequence[Layer], form: QuantizedFormat, *, is_residual: bool
) -> tuple[Site, float]:
    """Calibrate an activation for the layers that read it. Return their relative squared error too."""
    errors = _Errors(activation, layers, form, is_residual=is_residual)
    is_convolution = any(layer.is_convolution for layer in layers)
    worth = _WORTH_IT_IN_CONVOLUTION if is_convolution else _WORTH_IT

    def rough_error(way: _Way) -> float:
        error = errors.of_weights(way) + errors.best_clip(way, _ROUGH_CLIPS, is_rough=True)[0]
        return error / worth ** (way.is_shifted + (way.exponent is not None))

    way = min(errors.ways(may_shift=not is_convolution), key=rough_error)
    error, clip = errors.best_clip(way, _CLIPS)
    preparation, scale = errors.final(way, clip)
    site = Site(
        layers=tuple(layer.name for layer in layers),
        scale=scale,
        shift=preparation.shift,
        smoothing=preparation.smoothing,
        mean=activation.mean,
        rounded_mean=preparation.applied(activation.mean)
        + errors.rounding(preparation.applied(activation.sample), scale).mean(0),
    )
    return site, error + errors.of_weights(way)


def plain_scale(activation: Activation, form: QuantizedFormat) -> float:
    """Choose the scale of an activation that is only added to another."""
    errors = _Errors(activation, (), form, is_residual=True)
    return errors.final(_Way(), errors.best_clip(_Way(), _CLIPS)[1])[1]


class _Errors:
    """The squared errors of some layers' outputs, each relative to that output's variance."""

    def __init__(
        self, activation: Activation, layers: Sequence[Layer], form: QuantizedFormat, *, is_residual: bool
    ) -> None:
        self._activation = activation
        self._form = form
        self._variance = activation.sample.var(0)
        self._unseen = activation.sample[activation.is_odd] if activation.is_odd.any() else activation.sample
        self._importance = np.full_like(self._variance, is_residual / (self._variance.sum() or 1))
        self._weight_peaks = np.zeros_like(self._variance)
        self._some_weights: list[tuple[Layer, Array, float]] = []
        for layer in layers:
            weights = layer.weights()
            squares = np.einsum("goit,goit->gi", weights, weights).ravel()
            signal = float(squares @ self._variance) or 1.0
            self._importance += squares / signal
            self._weight_peaks = np.maximum(self._weight_peaks, np.abs(weights).max((1, 3)).ravel())
            some = np.ascontiguousarray(weights[:, :: -(-weights.shape[1] // _ROUGH_OUTPUTS)])
            self._some_weights.append((layer, some, weights.shape[1] / some.shape[1] / signal))

    def ways(self, *, may_shift: bool) -> Iterator[_Way]:
        """Yield the ways to prepare the activation. A shift would change what a convolution's padding stands for."""
        has_choice = self._activation.rows >= _FEWEST_ROWS and level_type(self._form).is_integer()
        shifts = (False, True) if has_choice and may_shift and not self._form.is_for_weights_only else (False,)
        return itertools.starmap(_Way, itertools.product(shifts, (None, *_EXPONENTS) if has_choice else (None,)))

    def of_weights(self, way: _Way) -> float:
        """Return the error from rounding the weights. Its mean goes into the bias."""
        smoothing = self._preparation(way, self._activation.even_range).smoothing
        variance = self._variance if smoothing is None else self._variance / smoothing**2
        error = 0.0
        for layer, weights, factor in self._some_weights:
            exact = smoothed(weights, smoothing)
            lost = quantized_weights(exact, self._form, layer.block).values - exact
            error += factor * float(np.einsum("goit,goit->gi", lost, lost).ravel() @ variance)
        return error

    def best_clip(self, way: _Way, clips: Sequence[float], *, is_rough: bool = False) -> tuple[float, float]:
        """Return the least error from rounding the activation, and the share of its peak that gives it."""
        if level_type(self._form).is_floating_point():
            clips = (_FLOAT_HEADROOM,)
        elif self._activation.rows < _FEWEST_ROWS or self._form.is_for_weights_only:
            clips = (_FEW_ROWS_HEADROOM,)
        preparation = self._preparation(way, self._activation.even_range)
        most_rows = max(_ROUGH_ELEMENTS // len(self._variance), _FEWEST_ROWS) if is_rough else None
        rows = preparation.applied(self._unseen[:most_rows])
        importance = self._importance * (1 if preparation.smoothing is None else preparation.smoothing**2)
        scales = {clip: float(scale_for(np.array(clip * preparation.peak), self._form.most)) for clip in clips}
        return min((float(self.rounding(rows, scale).var(0) @ importance), clip) for clip, scale in scales.items())

    def final(self, way: _Way, clip: float) -> tuple[_Preparation, float]:
        """Work a way and its scale out from all batches."""
        preparation = self._preparation(way, self._activation.range)
        if way.exponent is None and clip < 1:  # where to clip doesn't depend on the rare values beyond
            clip *= self._preparation(way, self._activation.even_range).peak / (preparation.peak or 1)
        return preparation, float(scale_for(np.array(clip * preparation.peak), self._form.most))

    def rounding(self, values: Array, scale: float) -> Array:
        """Return what rounding adds to each element."""
        if self._form.is_for_weights_only:
            return np.zeros_like(values[:1])
        return rounded(values / scale, self._form) * scale - values

    def _preparation(self, way: _Way, ends: Array) -> _Preparation:
        shift = ends.mean(0) if way.is_shifted else None
        reach = np.abs(ends if shift is None else ends - shift).max(0)
        if way.exponent is None:
            return _Preparation(shift, None, float(reach.max()))
        sizes = np.sqrt(self._variance) if self._form.is_for_weights_only else reach
        factors = _floored(sizes) ** way.exponent / _floored(self._weight_peaks) ** (1 - way.exponent)
        factors = (factors / np.median(factors)).astype(np.float32)
        return _Preparation(shift, factors, float((reach / factors).max()))


def _floored(sizes: Array) -> Array:
    """A channel that was quiet on these inputs may not be on others."""
    usual = np.median(sizes[sizes > 0]) if sizes.any() else 1
    return np.asarray(np.maximum(sizes, usual / 4))
