"""EMA weights that are stored under mangled names, or under none."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

EMA_KEY = re.compile(r"(^|[._])(ema|average|averaged)([._]|$)(?!online)", re.IGNORECASE)


def find_ema_weights(module: torch.nn.Module, stored: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Find an average of all trained parameters, whose plain values lie under ``prefix``. Empty if there is none."""
    wanted = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    marked = {key: found for key in stored if (found := EMA_KEY.search(key)) and not key.endswith(("decay", "updates"))}
    squashed = {_squashed(key[found.end() :]): stored[key] for key, found in marked.items()}
    listed = [stored[key] for key in marked if ".shadow_params." in f".{key}"]
    # Stable Diffusion's average is of the first part of the prefix, and its names hold the rest.
    parts = prefix.split(".")
    stems = ("".join(parts[start:]) for start in range(len(parts)))
    layouts = [{name: squashed.get(_squashed(stem + name)) for name in wanted} for stem in stems]
    if len(listed) == len(wanted):
        layouts.append(dict(zip(wanted, listed, strict=True)))
    for layout in layouts:
        if all(isinstance(value, torch.Tensor) and value.shape == wanted[name].shape for name, value in layout.items()):
            return layout
    return {}


def _squashed(name: str) -> str:
    return re.sub(r"[._]", "", name)
