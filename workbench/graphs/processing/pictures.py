"""Pictures as arrays: their layouts, and making some that look like a model's inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from workbench.graphs.processing.steps import Picture, PictureLayout
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, TensorInfo

# Factors for the height and the width, so that both a wide and a tall picture are shrunk, and one is enlarged.
_PROPORTIONS = ((1.5, 2.0), (1.0, 1.0), (1.3, 0.7), (0.6, 0.9))


def layout_of_shape(shape: Sequence[object]) -> PictureLayout | None:
    """Tell the axes of pictures by where their 1, 3 or 4 channels are. Other shapes have none."""
    layouts: tuple[PictureLayout, ...] = ("NCHW", "CHW", "NHWC", "HWC")
    return next((item for item in layouts if len(item) == len(shape) and shape[item.index("C")] in (1, 3, 4)), None)


def from_layout(array: Array, layout: PictureLayout) -> Array:
    """Return pictures with the axes NHWC."""
    array = array if "N" in layout else array[None]
    return array if layout.endswith("C") else array.transpose(0, 2, 3, 1)


def to_layout(array: Array, layout: PictureLayout) -> Array:
    """Undo `from_layout`."""
    array = array if layout.endswith("C") else array.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(array if "N" in layout else array[0])


def swapped_colours(pictures: Array) -> Array:
    """Turn RGB into BGR, or back, on the last axis. An alpha channel stays last."""
    return np.concatenate([pictures[..., :3][..., ::-1], pictures[..., 3:]], -1)


def as_pictures(batches: Sequence[Batch], name: str, step: Picture, tensor: TensorInfo) -> list[Batch]:
    """Turn an input back into pictures in each batch, so that a model which responds to its example does to these."""
    assert tensor.shape is not None
    settings, converted = step.settings, []
    for number, batch in enumerate(batch for batch in batches if not batch.needs_fp32):
        values = from_layout(batch.arrays[name], step.model_layout).astype(np.float64)
        pixels = np.nan_to_num((values * settings.std + settings.mean) / settings.scale).round().clip(0, 255)
        factors = _PROPORTIONS[number % len(_PROPORTIONS)] if step.size else (1, 1)
        declared = [tensor.shape[step.layout.index(axis)] for axis in "HW"]
        height, width = (
            fixed if isinstance(fixed, int) else max(round(size * factor), 1)
            for fixed, size, factor in zip(declared, pixels.shape[1:3], factors, strict=True)
        )
        resized = np.stack([_resized(picture.astype(np.uint8), height, width) for picture in pixels])
        pictures = to_layout(swapped_colours(resized) if step.bgr else resized, step.layout).astype(tensor.dtype)
        label = f"{batch.label} as a picture of {width}×{height}"
        converted.append(dataclasses.replace(batch, label=label, arrays={**batch.arrays, name: pictures}))
    return converted


def _resized(picture: Array, height: int, width: int) -> Array:
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(picture, -1, 0))
    return np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], -1)
