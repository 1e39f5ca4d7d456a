"""Converting constants to half precision, and measuring which values don't fit."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from workbench.graphs.io.lazy_weights import Weight, converted
from workbench.inputs.tensors import Array


@dataclass(frozen=True)
class Limits:
    """The range of a float type: its smallest subnormal, its smallest normal and its largest magnitude."""

    least: float
    normal: float
    most: float

    @classmethod
    def of(cls, dtype: ir.DataType) -> Limits:
        """Return the limits of a type."""
        info = ml_dtypes.finfo(dtype.numpy())  # type: ignore[no-untyped-call]
        return cls(float(info.smallest_subnormal), float(info.smallest_normal), float(info.max))


@dataclass(frozen=True)
class Loss:
    """Which of a tensor's values don't fit into a type.

    Attributes:
        peak: The largest finite magnitude.
        clamped: How many are too large.
        flushed: How many are too small, and not zero.
        vanishes: All values but the zeros are too small, as with an epsilon.
    """

    peak: float
    clamped: int
    flushed: int
    vanishes: bool


_losses: weakref.WeakKeyDictionary[Weight, dict[Limits, Loss]] = weakref.WeakKeyDictionary()


def loss_of(tensor: ir.TensorProtocol, limits: Limits) -> Loss:
    """Measure which of a tensor's values don't fit. A large one is read once, however many conversions are tried."""
    known = _losses.setdefault(tensor, {}) if isinstance(tensor, Weight) else {}
    if limits not in known:
        known[limits] = _measured(tensor, limits)
    return known[limits]


def _measured(tensor: ir.TensorProtocol, limits: Limits) -> Loss:
    sizes = np.abs(tensor.numpy()).reshape(-1)
    peak = finite_peak(sizes)
    clamped = np.count_nonzero((sizes > limits.most) & np.isfinite(sizes)) if peak > limits.most else 0
    flushed = np.count_nonzero(sizes <= limits.least / 2) - np.count_nonzero(sizes == 0)
    return Loss(peak, int(clamped), int(flushed), 0 < peak <= limits.least / 2)


def finite_peak(sizes: Array) -> float:
    """Return the largest finite value in an array of magnitudes."""
    peak = sizes.max(initial=0)
    return float(peak if np.isfinite(peak) else sizes.max(initial=0, where=np.isfinite(sizes)))


def to_half(tensor: ir.TensorProtocol, dtype: ir.DataType, loss: Loss, name: str | None) -> ir.TensorProtocol:
    """Convert a tensor. Finite values stay finite, and a constant that would become all zeros stays non-zero."""
    limits = Limits.of(dtype)

    def fitted(values: Array) -> Array:
        if loss.clamped:
            return np.where(np.isfinite(values), values.clip(-limits.most, limits.most), values)
        return np.where(np.isfinite(values), np.sign(values) * limits.least, values) if loss.vanishes else values

    return converted(tensor, dtype, fitted, name=name)
