"""`plot_ranges`: the size of each node's outputs, and the limits of half precision."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.errors import InputError
from workbench.precision.mixed_precision import MixedPrecision, analysis_of
from workbench.precision.ranges import Range
from workbench.reports.style import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR, NotebookFigure, literal

_FLOOR, _CEILING = 1e-10, 1e12  # a mask's 1e38 would squeeze all else into a line


def plot_ranges(mixed: MixedPrecision, *, node: str | None = None) -> Figure:
    """Draw each node's outputs from their usual size to their peak, in the order of the graph.

    Args:
        mixed: What `find_precision` returned.
        node: The name of a node to mark.
    """
    if not isinstance(mixed, MixedPrecision):
        raise InputError("plot_ranges takes what wb.find_precision returns.", code="wrong-argument-type")
    if node is not None:
        mixed.graph.node(node)  # raises for an unknown name
    ranges = _widest_ranges(mixed)
    peaks = np.clip([item.peak for item in ranges.values()], _FLOOR, _CEILING)
    usual = np.clip([item.usual for item in ranges.values()], _FLOOR, _CEILING)
    is_kept = np.array([name in mixed.reasons for name in ranges], bool)
    figure = NotebookFigure(10, 3.8)
    axes = figure.subplots()
    for wanted, marker, colour, label in (
        (~is_kept, "o", REFERENCE_COLOUR, f"runs in {analysis_of(mixed).simulator.short}"),
        (is_kept, "^", CANDIDATE_COLOUR, "kept in fp32"),
    ):
        places = np.flatnonzero(wanted)
        if places.size:
            size = 40 if len(ranges) < 60 else 14
            axes.vlines(places, usual[places], peaks[places], colour, lw=min(2, 300 / len(ranges)), alpha=0.6)
            axes.scatter(places, peaks[places], size, colour, marker=marker, label=label, lw=0)
    _draw_limits(axes, mixed)
    if node is not None and node in ranges:
        axes.axvline(list(ranges).index(node), color="black", lw=0.8, ls="--", label=literal(node, 40))
    cut = f" (cut at {_CEILING:.0g})" if (peaks == _CEILING).any() else ""
    axes.set(yscale="log", xlabel="node, in the order of the graph", ylabel=f"median to peak{cut}")
    axes.locator_params("x", integer=True)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    axes.set_title(f"Magnitudes, measured in fp32\n{literal(mixed.reason, 135)}", fontsize=9)
    return figure


def _widest_ranges(mixed: MixedPrecision) -> dict[str, Range]:
    """For each node whose precision was chosen, return the range of its output with the highest peak."""
    chosen = {*mixed.pinned, *mixed.converted}
    widest = {}
    for node in analysis_of(mixed).simulator.graph.nodes:
        ranges = [mixed.ranges[tensor.name] for tensor in node.outputs if tensor.name in mixed.ranges]
        if node.name in chosen and ranges:
            widest[node.name] = max(ranges, key=lambda found: found.peak)
    return widest


def _draw_limits(axes: Axes, mixed: MixedPrecision) -> None:
    analysis = analysis_of(mixed)
    limits = analysis.simulator.limits
    for height, colour, style, label in (
        (limits.most, ERROR_COLOUR, "-", f"overflow at {limits.most:.5g}"),
        (limits.most / analysis.headroom, ERROR_COLOUR, "--", f"{analysis.headroom:.3g}× headroom"),
        (limits.normal, "grey", ":", f"digits are lost below {limits.normal:.1g}"),
    ):
        if _FLOOR < height < _CEILING:
            axes.axhline(height, color=colour, ls=style, lw=1, label=label)
