"""Pictures of simple shapes, which the demo detector was trained on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from workbench.inputs.tensors import Array

SHAPES = ("ellipse", "rectangle", "triangle")
_LEAST_CONTRAST = 70
_TRIES = 50


class Scene(NamedTuple):
    """A ``picture``, the ``boxes`` of its shapes as left, top, right and bottom, and their ``labels``."""

    picture: Image.Image
    boxes: Array
    labels: Array


def draw_scene(rng: np.random.Generator, shapes: int, width: int, height: int) -> Scene:
    """Draw shapes that don't touch each other, on a softly shaded background. There may be room for fewer."""
    ground = rng.uniform(0, 255, 3)
    shades = np.clip(ground + rng.normal(0, 15, (3, 3, 3)), 0, 255).astype(np.uint8)
    picture = Image.fromarray(shades).resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    boxes = _places(rng, shapes, np.array([width, height]))
    labels = rng.integers(0, len(SHAPES), len(boxes))
    for (left, top, right, bottom), label in zip(boxes.tolist(), labels, strict=True):
        colour = _colour_against(ground, rng)
        if SHAPES[label] == "triangle":
            pen.polygon([(left, bottom - 1), ((left + right) / 2, top), (right - 1, bottom - 1)], colour)
        else:
            getattr(pen, SHAPES[label])((left, top, right - 1, bottom - 1), colour)
    return Scene(picture, boxes.astype(np.float32), labels)


def _places(rng: np.random.Generator, most: int, size: Array) -> Array:
    boxes = np.zeros((0, 4), np.int64)
    for _ in range(_TRIES):
        if len(boxes) == most:
            break
        extent = np.minimum(size.max() * rng.uniform(0.11, 0.36) * rng.uniform(0.8, 1.25, 2), size).astype(np.int64)
        corner = rng.integers(0, size - extent, endpoint=True)
        if ((corner > boxes[:, 2:]) | (corner + extent < boxes[:, :2])).any(axis=1).all():
            boxes = np.vstack([boxes, [*corner, *corner + extent]])
    return boxes


def _colour_against(ground: Array, rng: np.random.Generator) -> tuple[int, ...]:
    while True:
        colour = rng.integers(0, 256, 3)
        if np.abs(colour - ground).max() >= _LEAST_CONTRAST:
            return tuple(colour.tolist())
