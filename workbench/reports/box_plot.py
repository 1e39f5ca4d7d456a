"""Drawing both sides' boxes and masks on the picture that they were detected in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from workbench.comparison.comparison import Comparison, evidence_of
from workbench.comparison.items.detections import Detection, PairedBoxes
from workbench.display import count
from workbench.graphs.processing.pictures import from_layout, layout_of_shape, swapped_colours
from workbench.graphs.processing.record import read_steps
from workbench.graphs.processing.steps import Picture
from workbench.inputs.tensors import Array, is_float
from workbench.reports.style import CANDIDATE_COLOUR, ERROR_COLOUR, REFERENCE_COLOUR, literal
from workbench.runners.processed.pictures import unclipped_in_picture

_MOST_DRAWN = 100  # pairs, and as many of the missed and of the extra ones
_MOST_NAMED = 12
_MOST_LISTED = 9
_MOST_PIXELS = 1000
_SMALLEST_PICTURE = 8


class _Look(NamedTuple):
    colour: str
    line: str
    width: float


_REFERENCE, _CANDIDATE = _Look(REFERENCE_COLOUR, "-", 2), _Look(CANDIDATE_COLOUR, "--", 1.4)
_MISSED, _EXTRA = _Look(ERROR_COLOUR, "-", 3), _Look("#cc79a7", "--", 3)


def draw_boxes(figure: Figure, result: Comparison, boxes: PairedBoxes) -> None:
    """Draw the picture with all boxes, and beside it list those that have no partner."""
    axes, side = figure.subplots(1, 2, width_ratios=(3, 2))
    picture, step = _picture_of(result, boxes)
    groups = {
        f"reference: {literal(result.reference, 48)}": ([pair[0] for pair in boxes.pairs], _REFERENCE),
        f"candidate: {literal(result.candidate, 48)}": ([pair[1] for pair in boxes.pairs], _CANDIDATE),
        "missed: only in the reference": (boxes.missed, _MISSED),
        "extra: only in the candidate": (boxes.extra, _EXTRA),
    }
    if picture is not None:
        height, width = picture.shape[:2]
        stride = -(-max(height, width) // _MOST_PIXELS)
        axes.imshow(_as_colours(picture[::stride, ::stride]), extent=(0, width, height, 0))
    for detections, look in groups.values():
        drawn = [item for item in detections[:_MOST_DRAWN] if np.isfinite(item.box).all()]
        _draw_group(axes, drawn, look)
        if picture is not None:
            _draw_masks(axes, drawn, look, picture.shape[:2], step)
    if picture is None:
        axes.autoscale()
        axes.invert_yaxis()
    else:
        axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_aspect("equal")
    side.axis("off")
    side.legend(
        [_rectangle((0, 0, 1, 1), look) for _, look in groups.values()],
        groups,
        loc="upper left",
        frameon=False,
        fontsize=8,
    )
    side.text(0.03, 0.76, "\n".join(_listed(boxes)), va="top", fontsize=8, linespacing=1.35)


def _draw_group(axes: Axes, detections: Sequence[Detection], look: _Look) -> None:
    for number, item in enumerate(detections):
        axes.add_patch(_rectangle(item.box, look))
        words = [str(round(value, 2)) for value in (item.label, item.score) if value is not None]
        if words and number < _MOST_NAMED and look is not _CANDIDATE:
            ground = {"facecolor": look.colour, "pad": 1, "lw": 0}
            corner = (item.box[0], item.box[3 if look is _EXTRA else 1])
            axes.text(*corner, ": ".join(words), color="white", fontsize=7, va="center", bbox=ground, clip_on=True)


def _rectangle(box: Sequence[float], look: _Look) -> Rectangle:
    left, top, right, bottom = box
    return Rectangle(
        (left, top), right - left, bottom - top, fill=False, color=look.colour, ls=look.line, lw=look.width
    )


def _draw_masks(
    axes: Axes, detections: Sequence[Detection], look: _Look, sides: Sequence[int], step: Picture | None
) -> None:
    """Tint what the masks cover. One that has neither the picture's size nor the input's lies in its box."""
    for item in detections[:_MOST_NAMED]:
        if item.mask is None:
            return
        frame = np.array([0, 0, *item.mask.shape[::-1]])
        if step and item.mask.shape == step.size:
            frame = unclipped_in_picture(frame, sides, step)
        elif item.mask.shape != tuple(sides):
            frame = np.array(item.box)
        left, top, right, bottom = frame.tolist()
        if left < right and top < bottom:
            stride = -(-max(item.mask.shape) // _MOST_PIXELS)
            tint = (item.mask[::stride, ::stride, None] > 0.5) * np.array(to_rgba(look.colour, 0.35), np.float32)
            axes.imshow(tint, extent=(left, right, bottom, top), interpolation="nearest")


def _listed(boxes: PairedBoxes) -> list[str]:
    least = min((overlap for *_, overlap in boxes.pairs), default=None)
    lines = [count(len(boxes.pairs), "pair") + ("" if least is None else f", overlapping by {least:.1%} or more")]
    if len(boxes.pairs) > _MOST_DRAWN:
        lines.append(f"The first {_MOST_DRAWN} are drawn.")
    for kind, detections in (("missed", boxes.missed), ("extra", boxes.extra)):
        lines.append(f"{len(detections):,} {kind}")
        lines += [f"    {item}" for item in detections[:_MOST_LISTED]]
        if len(detections) > _MOST_LISTED:
            lines.append("    …")
    return lines


def _picture_of(result: Comparison, boxes: PairedBoxes) -> tuple[Array | None, Picture | None]:
    """Find the picture among the inputs, as height × width × channels, and the step that has prepared it."""
    evidence = evidence_of(result)
    assert evidence is not None
    step = next((step for step in read_steps(evidence.processing) if isinstance(step, Picture)), None)
    arrays = next(trial.batch.arrays for trial, _ in evidence.runs if trial.batch.label == boxes.trial)
    pictures: list[Array] = []
    for array in arrays.values():
        layout = layout_of_shape(array.shape)
        if layout and (is_float(array) or array.dtype == np.uint8):
            pictures += [item for item in from_layout(array, layout) if min(item.shape[:2]) >= _SMALLEST_PICTURE]
    if boxes.picture >= len(pictures):
        return None, step
    return swapped_colours(pictures[boxes.picture]) if step and step.bgr else pictures[boxes.picture], step


def _as_colours(picture: Array) -> Array:
    """Scale to the range from 0 to 1. A normalised picture is stretched to that."""
    values = np.nan_to_num(picture[..., :3].astype(np.float32), posinf=0, neginf=0)
    low, high = (0, 255) if picture.dtype == np.uint8 else (min(values.min(), 0), max(values.max(), 1))
    return np.broadcast_to((values - low) / (high - low), (*values.shape[:2], 3))
