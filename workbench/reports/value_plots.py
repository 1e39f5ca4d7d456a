"""Histograms of a tensor's values, and pictures of feature maps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.errors import InputError
from workbench.exploring.values import TensorValues
from workbench.graphs.tensors import Tensor
from workbench.inputs.tensors import Array
from workbench.reports.style import REFERENCE_COLOUR, NotebookFigure, literal

_BINS = 60
_CHUNK = 1 << 20
_MOST_CHANNELS, _LONGEST_SIDE = 16, 512


def plot_weight(weight: Tensor) -> Figure:
    """Draw the histogram of a weight from `Graph.tensor`. Counts are on a log scale, so that outliers show."""
    values = weight.values if isinstance(weight, Tensor) and "min" in weight.statistics else None
    if values is None:
        raise InputError(
            "plot_weight takes a weight that holds numbers, such as graph.tensor('conv.weight').",
            code="wrong-argument-type",
        )
    figure = NotebookFigure(4.6, 2.2)
    _histogram(figure.subplots(), weight.name, values, weight.statistics)
    return figure


def plot_values(result: TensorValues) -> Figure:
    """Draw the histogram of what `tensor_values` returned, and its picture if it has two axes besides the batch."""
    if not isinstance(result, TensorValues) or "min" not in result.statistics:
        message = "plot_values takes a result of tensor_values that holds finite numbers."
        raise InputError(message, code="wrong-argument-type")
    maps = _as_maps(result.values)
    figure = NotebookFigure(4.6, 2.2 if maps is None else 5.6)
    if maps is None:
        _histogram(figure.subplots(), result.name, result.values, result.statistics)
    else:
        above, below = figure.subplots(2, height_ratios=(7, 3))
        _feature_maps(above, maps)
        _histogram(below, result.name, result.values, result.statistics)
    return figure


def _histogram(axes: Axes, name: str, values: Array, statistics: Mapping[str, float]) -> None:
    low, high = statistics["min"], statistics["max"]
    flat = values.reshape(-1)
    margin = max(abs(low), 1) / 100 if high - low <= abs(low) * 1e-9 else 0
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    counts = sum(
        np.histogram(flat[start : start + _CHUNK].astype(float), edges)[0] for start in range(0, flat.size, _CHUNK)
    )
    axes.stairs(counts, edges, fill=True, color=REFERENCE_COLOUR)
    axes.set(yscale="log", xlabel="value", ylabel="count")
    axes.set_ylim(bottom=0.5)
    axes.set_title(literal(name, 48), fontsize=9)


def _as_maps(values: Array) -> Array | None:
    """Return the first item of the batch as channels of two axes each. The channels may come first or last."""
    if values.ndim < 3 or sum(size > 1 for size in values.shape[1:]) < 2:
        return None
    item = values[0]
    if item.ndim == 3 and item.shape[0] == item.shape[1] != item.shape[2]:
        item = np.moveaxis(item, 2, 0)
    squeezed: Array = item.squeeze()
    return squeezed.reshape(-1, *squeezed.shape[-2:])


def _feature_maps(axes: Axes, maps: Array) -> None:
    """Draw the first channels as tiles, on one colour scale that a few outliers don't flatten."""
    down, across = (math.ceil(size / _LONGEST_SIDE) for size in maps.shape[1:])
    shown = np.ma.masked_invalid(maps[:_MOST_CHANNELS, ::down, ::across].astype(float))
    number, height, width = shown.shape
    columns = math.ceil(math.sqrt(number))
    sheet = np.full((math.ceil(number / columns) * (height + 1) - 1, columns * (width + 1) - 1), np.nan)
    for index, channel in enumerate(shown):
        top, left = index // columns * (height + 1), index % columns * (width + 1)
        sheet[top : top + height, left : left + width] = channel.filled(np.nan)
    low, high = np.percentile(shown.compressed(), [1, 99]) if shown.count() else (0, 1)
    limits = (low, high) if low < high else None
    aspect: Literal["equal", "auto"] = "equal" if 0.25 <= height / width <= 4 else "auto"
    picture = axes.imshow(sheet, aspect=aspect, interpolation="nearest", clim=limits)
    axes.figure.colorbar(picture, ax=axes, fraction=0.05, extend="both")
    axes.set_axis_off()
    which = f"{number} of {len(maps)} channels, " if len(maps) > 1 else ""
    axes.set_title(f"{which}{maps.shape[1]}×{maps.shape[2]}", fontsize=9)
