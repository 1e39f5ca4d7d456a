"""`plot_ranges`: the size of each node's results, against what half precision holds."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from workbench.errors import InputError
from workbench.precision.mixed_precision import MixedPrecision, analysis_of
from workbench.reports.style import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR, NotebookFigure, literal

_FLOOR, _CEILING = 1e-10, 1e12  # a mask's 1e38 would squeeze all else into a line


def plot_ranges(mixed: MixedPrecision, *, node: str | None = None) -> Figure:
    """Draw each node's results from their usual size to their peak, in the order of the graph.

    Args:
        mixed: What `find_precision` returned.
        node: One to mark.
    """
    if not isinstance(mixed, MixedPrecision):
        raise InputError("plot_ranges takes what wb.find_precision returns.", code="wrong-argument-type")
    simulator, chosen = analysis_of(mixed).simulator, {*mixed.pinned, *mixed.converted}
    if node is not None:
        mixed.graph.node(node)
    seen = {
        item.name: max(ranges, key=lambda found: found.peak)
        for item in simulator.graph.nodes
        if item.name in chosen and (ranges := [mixed.ranges[t.name] for t in item.outputs if t.name in mixed.ranges])
    }
    peaks = np.clip([item.peak for item in seen.values()], _FLOOR, _CEILING)
    usual = np.clip([item.usual for item in seen.values()], _FLOOR, _CEILING)
    figure = NotebookFigure(10, 3.8)
    axes, limits, is_kept = (
        figure.subplots(),
        simulator.limits,
        np.array([name in mixed.reasons for name in seen], bool),
    )
    for wanted, marker, colour, label in (
        (~is_kept, "o", REFERENCE_COLOUR, f"runs in {simulator.short}"),
        (is_kept, "^", CANDIDATE_COLOUR, "kept in fp32"),
    ):
        if (places := np.flatnonzero(wanted)).size:
            axes.vlines(places, usual[places], peaks[places], colour, lw=min(2, 300 / len(seen)), alpha=0.6)
            axes.scatter(places, peaks[places], 40 if len(seen) < 60 else 14, colour, marker=marker, label=label, lw=0)
    safe = limits.most / analysis_of(mixed).headroom
    lines = (
        (limits.most, ERROR_COLOUR, "-", f"overflow at {limits.most:.5g}"),
        (safe, ERROR_COLOUR, "--", f"{analysis_of(mixed).headroom:.3g}× headroom"),
        (limits.normal, "grey", ":", f"digits are lost below {limits.normal:.1g}"),
    )
    for height, colour, style, label in (line for line in lines if _FLOOR < line[0] < _CEILING):
        axes.axhline(height, color=colour, ls=style, lw=1, label=label)
    if node is not None and node in seen:
        axes.axvline(list(seen).index(node), color="black", lw=0.8, ls="--", label=literal(node, 40))
    cut = f" (cut at {_CEILING:.0g})" * bool((peaks == _CEILING).any())
    axes.set(yscale="log", xlabel="node, in the order of the graph", ylabel=f"median to peak{cut}")
    axes.locator_params("x", integer=True)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    axes.set_title(f"Magnitudes, measured in fp32\n{literal(mixed.reason, 135)}", fontsize=9)
    return figure
