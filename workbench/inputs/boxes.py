"""Boxes as rows of left, top, right and bottom."""

from __future__ import annotations

import numpy as np

from workbench.inputs.tensors import Array


def overlaps(first: Array, second: Array) -> Array:
    """Return the intersection over the union for each pair of a box from ``first`` and one from ``second``."""
    one, other = first[:, None].astype(np.float64), second[None].astype(np.float64)
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    shared = sides.clip(min=0).prod(-1)
    union = (one[..., 2:] - one[..., :2]).prod(-1) + (other[..., 2:] - other[..., :2]).prod(-1) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))
