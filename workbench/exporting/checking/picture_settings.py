"""Checking that the settings for pictures which were read from a library do what the library does."""

from __future__ import annotations

import numpy as np
from PIL import Image

from workbench.graphs.processing.steps import Picture
from workbench.inputs.images import Preparation
from workbench.inputs.picture_settings import PictureSettings
from workbench.logs import ignoring
from workbench.models.model import Model, caller_of
from workbench.runners.processed.pictures import prepared

_TRIED_SIZE = 136, 88
_MOST_LEVELS = 2  # the mean error, of 255. Libraries round to whole levels after resizing.


def checked_picture_settings(model: Model) -> dict[str, PictureSettings]:
    """Return the settings under the name of the model's image input, unless they give other values than the library."""
    caller = caller_of(model)
    images = [item.name for item in model.inputs if "float" in item.dtype and len(item.shape or ()) in (3, 4)]
    if caller.prepare_image and caller.picture and images:
        with ignoring(Exception, outcome="The library's settings for pictures are left out."):
            settings = _with_size(caller.prepare_image, caller.picture)
            return {images[0]: settings} if settings else {}
    return {}


def _with_size(prepare: Preparation, settings: PictureSettings) -> PictureSettings | None:
    channels = 3 if len(settings.mean) == 3 or not any(settings.mean) else 1
    blotches = np.random.default_rng(0).integers(0, 256, (6, 9, channels), np.uint8)
    picture = Image.fromarray(blotches.squeeze()).resize(_TRIED_SIZE, Image.Resampling.BICUBIC)
    expected = prepare(picture)
    size = expected.shape[1], expected.shape[2]
    names = ("image",)
    step = Picture(
        takes=names,
        gives=names,
        layout="HWC",
        bgr=False,
        model_layout="CHW",
        dtype="float32",
        size=size,
        settings=settings,
    )
    levels = (
        np.abs(prepared(np.atleast_3d(np.asarray(picture)), step) - expected).mean((1, 2))
        * settings.std
        / settings.scale
    )
    return (
        settings.model_copy(update={"size": size if settings.resize_to else None})
        if levels.max() < _MOST_LEVELS
        else None
    )
