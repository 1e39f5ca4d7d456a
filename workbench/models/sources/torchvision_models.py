"""Loading torchvision's models: the source ``torchvision:NAME``."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from workbench.errors import LoadError, suggest
from workbench.findings import mention
from workbench.inputs.images import plain
from workbench.inputs.picture_settings import PictureSettings
from workbench.models.load_errors import load_errors, optional_package
from workbench.models.signature import parameters_of
from workbench.models.sources import library_pictures
from workbench.models.sources.source import Loaded, Usage, noise

_USUAL_SIDE = 224
_CLIP_FRAMES = 16


def load_torchvision(name: str, *, pretrained: bool, config: dict[str, Any]) -> Loaded:
    """Make a torchvision model. ``NAME.TAG`` picks one of several sets of weights."""
    models = optional_package("torchvision.models")
    name, _, tag = name.lower().partition(".")
    if name not in models.list_models():
        raise LoadError(
            f"torchvision has no model named {name!r}. {suggest(name, models.list_models())}", code="unknown-name"
        )
    choices = models.get_model_weights(name).__members__
    tag = tag.upper() or "DEFAULT"
    if tag not in choices and (pretrained or tag != "DEFAULT"):
        raise LoadError(f"{name} has no weights named {tag}. {suggest(tag, choices)}", code="unknown-name")
    weights = choices.get(tag)
    fix = None
    if pretrained:
        fix = f"Without a connection, give {mention('weights')} a file, or 'random' to look at the untrained model."
    elif any(item.name == "weights_backbone" for item in parameters_of(models.get_model_builder(name))):
        config = {"weights_backbone": None, **config}
    with load_errors(f"torchvision can't load {name}", fix, code="library-failed"):
        module = models.get_model(name, **{"weights": weights if pretrained else None, **config}).eval()
    preset = weights.transforms() if weights else None
    return Loaded(module, f"torchvision:{name}", torchvision_usage(module, preset))


def torchvision_usage(module: torch.nn.Module, preset: Any = None) -> Usage:
    """Make an example from a model's family, and the preprocessing that its weights were trained with."""
    family = type(module).__module__.split(".")[2]
    names = [parameter.name for parameter in parameters_of(module.forward)]
    crop = getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None) or [_USUAL_SIDE]
    side = getattr(module, "image_size", None) or (299 if family == "inception" else crop[0])
    image = noise(1, 3, side, side)
    if family == "video":
        return Usage({names[0]: noise(1, 3, _CLIP_FRAMES, side, side)})
    if family == "optical_flow":
        return Usage({names[0]: image.tanh(), names[1]: image.tanh().roll(2, -1)}, prepare_image=plain(3, low=-1))
    if family == "detection":
        return Usage({names[0]: image.sigmoid()}, prepare_image=plain(3), picture=PictureSettings(resize="letterbox"))
    if preset is None:
        imagenet_weights = optional_package("torchvision.models").ResNet18_Weights.DEFAULT
        preset = imagenet_weights.transforms(crop_size=side, resize_size=round(side / 0.875))
    return Usage(
        {names[0]: image},
        prepare_image=lambda picture: np.asarray(preset(picture.convert("RGB"))),
        picture=library_pictures.of_torchvision(preset),
    )
