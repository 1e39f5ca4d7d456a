"""How a picture becomes a model's input, as numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import pydantic

from workbench.logs import ignoring

_METADATA_KEY = "onnx-workbench.pictures.1"  # of an ONNX model; its value is the settings of each input as JSON

Resizing = Literal["stretch", "letterbox", "crop", "none"]
Filter = Literal["nearest", "bilinear", "bicubic"]


class PictureSettings(pydantic.BaseModel, frozen=True, extra="forbid", defer_build=True):
    """A picture is resized, and each value becomes ``(value * scale - mean) / std``.

    Attributes:
        resize: ``letterbox`` fits it inside and fills the rest, and ``crop`` covers the size and keeps the middle.
        size: The height and the width of the input that a library makes.
        resize_to: The size to resize to, if that is larger than the input, which then gets the middle.
        rounds_crop: Half of an odd margin is rounded to even, as in torchvision, and not down.
        fill: The value of the bars around a letterboxed picture, before it is scaled.
    """

    resize: Resizing = "stretch"
    size: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    resize_to: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    rounds_crop: bool = True
    interpolation: Filter = "bilinear"
    antialias: bool = False
    fill: pydantic.FiniteFloat = 114
    scale: pydantic.PositiveFloat = 1 / 255
    mean: tuple[pydantic.FiniteFloat, ...] = pydantic.Field(default=(0,), min_length=1)
    std: tuple[pydantic.PositiveFloat, ...] = pydantic.Field(default=(1,), min_length=1)

    def for_size(self, size: tuple[int, int] | None) -> PictureSettings:
        """Return the settings for an input of another size than the library's, with the same share cropped."""
        resize_to = None
        if size and self.resize_to and self.size:
            resize_to = tuple(
                far * side // near for far, side, near in zip(self.resize_to, size, self.size, strict=True)
            )
        return self.model_copy(update={"resize_to": resize_to, "size": size})


class _ByInput(pydantic.RootModel[dict[str, PictureSettings]], defer_build=True):
    pass


def as_metadata(settings: Mapping[str, PictureSettings]) -> dict[str, str]:
    """Return the entries for an ONNX model's metadata."""
    return {_METADATA_KEY: _ByInput(dict(settings)).model_dump_json(exclude_defaults=True)} if settings else {}


def from_metadata(metadata: Mapping[str, str]) -> dict[str, PictureSettings]:
    """Read the settings that an ONNX model carries for its inputs."""
    with ignoring(pydantic.ValidationError, outcome="The model's damaged settings for pictures are not used."):
        return _ByInput.model_validate_json(metadata.get(_METADATA_KEY, "{}")).root
    return {}
