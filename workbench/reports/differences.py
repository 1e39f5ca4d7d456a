"""The picture of how one output differs."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.comparison.figures import OutputComparison
from workbench.comparison.results import Comparison
from workbench.errors import InputError
from workbench.inputs.tensors import Array
from workbench.reports.figures import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR, NotebookFigure, literal

_MOST_POINTS = 2000
_FEW_POINTS = 50


def plot_differences(result: Comparison, *, output: str | None = None) -> Figure:
    """Draw one output of both sides, and their difference.

    Args:
        result: What `compare` returned.
        output: The output's name. By default, the one that differs most.
    """
    if not result.outputs:
        raise InputError(f"There is nothing to plot. {result.reason}")
    worst = max(result.outputs, key=lambda item: (item.verdict == "mismatch", item.relative_l2 or 0))
    item = worst if output is None else result.output(output)
    figure = NotebookFigure(10, 4.8)
    figure.suptitle(literal(f"{item.verdict}: {item.name} {item.reason}\non {item.trial}", 200), fontsize=11)
    values, errors = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    sides = _as_numbers(item)
    if sides is None:
        for axes in (values, errors):
            axes.set_axis_off()
        text = f"These values can't be drawn against each other.\n{result.candidate}\nagainst {result.reference}"
        values.text(0.5, 0.5, literal(text, 300), ha="center")
    else:
        _draw(values, errors, *sides, result)
        errors.set_xlabel(literal(f"element of {item.name}, flattened"))
    return figure


def _as_numbers(item: OutputComparison) -> tuple[Array, Array] | None:
    reference, candidate = item.reference, item.candidate
    if candidate is None or candidate.shape != reference.shape or reference.size == 0:
        return None
    if "O" in (reference.dtype.kind, candidate.dtype.kind):
        return None
    return reference.astype(float).ravel(), candidate.astype(float).ravel()


def _draw(values: Axes, errors: Axes, reference: Array, candidate: Array, result: Comparison) -> None:
    with np.errstate(invalid="ignore"):
        difference = candidate - reference
    alike = (reference == candidate) | (np.isnan(reference) & np.isnan(candidate))
    difference[alike] = 0
    shown = _worst_of_each_stretch(difference)
    few = len(shown) <= _FEW_POINTS
    values.plot(shown, reference[shown], "o-" if few else "-", color=REFERENCE_COLOUR, lw=1.4, label=result.reference)
    values.plot(shown, candidate[shown], "x--" if few else "--", color=CANDIDATE_COLOUR, lw=1, label=result.candidate)
    values.set_ylabel("value")
    values.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)

    broken = shown[~np.isfinite(difference[shown])]
    finite = np.setdiff1d(shown, broken)
    errors.axhline(0, color="grey", lw=0.6)
    errors.vlines(finite, 0, difference[finite], color=ERROR_COLOUR, lw=6 if few else 1)
    if broken.size:
        errors.plot(broken, np.zeros(broken.size), "kx", label="NaN or infinite on one side")
        errors.legend(fontsize=9)
    errors.set_ylabel("difference")
    errors.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if len(shown) < len(difference):
        errors.set_title(
            f"the worst of every {-(-len(difference) // _MOST_POINTS):,} elements", fontsize=9, loc="right"
        )


def _worst_of_each_stretch(difference: Array) -> Array:
    """Thin a long tensor out so that no outlier is lost."""
    stretch = -(-len(difference) // _MOST_POINTS)
    size = np.nan_to_num(np.abs(difference), nan=np.inf)
    rows = np.pad(size, (0, -len(size) % stretch), constant_values=-1).reshape(-1, stretch)
    return np.asarray(np.arange(len(rows)) * stretch + rows.argmax(axis=1))
