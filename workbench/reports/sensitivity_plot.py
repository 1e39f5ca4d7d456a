"""`plot_sensitivity`: what quantizing each layer costs, and the error against the share that is quantized."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from workbench.errors import InputError
from workbench.precision.quantizing.result import Quantized, judge_of
from workbench.reports.style import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR, NotebookFigure, literal


def plot_sensitivity(quantized: Quantized, *, node: str | None = None) -> Figure:
    """Draw the error that each layer causes alone, and how the error grows with the share that is quantized.

    Args:
        quantized: What `quantize` returned.
        node: The name of a layer to mark.
    """
    if not isinstance(quantized, Quantized):
        raise InputError("plot_sensitivity takes what wb.quantize returns.", code="wrong-argument-type")
    if node is not None:
        quantized.graph.node(node)  # raises for an unknown name
    figure = NotebookFigure(10, 3.8)
    by_layer, by_share = figure.subplots(1, 2, width_ratios=(3, 2))
    _draw_layers(by_layer, quantized, node)
    _draw_curve(by_share, quantized)
    figure.suptitle(literal(quantized.reason, 150), fontsize=9)
    return figure


def _draw_layers(axes: Axes, quantized: Quantized, marked: str | None) -> None:
    names = list(quantized.sensitivity)
    errors = np.array([item.error for item in quantized.sensitivity.values()])
    is_kept = np.array([name in quantized.reasons for name in names], bool)
    for wanted, colour, hatch, label in (
        (~is_kept, REFERENCE_COLOUR, "", quantized.edit.dtype),
        (is_kept, CANDIDATE_COLOUR, "//", "left out"),
    ):
        if wanted.any():
            axes.bar(np.flatnonzero(wanted), errors[wanted], color=colour, hatch=hatch, label=label)
    if marked in names:
        axes.axvline(names.index(marked), color="black", lw=0.8, ls="--", label=literal(marked, 45))
    axes.set(xlabel="layer, in the order of the graph", ylabel="relative L2 error when it alone is quantized")
    axes.yaxis.label.set_fontsize(9)
    axes.locator_params("x", integer=True)
    axes.margins(y=0.3)
    if names:
        axes.legend(loc="upper center", ncols=3, frameon=False, fontsize=8)


def _draw_curve(axes: Axes, quantized: Quantized) -> None:
    study = judge_of(quantized).study
    if quantized.metric is None:
        layers = sorted(quantized.sensitivity.values(), key=lambda item: item.error**2 / (item.share or 1e-12))
        shares, squares = np.cumsum([(0, 0), *((item.share, item.error**2) for item in layers)], 0).T
        own = np.sqrt(sum(quantized.sensitivity[name].error ** 2 for name in quantized.converted))
        factor = quantized.error / own if own and np.isfinite(quantized.error) else 1
        axes.plot(shares, factor * np.sqrt(squares), color=REFERENCE_COLOUR, lw=1.2, label="predicted")
    axes.plot(*np.transpose(study.curve), "o", color=REFERENCE_COLOUR, ms=4, label="measured", clip_on=False)
    loss = quantized.metric.drop if quantized.metric else quantized.error
    axes.plot(
        quantized.share,
        loss,
        "*",
        color=CANDIDATE_COLOUR,
        mec="black",
        mew=0.5,
        ms=14,
        label="this choice",
        clip_on=False,
    )
    axes.axhline(study.goal.tolerance, color=ERROR_COLOUR, lw=1, ls="--", label="tolerance")
    what = f"drop of {literal(quantized.metric.name, 30)}" if quantized.metric else "relative L2 error"
    axes.set(xlabel=f"multiply-adds in {quantized.edit.dtype}", ylabel=what, xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize=8)
