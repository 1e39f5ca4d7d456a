"""`plot_differences`: choosing the picture that suits a tensor, and the part of it to show."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from workbench.comparison.comparison import Comparison
from workbench.comparison.items.detections import PairedBoxes
from workbench.comparison.tensor_results import OutputComparison, holds_scores
from workbench.errors import InputError, listing
from workbench.inputs.tensors import Array, format_shape, is_float
from workbench.reports import difference_views
from workbench.reports.box_plot import draw_boxes
from workbench.reports.style import NotebookFigure, literal

_SHORTEST_SIGNAL = 1000
_BOXES = "boxes"
_KINDS = {
    "image": difference_views.image,
    "top-k": difference_views.top_k,
    "lines": difference_views.lines,
    "histogram": difference_views.histogram,
    "scatter": difference_views.scatter,
}


@dataclass(frozen=True)
class View:
    """The kind, batch item and channel that a figure shows, and the ``kinds``, ``batches`` and ``channels`` there are.

    ``channel`` is None if three channels are drawn as colours, or if there is nothing to choose.
    """

    kind: str = "lines"
    kinds: tuple[str, ...] = ()
    batch: int = 0
    batches: int = 1
    channel: int | None = None
    channels: int = 1


class DifferenceFigure(NotebookFigure):
    """A figure whose ``view`` says what it shows, so that a widget can offer the other choices."""

    view = View()


def plot_differences(
    result: Comparison,
    *,
    output: str | None = None,
    kind: str | None = None,
    batch: int | None = None,
    channel: int | None = None,
) -> Figure:
    """Draw one tensor of both sides, and their difference.

    Args:
        result: What `compare` returned.
        output: The name of an output or a layer. By default, the output that differs most.
        kind: ``boxes``, ``image``, ``top-k``, ``lines``, ``histogram`` or ``scatter``. By default, what suits it.
        batch: The item of the batch to show, by default the one with the largest error. For ``boxes``, it counts the
            pictures of all batches.
        channel: The same for an image's or a sound's channel, or for a position in a sequence of scores.
    """
    if output is None and not result.outputs:
        raise InputError(f"There is nothing to plot. {result.reason}", code="nothing-to-do")
    if kind is not None and kind not in (_BOXES, *_KINDS):
        raise InputError(f"There is no kind {kind!r}; the kinds are {listing([_BOXES, *_KINDS])}.", code="unknown-name")
    item = max(result.outputs, key=severity) if output is None else result.values(output)
    figure = DifferenceFigure(10, 4.8)
    headline = literal(f"{item.verdict}: {item.name} {item.reason}", 120)
    title = f"{headline}\non {literal(item.trial, 90)}"
    pictures = [boxes for boxes in result.detections if item.name in boxes.outputs]
    kinds = (_BOXES, *_kinds_for(item)) if pictures else _kinds_for(item)
    if not kinds or item.candidate is None:
        figure.suptitle(title, fontsize=11)
        text = f"These values can't be drawn against each other.\n{result.candidate}\nagainst {result.reference}"
        figure.text(0.5, 0.5, literal(text, 300), ha="center")
        return figure
    kind = kind or kinds[0]
    if kind not in kinds:
        shape = format_shape(item.reference.shape)
        raise InputError(
            f"{item.name} of shape {shape} can be drawn as {listing(kinds)}, not as {kind}.", code="bad-option"
        )
    if kind == _BOXES:
        batch = _worst_picture(pictures, item) if batch is None else batch
        _check_index("batch", batch, len(pictures), kind)
        figure.view = View(kind, kinds, batch, len(pictures))
        which = f", picture {pictures[batch].picture}" if any(boxes.picture for boxes in pictures) else ""
        figure.suptitle(f"{headline}\nboxes on {literal(pictures[batch].trial, 90)}{which}", fontsize=11)
        draw_boxes(figure, result, pictures[batch])
        return figure
    reference, candidate = (_by_batch_and_channel(side, kind) for side in (item.reference, item.candidate))
    view = figure.view = _view(reference, candidate, View(kind, kinds), batch, channel)
    figure.suptitle(", ".join([title, *_describe_part(view)]), fontsize=11)
    part = (view.batch, slice(None) if view.channel is None else view.channel)
    labels = literal(result.reference, 60), literal(result.candidate, 60)
    with np.errstate(all="ignore"):
        sides = difference_views.Sides(reference[part].astype(float), candidate[part].astype(float), *labels)
        _KINDS[kind](figure, sides)
    return figure


def severity(item: OutputComparison) -> tuple[bool, float]:
    """Return a sort key that ranks mismatches above other outputs, and then larger errors above smaller ones."""
    return item.verdict == "mismatch", item.relative_l2 or 0


def _worst_picture(pictures: Sequence[PairedBoxes], item: OutputComparison) -> int:
    """Choose the first picture with a box that has no partner, or else that of a mismatch, or the first with a box."""

    def interest(boxes: PairedBoxes) -> tuple[bool, ...]:
        is_wrong = item.verdict == "mismatch" and boxes.trial == item.trial
        return bool(boxes.missed or boxes.extra), is_wrong, bool(boxes.pairs)

    return pictures.index(max(pictures, key=interest))


def _describe_part(view: View) -> list[str]:
    """Name the batch item and the channel that are shown, where there are several."""
    words = []
    if view.batches > 1:
        words.append(f"batch {view.batch}")
    if view.channels > 1 and view.channel is not None:
        noun = "position" if view.kind == "top-k" else "channel"
        words.append(f"{noun} {view.channel}")
    return words


def _kinds_for(item: OutputComparison) -> tuple[str, ...]:
    """List the kinds that can show a tensor, the best first."""
    reference, candidate = item.reference, item.candidate
    shape = reference.shape
    if candidate is None or candidate.shape != shape or not reference.size:
        return ()
    if not all(is_float(side) or side.dtype.kind in "iub" for side in (reference, candidate)):
        return ()
    kinds = ["lines"]
    if _can_be_image(shape):
        kinds.append("image")
    if is_float(reference) and shape and shape[-1] > 1:
        kinds.append("top-k")
    return tuple(dict.fromkeys([_best_kind(item), *kinds, "histogram", "scatter"]))


def _best_kind(item: OutputComparison) -> str:
    shape = item.reference.shape
    if holds_scores(item) and shape[-1] <= 300_000:
        may_be_sound = len(shape) == 2 and shape[-1] > 22_000 and "logit" not in item.name
        if not may_be_sound:
            return "top-k"
    if _can_be_image(shape) and (len(shape) > 3 or min(shape[-2:]) >= 8):
        return "image"
    return "lines"


def _can_be_image(shape: tuple[int, ...]) -> bool:
    height_and_width = shape[1:3] if _has_colours_last(shape) else shape[-2:]
    return len(shape) >= 2 and min(height_and_width) >= 2


def _has_colours_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[3] <= 4 < min(shape[1:3])


def _by_batch_and_channel(array: Array, kind: str) -> Array:
    """Reshape a tensor to the axes batch and channel, followed by those that the picture draws."""
    is_signal = kind == "lines" and array.ndim > 0 and array.shape[-1] >= _SHORTEST_SIGNAL
    if kind not in ("image", "top-k") and not is_signal:
        return array.reshape(1, 1, -1)
    if kind == "image" and _has_colours_last(array.shape):
        array = array.transpose(0, 3, 1, 2)
    drawn = 2 if kind == "image" else 1
    outer = array.shape[:-drawn]
    return array.reshape(math.prod(outer[:1]), math.prod(outer[1:]), *array.shape[-drawn:])


def _view(reference: Array, candidate: Array, view: View, batch: int | None, channel: int | None) -> View:
    """Check the chosen batch item and channel, and default to those with the largest error."""
    batches, channels = reference.shape[:2]
    _check_index("batch", batch, batches, view.kind)
    _check_index("channel", channel, channels, view.kind)
    if batch is None:
        batch = int(np.argmax([_errors(*pair).max() for pair in zip(reference, candidate, strict=True)]))
    if channel is None and not (view.kind == "image" and channels == 3):
        channel = int(_errors(reference[batch], candidate[batch]).argmax())
    return View(view.kind, view.kinds, batch, batches, channel, channels)


def _check_index(name: str, index: int | None, size: int, kind: str) -> None:
    if index is not None and not (isinstance(index, numbers.Integral) and 0 <= index < size):
        raise InputError(
            f"As {kind}, this tensor has the {name} numbers 0 to {size - 1}, not {index!r}.", code="bad-option"
        )


def _errors(reference: Array, candidate: Array) -> Array:
    """Return each channel's largest error."""
    sizes = np.abs(difference_views.difference(reference.astype(float), candidate.astype(float)))
    return np.asarray(np.nan_to_num(sizes, nan=np.inf).reshape(len(sizes), -1).max(axis=1))
