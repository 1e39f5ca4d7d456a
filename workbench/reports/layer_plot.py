"""`plot_layers`: each layer's error, in the order of the graph."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from workbench.comparison.comparison import Comparison, require_layers
from workbench.comparison.tables import describe_layers, describe_sides
from workbench.errors import InputError
from workbench.reports.style import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR, NotebookFigure, literal

_LOOKS = {
    "match": ("o", REFERENCE_COLOUR, 12, "agrees"),
    "inherited": ("s", CANDIDATE_COLOUR, 12, "inherits an error"),
    "introduced": ("^", ERROR_COLOUR, 70, "introduces an error"),
}
_FLOOR = 1e-9


def plot_layers(result: Comparison, *, layer: str | None = None) -> Figure:
    """Draw each layer's relative error in the order of the graph.

    Args:
        result: What `compare` returned with ``layers=True``.
        layer: A layer to mark, by the name of its tensor, node or module.
    """
    require_layers(result)
    layers = result.layers
    if not layers:
        raise InputError("The two sides have no layers in common.", code="nothing-to-do")
    errors = np.array([item.relative_l2 or (0 if item.status == "match" else np.inf) for item in layers])
    top = 10 * max(errors[np.isfinite(errors)].max(initial=0), 1e-3)
    heights = errors.clip(_FLOOR, top)
    figure = NotebookFigure(10, 3.4)
    axes = figure.subplots()
    axes.plot(heights, color="lightgrey", lw=0.8, zorder=1)
    for status, (marker, colour, size, label) in _LOOKS.items():
        places = [index for index, item in enumerate(layers) if item.status == status]
        if places:
            axes.scatter(places, heights[places], size, colour, marker=marker, label=label, lw=0, clip_on=False)
    if (heights == top).any():
        axes.axhline(top, color="grey", ls=":", lw=0.8, label="NaN, or not measurable")
    if layer is not None:
        chosen = result.layer(layer)
        axes.axvline(
            layers.index(chosen), color="black", lw=0.8, ls="--", label=literal(chosen.node or chosen.name, 40)
        )
    axes.set(yscale="log", ylim=(_FLOOR, 2 * top), xlabel="layer, in the order of the graph")
    axes.set_ylabel("relative L2 (0 is at the bottom)")
    axes.locator_params("x", integer=True)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    lines = [*describe_layers(layers, result.first_divergence), describe_sides(result.reference, result.candidate)]
    axes.set_title("\n".join(literal(line, 135) for line in lines), fontsize=9)
    return figure
