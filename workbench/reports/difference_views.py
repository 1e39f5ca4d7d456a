"""The ways to draw two arrays against each other."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.inputs.tensors import Array
from workbench.reports.style import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR

_MOST_POINTS = 2000
_FEW_POINTS = 50  # up to this many are drawn with markers
_MOST_PIXELS = 256
_TOP_CLASSES = 5
_NON_FINITE = "NaN or infinite on one side"
_LARGEST_DRAWN = 1e300


@dataclass(frozen=True)
class Sides:
    """Two arrays of one shape, and the labels of the runners that computed them."""

    reference: Array
    candidate: Array
    reference_label: str
    candidate_label: str


def difference(reference: Array, candidate: Array) -> Array:
    """Subtract, counting equal infinities and NaN on both sides as no difference."""
    with np.errstate(all="ignore"):
        alike = (reference == candidate) | (np.isnan(reference) & np.isnan(candidate))
        return np.where(alike, 0, candidate - reference)


def image(figure: Figure, sides: Sides) -> None:
    """Draw both on one scale, and the difference. Three channels are drawn as colours, and NaN as magenta."""
    reference, candidate = sides.reference, sides.candidate
    error = difference(reference, candidate)
    low, high = _range(reference) if np.isfinite(reference).any() else _range(candidate)
    is_colour = error.ndim == 3
    if is_colour:
        error = np.take_along_axis(error, np.nan_to_num(np.abs(error), nan=np.inf).argmax(axis=0)[None], 0)[0]
    height, width = error.shape
    look = {
        "aspect": "equal" if 0.2 < height / width < 5 else "auto",
        "extent": (-0.5, width - 0.5, height - 0.5, -0.5),
    }
    figure.set_figheight(figure.get_figheight() + 0.5)  # the layout leaves no room for titles above fixed aspects
    panes = figure.subplots(1, 3, sharex=True, sharey=True)
    titles = f"reference\n{sides.reference_label}", f"candidate\n{sides.candidate_label}", "difference"
    for axes, title in zip(panes, titles, strict=True):
        axes.set_title("\n".join(textwrap.fill(line, 42) for line in title.splitlines()), fontsize=9)
        axes.locator_params(integer=True)
    for axes, values in zip(panes, (reference, candidate), strict=False):
        if is_colour:
            values = np.moveaxis((values - low) / (high - low), 0, -1)
            values = np.where(np.isfinite(values).all(axis=-1, keepdims=True), values.clip(0, 1), (1, 0, 1))
        drawn = axes.imshow(values, cmap=_colours("viridis"), vmin=low, vmax=high, interpolation="nearest", **look)
    # Colours need no scale, but its room keeps the three pictures level.
    figure.colorbar(drawn, ax=panes[:2], location="bottom", shrink=0.5, aspect=30).ax.set_visible(not is_colour)
    error = _worst_of_each_block(error)
    limit = _range(np.abs(error))[1] if np.nan_to_num(error, posinf=0, neginf=0).any() else 1
    drawn = panes[2].imshow(error, cmap=_colours("RdBu_r"), vmin=-limit, vmax=limit, interpolation="nearest", **look)
    figure.colorbar(drawn, ax=panes[2], location="bottom", aspect=30, ticks=(-limit, 0, limit), format="%.2g")


def top_k(figure: Figure, sides: Sides) -> None:
    """Draw the scores of the classes that either side ranks highest."""
    both = sides.reference, sides.candidate
    best = [np.argsort(-np.nan_to_num(side, nan=-np.inf), kind="stable")[:_TOP_CLASSES] for side in both]
    classes = list(dict.fromkeys(np.concatenate(best).tolist()))
    axes = figure.subplots()
    places = np.arange(len(classes))
    looks = (-0.2, REFERENCE_COLOUR, sides.reference_label), (0.2, CANDIDATE_COLOUR, sides.candidate_label)
    for side, (shift, colour, label) in zip(both, looks, strict=True):
        heights = np.nan_to_num(side[classes], posinf=0, neginf=0)
        bars = axes.bar(places + shift, heights, 0.4, color=colour, label=label)
        axes.bar_label(bars, [f"{score:.4g}" for score in side[classes]], fontsize=8)
    axes.set_xticks(places, list(map(str, classes)))
    axes.margins(y=0.1)
    axes.set(
        xlabel=f"class: the best is {best[0][0]} in the reference, and {best[1][0]} in the candidate", ylabel="score"
    )
    _legend(axes)


def lines(figure: Figure, sides: Sides) -> None:
    """Draw one over the other, and the difference below."""
    reference, candidate = sides.reference, sides.candidate
    error = difference(reference, candidate)
    values, errors = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    worst = _peaks(np.abs(error))
    few = len(worst) <= _FEW_POINTS
    looks = (
        (reference, "o-", REFERENCE_COLOUR, 1.4, sides.reference_label),
        (candidate, "x--", CANDIDATE_COLOUR, 0.8, sides.candidate_label),
    )
    for side, style, colour, width, label in looks:
        shown = np.unique([worst, _peaks(side), _peaks(-side)])  # a sound keeps its outline
        values.plot(shown, side[shown], style if few else "-", color=colour, lw=width, label=label, alpha=0.85)
    values.set_ylabel("value")
    _legend(values)
    finite = np.isfinite(error[worst])
    errors.axhline(0, color="grey", lw=0.6)
    errors.vlines(worst[finite], 0, error[worst[finite]], color=ERROR_COLOUR, lw=6 if few else 1)
    if not finite.all():
        errors.plot(worst[~finite], np.zeros((~finite).sum()), "kx", label=_NON_FINITE)
        errors.legend(fontsize=9)
    errors.set(xlabel="element", ylabel="difference")
    errors.locator_params("x", integer=True)
    if len(worst) < len(error):
        errors.set_title(f"the worst of every {-(-len(error) // _MOST_POINTS):,} elements", fontsize=9, loc="right")


def histogram(figure: Figure, sides: Sides) -> None:
    """Count the errors by size."""
    sizes = np.abs(difference(sides.reference, sides.candidate))
    axes = figure.subplots()
    drawn = sizes[np.isfinite(sizes) & (sizes > 0)].clip(1 / _LARGEST_DRAWN, _LARGEST_DRAWN)
    if drawn.size:
        counts, edges = np.histogram(drawn, np.geomspace(drawn.min() / 1.2, drawn.max() * 1.2, 60))
        axes.stairs(counts, edges, fill=True, color=ERROR_COLOUR)
        axes.set(xscale="log", yscale="log")
        axes.set_ylim(bottom=0.7)
    axes.set(xlabel=f"absolute difference of {sides.candidate_label} from {sides.reference_label}", ylabel="elements")
    axes.set_title(
        f"{np.count_nonzero(sizes == 0):,} of {sizes.size:,} are equal{_non_finite_note(sizes)}",
        fontsize=9,
        loc="right",
    )


def scatter(figure: Figure, sides: Sides) -> None:
    """Draw each element's two values as a point, and its error against its size."""
    error = difference(sides.reference, sides.candidate)
    shown = np.union1d(_peaks(np.abs(error)), np.arange(0, error.size, error.size // _MOST_POINTS + 1))
    values, errors = figure.subplots(1, 2)
    size = 20 if len(shown) <= _FEW_POINTS else 5
    values.scatter(sides.reference[shown], sides.candidate[shown], size, color=REFERENCE_COLOUR, alpha=0.6, lw=0)
    low = _range(sides.reference)[0]
    values.axline((low, low), slope=1, color="grey", lw=0.6)
    values.set(xlabel=f"reference: {sides.reference_label}", ylabel=f"candidate: {sides.candidate_label}")
    errors.scatter(sides.reference[shown], error[shown], size, color=ERROR_COLOUR, alpha=0.6, lw=0)
    errors.axhline(0, color="grey", lw=0.6)
    errors.set(xlabel="reference", ylabel="difference")
    among = ", the worst among them" if len(shown) < error.size else ""
    errors.set_title(
        f"{len(shown):,} of {error.size:,} elements{among}{_non_finite_note(error)}", fontsize=9, loc="right"
    )


def _non_finite_note(errors: Array) -> str:
    number = errors.size - np.count_nonzero(np.isfinite(errors))
    return f"; {number:,} are {_NON_FINITE}" if number else ""


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)


def _colours(name: str) -> mpl.colors.Colormap:
    return mpl.colormaps[name].with_extremes(bad="magenta")


def _range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)].clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if low < high else (low - (abs(low) or 1), high)


def _peaks(values: Array) -> Array:
    """Split a long array into stretches, and return the index of the largest value, or of a NaN, in each."""
    stretch = -(-len(values) // _MOST_POINTS)
    rows = np.pad(values, (0, -len(values) % stretch), constant_values=-np.inf).reshape(-1, stretch)
    return np.asarray(np.arange(len(rows)) * stretch + rows.argmax(axis=1))


def _worst_of_each_block(error: Array) -> Array:
    """Shrink a picture to what a screen shows, keeping each block's largest error so that no wrong pixel is lost."""
    for _ in range(2):
        step = -(-len(error) // _MOST_PIXELS)
        blocks = np.pad(error, ((0, -len(error) % step), (0, 0))).reshape(-1, step, error.shape[1])
        error = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], 1)[:, 0].T
    return error
