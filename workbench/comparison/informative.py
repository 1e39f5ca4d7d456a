"""Whether agreement proves anything: a broken model could have given some results too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.comparison.channels import ChannelBound
from workbench.comparison.metrics import measure
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.number_formats import NumberFormat


def why_uninformative(results: Sequence[Array], where: str = "on both sides") -> str | None:
    """Say why a broken model could have given these results too, or return None if it could not."""
    values = [array.ravel() for array in results if array.size]
    if not values:
        return "is empty"
    if is_float(values[0]):
        finite = (array[np.isfinite(array)] for array in values)
        values = [array for array in finite if array.size]
        if not values:
            return f"is all NaN or infinite {where}"
    constant = values[0][0]
    if any((array != constant).any() for array in values):
        return None
    if max(array.size for array in results) == 1 and constant:
        return None  # a single number, such as a count, may well be the same each time
    return f"is {constant} everywhere {where}"


def changed_inputs(first: Arrays, other: Arrays) -> set[str]:
    """Name the inputs whose values differ between two batches. There are none if the batches differ in a shape."""
    if any(name not in other or other[name].shape != array.shape for name, array in first.items()):
        return set()
    return {name for name, array in first.items() if not np.array_equal(array, other[name])}


def would_match(first: Array, other: Array, precision: NumberFormat) -> bool:
    """Return whether an output's values for two inputs are so alike that one would pass for the other."""
    if measure("", "", first, other, precision.tolerance).verdict != "match":
        return False
    bound = ChannelBound(precision.tolerance, 0, precision.epsilon, can_measure_noise=False)
    return not is_float(first) or not first.size or bound.check(first, other) is None
