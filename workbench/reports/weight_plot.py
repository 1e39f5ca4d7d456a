"""`plot_weight`: the histogram of a weight's values."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from workbench.errors import InputError
from workbench.graphs.tensors import Tensor
from workbench.reports.style import REFERENCE_COLOUR, NotebookFigure, literal

_BINS = 60
_CHUNK = 1 << 20


def plot_weight(weight: Tensor) -> Figure:
    """Draw the histogram of a weight from `Graph.tensor`. Counts are on a log scale, so that outliers show."""
    values = weight.values if isinstance(weight, Tensor) and "min" in weight.statistics else None
    if values is None:
        raise InputError(
            "plot_weight takes a weight that holds numbers, such as graph.tensor('conv.weight').",
            code="wrong-argument-type",
        )
    low, high = weight.statistics["min"], weight.statistics["max"]
    flat = values.reshape(-1)
    margin = max(abs(low), 1) / 100 if high - low <= abs(low) * 1e-9 else 0
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    counts = sum(
        np.histogram(flat[start : start + _CHUNK].astype(float), edges)[0] for start in range(0, flat.size, _CHUNK)
    )
    figure = NotebookFigure(4.6, 2.2)
    axes = figure.subplots()
    axes.stairs(counts, edges, fill=True, color=REFERENCE_COLOUR)
    axes.set(yscale="log", xlabel="value", ylabel="count")
    axes.set_ylim(bottom=0.5)
    axes.set_title(literal(weight.name, 48), fontsize=9)
    return figure
