"""The relative L2 error of an output, taken so that large elements can't hide the error of the small ones."""

from __future__ import annotations

import math

import numpy as np

from workbench.comparison.metrics import masked, measure
from workbench.inputs.tensors import Array

_CORNERS = 4
_FAR_LARGER = 8
_MOST_CLASSES = 2000


def relative_error(expected: Array, actual: Array | None) -> float:
    """Return the relative L2 error. For integers and booleans, return the share of elements that differ."""
    figures = measure("", "", np.asarray(expected), actual, 0)
    if figures.relative_l2 is None:
        if figures.share_outside is not None:
            return figures.share_outside
        return 0.0 if figures.verdict == "match" else math.inf
    if not figures.relative_l2 or actual is None:
        return figures.relative_l2
    is_mask = masked(expected)
    if is_mask.any() and not is_mask.all():
        return max(figures.relative_l2, relative_error(expected[~is_mask], actual[~is_mask]))
    axis = _axis_of_boxes_and_scores(expected)
    if axis is not None:
        first, second = (np.moveaxis(side, axis, 0)[_CORNERS:] for side in (expected, actual))
        return max(figures.relative_l2, measure("", "", first, second, 0).relative_l2 or 0)
    return figures.relative_l2


def _axis_of_boxes_and_scores(values: Array) -> int | None:
    """Find an axis whose first four places hold pixels, and the others scores from 0 to 1, as in a detector's head."""
    for axis, size in enumerate(values.shape):
        if values.ndim in (2, 3) and _CORNERS < size <= _MOST_CLASSES:
            boxes, scores = np.split(np.moveaxis(values, axis, 0), [_CORNERS])
            if np.abs(boxes).mean() > _FAR_LARGER and 0 <= scores.min() <= scores.max() <= 1:
                return axis
    return None
