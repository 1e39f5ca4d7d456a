"""Where a picture lies in a model's input. Sizes are computed with integers, so that no runtime rounds differently."""

from __future__ import annotations

from typing import NamedTuple

from workbench.edits.builder.formulas import FLOAT, along, arange, concatenate, filter_weight, stack, where
from workbench.edits.builder.terms import Term, as_term
from workbench.graphs.processing.steps import Picture, PictureLayout
from workbench.inputs.picture_settings import PictureSettings

_CUBIC, _ANTIALIASED_CUBIC = -0.75, -0.5  # as in OpenCV, and as in Pillow


class Span(NamedTuple):
    """One axis. The picture's ``old`` pixels become ``new`` ones, which begin at ``start`` of the input's ``size``."""

    old: Term
    new: Term
    start: Term
    size: int


def sides_of(pictures: Term, layout: PictureLayout) -> list[Term]:
    """Return the height and the width."""
    return [as_term(pictures.builder, pictures.shape[layout.index(axis)]) for axis in "HW"]


def spans_of(pictures: Term, step: Picture) -> list[Span]:
    """Place the height and the width."""
    assert step.size is not None
    settings, olds = step.settings, sides_of(pictures, step.layout)
    news = [olds[0].like(size) for size in settings.resize_to or step.size]
    if settings.resize != "stretch":
        (height, width), (rows, columns) = olds, news
        follows_height = (
            (rows * width < columns * height) if settings.resize == "letterbox" else (rows * width > columns * height)
        )
        above, below = where(follows_height, rows, columns), where(follows_height, height, width)
        half = below if settings.resize == "letterbox" else 0
        news = [((2 * old * above + half) // (2 * below)).op("Max", 1) for old in olds]
    starts = [_start(size - new, settings) for size, new in zip(step.size, news, strict=True)]
    return list(map(Span, olds, news, starts, step.size))


def _start(room: Term, settings: PictureSettings) -> Term:
    cut = (-room).op("Max", 0)
    rounding = (cut % 4) // 3 if settings.rounds_crop else 0  # 1.5 becomes 2, and 0.5 becomes 0
    return room.op("Max", 0) // 2 - (cut // 2 + rounding)


def resized(pixels: Term, axis: int, span: Span, settings: PictureSettings) -> Term:
    """Resize one axis. Only the pixels that lie in the input are computed, so the result's size is fixed."""
    new_pixels = (arange(pixels.builder, span.size) - span.start).clip(0, span.new - 1)
    centres = (2 * new_pixels + 1) * span.old  # an old pixel is 2 * span.new wide in these units
    if settings.interpolation == "nearest":
        return pixels.take(centres // (2 * span.new), axis)
    is_cubic = settings.interpolation == "bicubic"

    def weights(old_pixels: Term, unit: Term, a: float) -> Term:
        distance = abs((2 * old_pixels + 1) * span.new - centres).cast(FLOAT) / (2 * unit).cast(FLOAT)
        return filter_weight(distance, a if is_cubic else None)

    if settings.antialias:
        old_pixels = arange(pixels.builder, span.old).unsqueeze(1)
        matrix = weights(old_pixels, span.old.op("Max", span.new), _ANTIALIASED_CUBIC)
        return (pixels.moveaxis(axis, -1) @ (matrix / matrix.reduce("Sum", 0))).moveaxis(-1, axis)
    after = (centres + span.new) // (2 * span.new)
    reach = 2 if is_cubic else 1
    taps = [after + offset for offset in range(-reach, reach)]
    first, *others = (
        pixels.take(tap.clip(0, span.old - 1), axis) * along(weights(tap, span.new, _CUBIC), axis, pixels.rank)
        for tap in taps
    )
    return sum(others, first)


def with_bars(pixels: Term, axis: int, span: Span, fill: float) -> Term:
    """Fill what the picture doesn't cover along one axis."""
    places = arange(pixels.builder, span.size) - span.start
    return where(along((places >= 0) & (places < span.new), axis, pixels.rank), pixels, fill)


def in_picture(boxes: Term, pictures: Term, step: Picture) -> Term:
    """Move boxes from the pixels of the model's input to those of the picture. Rows of zeros are padding, and stay."""
    if step.size is None:
        return boxes
    down, across = spans_of(pictures, step)
    old, new, start = (stack([x, y, x, y], 0).cast(FLOAT) for x, y in zip(across[:3], down[:3], strict=True))
    axis = boxes.rank - 1
    corners = (boxes if boxes.fixed_shape[axis] == 4 else boxes.slice(axis, 0, 4)).cast(FLOAT)
    moved = ((corners - start) * (old / new)).clip(0, old)
    moved = where(abs(corners).reduce("Max", axis, keepdims=True) > 0, moved, 0).cast(boxes.dtype)
    return moved if boxes.fixed_shape[axis] == 4 else concatenate([moved, boxes.slice(axis, 4)], axis)
