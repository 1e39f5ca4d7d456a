"""Preparing pictures for a model, and moving its boxes back to them."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import floor
from typing import NamedTuple

import numpy as np
from PIL import Image

from workbench.graphs.processing.pictures import from_layout, swapped_colours, to_layout
from workbench.graphs.processing.steps import Picture
from workbench.inputs.picture_settings import PictureSettings
from workbench.inputs.tensors import Array

_CUBIC = -0.75  # without antialiasing, as in OpenCV and PyTorch


class _Placement(NamedTuple):
    """A picture's ``size`` once it is resized, and the ``corner`` at which it lies in the model's input."""

    size: tuple[int, int]
    corner: tuple[int, int]


def prepared(pictures: Array, step: Picture) -> Array:
    """Compute a model's input."""
    settings = step.settings
    pixels = from_layout(pictures, step.layout).astype(np.float64)
    pixels = swapped_colours(pixels) if step.bgr else pixels
    if step.size:
        size, (top, left) = _placement(step, *pixels.shape[1:3])
        pixels = _resized(pixels, size, settings)
        margin = max(step.size)
        canvas = np.pad(pixels, [(0, 0), (margin, margin), (margin, margin), (0, 0)], constant_values=settings.fill)
        pixels = canvas[:, margin - top :, margin - left :][:, : step.size[0], : step.size[1]]
    values = (pixels * settings.scale - settings.mean) / settings.std
    return to_layout(values.round().clip(0, 255) if step.dtype == "uint8" else values, step.model_layout).astype(
        step.dtype
    )


def in_picture(boxes: Array, pictures: Array, step: Picture) -> Array:
    """Move boxes from the pixels of the model's input to those of the picture. Rows of zeros stay as they are."""
    if step.size is None:
        return boxes
    sides = from_layout(pictures, step.layout).shape[1:3]
    corners = boxes[..., :4]
    moved = np.clip(unclipped_in_picture(corners, sides, step), 0, np.tile(sides[::-1], 2))
    return np.concatenate([np.where(corners.any(-1, keepdims=True), moved, 0), boxes[..., 4:]], -1).astype(boxes.dtype)


def unclipped_in_picture(boxes: Array, sides: Sequence[int], step: Picture) -> Array:
    """Move boxes to a picture with some height and width, also where they then reach past it."""
    size, corner = _placement(step, *sides)
    ends, lengths, starts = (np.tile(pair[::-1], 2) for pair in (sides, size, corner))
    return np.asarray((boxes - starts) * ends / lengths)


def _placement(step: Picture, height: int, width: int) -> _Placement:
    assert step.size is not None
    settings = step.settings
    target = settings.resize_to or step.size
    factors = Fraction(target[0], height), Fraction(target[1], width)
    if settings.resize == "letterbox":
        rows, columns = (max(floor(side * min(factors) + Fraction(1, 2)), 1) for side in (height, width))
    elif settings.resize == "crop":
        rows, columns = (floor(side * max(factors)) for side in (height, width))
    else:
        rows, columns = target
    top, left = (_start(room, settings) for room in (step.size[0] - rows, step.size[1] - columns))
    return _Placement((rows, columns), (top, left))


def _start(room: int, settings: PictureSettings) -> int:
    if room >= 0:
        return room // 2
    return -round(-room / 2) if settings.rounds_crop else -(-room // 2)


def _resized(pixels: Array, size: tuple[int, int], settings: PictureSettings) -> Array:
    if settings.antialias and settings.interpolation != "nearest":
        method = Image.Resampling[settings.interpolation.upper()]
        planes = np.moveaxis(pixels, -1, 1).reshape(-1, *pixels.shape[1:3]).astype(np.float32)
        resized = np.stack([np.asarray(Image.fromarray(plane).resize(size[::-1], method)) for plane in planes])
        pixels = np.moveaxis(resized.reshape(len(pixels), -1, *size), 1, -1)
    else:
        for axis, length in enumerate(size, 1):
            pixels = np.moveaxis(_sampled(np.moveaxis(pixels, axis, -1), length, settings.interpolation), -1, axis)
    return pixels.clip(0, 255) if settings.interpolation == "bicubic" else pixels


def _sampled(rows: Array, length: int, interpolation: str) -> Array:
    """Resize the last axis from the samples next to each new pixel."""
    old = rows.shape[-1]
    if interpolation == "nearest":
        return rows[..., (2 * np.arange(length) + 1) * old // (2 * length)]
    places = (np.arange(length) + 0.5) * old / length - 0.5
    reach = 1 if interpolation == "bilinear" else 2
    taps = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    away = np.abs(taps - places[:, None])
    near, far = np.polyval([_CUBIC + 2, -_CUBIC - 3, 0, 1], away), _CUBIC * np.polyval([1, -5, 8, -4], away)
    weights = 1 - away if reach == 1 else np.where(away <= 1, near, far)
    return np.asarray((rows[..., taps.clip(0, old - 1)] * weights).sum(-1))
