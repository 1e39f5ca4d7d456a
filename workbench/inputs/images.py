"""Reading pictures, and folders of frames, as arrays."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from workbench.errors import InputError, first_line
from workbench.file_kinds import refuse_lfs_pointer
from workbench.inputs.tensors import Array

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")

Preparation = Callable[[Image.Image], Array]  # gives channels, height, width


def read_images(path: Path, prepare: Preparation) -> Array:
    """Read a picture, or a folder's pictures in numerical order, as an array of [frames, channels, height, width]."""
    files = _frames_in(path) if path.is_dir() else [path]
    frames = [prepare(_open(file)) for file in files]
    for file, frame in zip(files, frames, strict=True):
        if frame.shape != frames[0].shape:
            sizes = f"{files[0].name} is {list(frames[0].shape)} and {file.name} is {list(frame.shape)}"
            raise InputError(f"The frames in {path} can't be stacked: {sizes}.", code="bad-example")
    return np.stack(frames)


def plain(channels: int | None = None, size: tuple[int, int] | None = None, low: float = 0.0) -> Preparation:
    """Return a preparation that scales pixels to the range from ``low`` to 1, and resizes to ``size`` if given."""

    def prepare(image: Image.Image) -> Array:
        image = image.convert(_color_mode(image, channels))
        if size:
            image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(image, np.float32) / 255).transpose(2, 0, 1)
        return np.asarray(low + (1 - low) * pixels, np.float32)

    return prepare


def _color_mode(image: Image.Image, channels: int | None) -> str:
    if channels is None:
        return "L" if image.mode in ("1", "L", "LA") else "RGB"
    return {1: "L", 4: "RGBA"}.get(channels, "RGB")


def _frames_in(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]
    if not files:
        raise InputError(f"The folder {folder} holds no pictures.", code="empty-folder")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(24), file.name.lower()))


def _open(path: Path) -> Image.Image:
    refuse_lfs_pointer(path, InputError)
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.", code="missing-file") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path.name} can't be read as a picture: {first_line(error)}", code="damaged-file") from error
    if image.mode.startswith("I;16"):  # converting would clip it to white
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image
