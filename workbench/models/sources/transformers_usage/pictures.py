"""Pictures and clips, whole or cut into patches, and the inputs that go with them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from workbench.models.sources.source import noise
from workbench.models.sources.transformers_usage.subject import Input, Inputs, Maker, Subject

_USUAL_SIDE = 224
_USUAL_FRAMES = 8
_GRID_SIDE = 12  # in patches; models merge them by 2, 3 or 4
_DETECTOR_PATCHES = 32
_PARTS = ("vision_config", "encoder")
_GRIDS = {"grid_thw", "image_grid_thw", "spatial_shapes", "pixel_position_ids", "target_sizes"}


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else (size[-2], size[-1])


def _sizes(subject: Subject) -> list[tuple[int, int]]:
    size = subject.setting("image_size", *_PARTS) or _USUAL_SIDE
    processor = subject.image_processor
    if processor is not None:
        sizes = processor.crop_size if getattr(processor, "do_center_crop", False) else getattr(processor, "size", None)
        sizes = {name: side for name, side in dict(sizes or {}).items() if side}
        size = sizes if "height" in sizes else sizes.get("shortest_edge", size)
    return list(dict.fromkeys(map(_pair, [size, *subject.settings("image_size", "img_size")])))


def _channels(subject: Subject) -> int:
    return int(subject.setting("num_channels", *_PARTS) or subject.size("num_channels", "in_channels", default=3))


def _pictures(subject: Subject, made: Inputs) -> Iterator[Input]:
    if _GRIDS.intersection(subject.parameters):
        yield from patches(subject, made)
    axes = {0: "images" if "input_ids" in made and not subject.module.can_generate() else "batch"}
    frames = subject.setting("num_frames", *_PARTS)
    for size in _sizes(subject):
        if "prompt_pixel_values" in subject.parameters:  # the prompt is stacked on the picture, and they share the size
            size = (size[0] // 2, size[1])
        if frames:
            yield Input(noise(1, frames, _channels(subject), *size), axes)
        yield Input(noise(1, _channels(subject), *size), axes)
    yield Input(noise(1, 2, _channels(subject), *_sizes(subject)[0]), axes)  # a pair to match, tiles or frames
    if ratios := subject.setting("scaled_images_ratios"):  # the smallest level of its pyramid must hold a patch
        side = int(subject.size("patch_size") / min(ratios))
        yield Input(noise(1, _channels(subject), side, side), axes)
    if subject.settings("num_queries"):  # a detector needs as many patches as it has queries, in whole windows
        side = subject.size("patch_size", default=16) * _DETECTOR_PATCHES
        yield Input(noise(1, _channels(subject), side, side), axes)


def _clips(subject: Subject, made: Inputs) -> Iterator[Input]:
    frames = subject.size("num_frames", default=_USUAL_FRAMES)
    for size in _sizes(subject):
        yield Input(noise(1, frames, _channels(subject), *size))


def patches(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make the patches of one picture, for a model that gets their layout as another input."""
    if not _GRIDS.intersection(subject.parameters):
        return
    side, channels, count = subject.size("patch_size"), _channels(subject), _GRID_SIDE**2
    values = channels * subject.size("temporal_patch_size") * side**2
    yield Input(noise(1, count, values)) if _is_batched(subject) else Input(noise(count, values), {})
    yield Input(noise(count, channels, side, side), {})
    yield Input(noise(1, count, channels, side, side), {})
    yield Input(noise(1, channels, side, count * side), {})


def _is_batched(subject: Subject) -> bool:
    return not any(name.endswith("grid_thw") for name in subject.parameters)


def _patches_with_places(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make patches that each start with their row and their column, counted from 1."""
    values = noise(1, _GRID_SIDE**2, subject.size("patch_embed_hidden_size"))
    yield Input(torch.cat([_places() + 1.0, values], -1), {0: "batch", 1: "patches"})


def _places() -> torch.Tensor:
    return torch.cartesian_prod(torch.arange(_GRID_SIDE), torch.arange(_GRID_SIDE))[None]


def _beside_patches(values: Any) -> Maker:
    def make(subject: Subject, made: Inputs) -> Iterator[Input]:
        if made.keys() & {"pixel_values", "hidden_states"}:
            yield Input(torch.as_tensor(values(subject)), {})

    return make


def _picture_sizes(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(torch.tensor([made["pixel_values"].tensor.shape[-2:]]))


def _pixel_mask(subject: Subject, made: Inputs) -> Iterator[Input]:
    shape = made["pixel_values"].tensor.shape
    yield Input(torch.ones(shape[:2] if len(shape) == 3 else (*shape[:-3], *shape[-2:]), dtype=torch.int64))


def _second_picture(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(made["pixel_values"].tensor.flip(-1))


def _masking_noise(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make the numbers by which a masked autoencoder picks patches. It would draw others in each call."""
    if subject.setting("mask_ratio") and not subject.setting("masked_unit_size"):
        sides = zip(made["pixel_values"].tensor.shape[-2:], _pair(subject.config.patch_size), strict=True)
        yield Input(noise(1, math.prod(side // patch for side, patch in sides)).sigmoid())


MAKERS: dict[str, Maker] = {
    "pixel_values": _pictures,
    "pixel_values_videos": _clips,
    "flattened_patches": _patches_with_places,
    "grid_thw": _beside_patches(lambda _: [[1, _GRID_SIDE, _GRID_SIDE]]),
    "image_grid_thw": _beside_patches(lambda _: [[1, _GRID_SIDE, _GRID_SIDE]]),
    "spatial_shapes": _beside_patches(lambda _: [[_GRID_SIDE, _GRID_SIDE]]),
    "target_sizes": _beside_patches(lambda _: [[_GRID_SIDE, _GRID_SIDE]]),
    "pixel_position_ids": _beside_patches(lambda _: _places()),
    "merge_sizes": _beside_patches(lambda subject: [subject.size("spatial_merge_size")]),
    "image_sizes": _picture_sizes,
    "pixel_mask": _pixel_mask,
    "pixel_attention_mask": _pixel_mask,
    "prompt_pixel_values": _second_picture,
    "prompt_masks": _second_picture,
    "noise": _masking_noise,
}
