"""Constants in half precision, and what they lose on the way."""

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
    """The magnitudes that a type holds: at all, with all its digits, and at most."""

    least: float
    normal: float
    most: float

    @classmethod
    def of(cls, dtype: ir.DataType) -> Limits:
        """Look a type up."""
        info = ml_dtypes.finfo(dtype.numpy())  # type: ignore[no-untyped-call]
        return cls(float(info.smallest_subnormal), float(info.smallest_normal), float(info.max))


@dataclass(frozen=True)
class Loss:
    """What doesn't fit of a tensor's values.

    Attributes:
        peak: The largest finite magnitude.
        clamped: How many are too large.
        flushed: How many are too small, and not zero.
        vanishes: That goes for all but its zeros, as with an epsilon.
    """

    peak: float
    clamped: int
    flushed: int
    vanishes: bool


_losses: weakref.WeakKeyDictionary[Weight, dict[Limits, Loss]] = weakref.WeakKeyDictionary()


def loss_of(tensor: ir.TensorProtocol, limits: Limits) -> Loss:
    """Tell what a tensor would lose. A large one is read once, however many conversions are tried."""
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
    """Give the largest finite one of some magnitudes."""
    peak = sizes.max(initial=0)
    return float(peak if np.isfinite(peak) else sizes.max(initial=0, where=np.isfinite(sizes)))


def to_half(tensor: ir.TensorProtocol, dtype: ir.DataType, loss: Loss, name: str | None) -> ir.TensorProtocol:
    """Convert a tensor. Finite values stay finite, and a constant that would vanish stays apart from zero."""
    limits = Limits.of(dtype)

    def fitted(values: Array) -> Array:
        if loss.clamped:
            return np.where(np.isfinite(values), values.clip(-limits.most, limits.most), values)
        return np.where(np.isfinite(values), np.sign(values) * limits.least, values) if loss.vanishes else values

    return converted(tensor, dtype, fitted, name=name)
