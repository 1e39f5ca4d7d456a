"""Finding a checkpoint's EMA (exponential moving average) weights, when their names are mangled or missing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

EMA_KEY = re.compile(r"(^|[._])(ema|average|averaged)([._]|$)(?!online)", re.IGNORECASE)


def find_ema_weights(module: torch.nn.Module, stored: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Find EMA values for all trained parameters, whose plain values are under ``prefix``. Empty if there are none."""
    wanted = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    by_name = {}
    listed = []  # some libraries store the values as a list, in the parameters' order
    for key, value in stored.items():
        marker = EMA_KEY.search(key)
        if marker and not key.endswith(("decay", "updates")):
            by_name[_without_separators(key[marker.end() :])] = value
            if ".shadow_params." in f".{key}":
                listed.append(value)
    # Stable Diffusion averages the module at the first part of the prefix, so the EMA names start with the other parts.
    parts = prefix.split(".")
    stems = ("".join(parts[start:]) for start in range(len(parts)))
    layouts = [{name: by_name.get(_without_separators(stem + name)) for name in wanted} for stem in stems]
    if len(listed) == len(wanted):
        layouts.append(dict(zip(wanted, listed, strict=True)))
    for layout in layouts:
        if all(isinstance(value, torch.Tensor) and value.shape == wanted[name].shape for name, value in layout.items()):
            return layout
    return {}


def _without_separators(name: str) -> str:
    return re.sub(r"[._]", "", name)
