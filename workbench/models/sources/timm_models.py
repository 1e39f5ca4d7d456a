"""Loading timm's models: the source ``timm:NAME``, and those on the hub."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.errors import LoadError, suggest
from workbench.findings import mention
from workbench.models.load_errors import load_errors, optional_package
from workbench.models.signature import parameters_of
from workbench.models.sources import library_pictures
from workbench.models.sources.source import Loaded, Usage, noise


def load_timm(name: str, *, pretrained: bool, config: dict[str, Any]) -> Loaded:
    """Make a timm model. ``config`` holds arguments of ``timm.create_model``, such as ``num_classes``."""
    timm = optional_package("timm")
    if ":" not in name:
        name = name.removeprefix("timm/").lower()
        if not timm.is_model(name):
            raise LoadError(
                f"timm has no model named {name!r}. {suggest(name.partition('.')[0], timm.list_models())}",
                code="unknown-name",
            )
    fix = f"Check the name and the connection, or give {mention('weights')} a file or 'random'." if pretrained else None
    with load_errors(f"timm can't load {name}", fix, code="library-failed"):
        return Loaded(timm.create_model(name, pretrained=pretrained, **config).eval(), f"timm:{name}")


def timm_usage(module: Any, method: str) -> Usage:
    """Read the input's size and normalisation from a timm model's config."""
    data = optional_package("timm.data")
    config = data.resolve_model_data_config(module)
    channels = getattr(module, "in_chans", None) or config["input_size"][0]
    size = getattr(getattr(module, "patch_embed", None), "img_size", None) or config["input_size"][1:]
    config["input_size"] = (channels, *size)
    if len(config["mean"]) != channels:
        for key in ("mean", "std"):
            config[key] = [float(np.mean(config[key]))] * channels
    transform = data.create_transform(**config)
    return Usage(
        {parameters_of(getattr(module, method))[0].name: noise(1, *config["input_size"])},
        prepare_image=lambda image: np.asarray(transform(image.convert("L" if channels == 1 else "RGB"))),
        picture=library_pictures.of_timm(config),
    )
