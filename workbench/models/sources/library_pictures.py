"""Reading how each library prepares pictures. An export keeps the result only if it does what the library does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from workbench.inputs.picture_settings import PictureSettings
from workbench.logs import ignoring

_UNREAD = "The library's settings for pictures are not of a known form."
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def of_timm(config: Mapping[str, Any]) -> PictureSettings | None:
    """Read timm's data config."""
    with ignoring(ValueError, outcome=_UNREAD):
        size, share = config["input_size"][1:], config.get("crop_pct") or 0.875
        return _settings(
            resize={"squash": "stretch", "border": "letterbox"}.get(config.get("crop_mode", ""), "crop"),
            resize_to=[math.floor(side / share) for side in size],
            interpolation=config["interpolation"],
            fill=round(255 * config["mean"][0]),
            mean=config["mean"],
            std=config["std"],
        )
    return None


def of_torchvision(preset: Any) -> PictureSettings | None:
    """Read the transform that comes with torchvision's weights."""
    with ignoring(ValueError, AttributeError, outcome=_UNREAD):
        cropping = {"resize": "crop", "resize_to": preset.resize_size[:1] * 2} if hasattr(preset, "crop_size") else {}
        return _settings(interpolation=preset.interpolation.value, mean=preset.mean, std=preset.std, **cropping)
    return None


def of_transformers(processor: Any) -> PictureSettings | None:
    """Read an image processor."""
    with ignoring(ValueError, AttributeError, KeyError, TypeError, outcome=_UNREAD):
        stored = processor.to_dict()
        normalised = {"mean": stored["image_mean"], "std": stored["image_std"]} if stored.get("do_normalize") else {}
        return _settings(
            interpolation=_PILLOW_FILTERS[int(stored["resample"])],
            scale=stored["rescale_factor"] if stored.get("do_rescale") else 1,
            rounds_crop=False,
            **normalised,
            **_resizing(stored),
        )
    return None


def _resizing(stored: Mapping[str, Any]) -> dict[str, Any]:
    size, share = stored["size"], stored.get("crop_pct")
    shortest = size.get("shortest_edge")
    if shortest and share:  # ConvNeXt's, which stretches from a side of 384 on
        return {"resize": "crop", "resize_to": [int(shortest / share)] * 2} if shortest < 384 else {}
    if not stored.get("do_center_crop"):
        return {}
    return (
        {"resize": "crop", "resize_to": [shortest] * 2} if shortest else {"resize_to": [size["height"], size["width"]]}
    )


def _settings(**values: Any) -> PictureSettings:
    return PictureSettings(antialias=True, **values)
