"""Example inputs for diffusers' autoencoders and U-Nets, from their configs."""

from __future__ import annotations

from typing import Any

import torch

from workbench.inputs.images import plain
from workbench.models.signature import parameters_of
from workbench.models.sources.source import Usage, noise

# Configs name sizes up to 1024, at which each check would take minutes on a CPU.
_LARGEST_SIDE = 256
_PROMPT_TOKENS = 77


def diffusers_usage(module: Any, method: str) -> Usage:
    """Make a picture or a latent, and whatever else the method needs."""
    config = module.config
    names = [parameter.name for parameter in parameters_of(getattr(module, method))]
    blocks = config.get("block_out_channels")
    is_2d = "2D" in str(config.get("down_block_types", "2D"))
    takes_pictures = bool(blocks) and "in_channels" in config and is_2d
    if not names or not takes_pictures:
        return Usage()
    size = config.get("sample_size") or _LARGEST_SIDE
    sides = (size, size) if isinstance(size, int) else size
    height, width = (min(side, _LARGEST_SIDE) for side in sides)
    channels = config["in_channels"]
    if method == "decode":
        scale = getattr(module, "spatial_scale_factor", None) or 2 ** (len(blocks) - 1)
        channels = config["latent_channels"]
        height, width = max(height // scale, 2), max(width // scale, 2)
    example = {names[0]: noise(1, channels, height, width)}
    axes = {names[0]: {0: "batch", 2: "height", 3: "width"}}
    if "timestep" in names:
        example["timestep"] = torch.tensor([500.0])
        axes = {names[0]: {0: "batch"}, "timestep": {0: "batch"}}
    features = config.get("cross_attention_dim")
    if "encoder_hidden_states" in names and isinstance(features, int):
        example["encoder_hidden_states"] = noise(1, _PROMPT_TOKENS, config.get("encoder_hid_dim") or features)
        axes["encoder_hidden_states"] = {0: "batch", 1: "tokens"}
    return Usage(example, free_axes=axes, prepare_image=plain(channels, (height, width), low=-1))
