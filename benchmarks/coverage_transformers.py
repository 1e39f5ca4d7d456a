"""The coverage suite with every architecture of transformers, shrunk to two layers, with random weights."""

from __future__ import annotations

import re
from typing import Any

import torch
import transformers
from coverage_case import Case, NotACaseError, with_lively_weights
from transformers.models.auto import modeling_auto

_MOST_PARAMETERS = 70_000_000
_LAYERS = 2
_DEPTH = re.compile(r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|(en|de)coder_layers|depth")
_BY_LAYER = re.compile("layer|types")


def _classes() -> dict[str, str]:
    """Return each architecture's base model, or else its first model with a head."""
    tables = [table for name, table in vars(modeling_auto).items() if re.fullmatch("MODEL_.*MAPPING_NAMES", name)]
    found: dict[str, str] = {}
    for table in (modeling_auto.MODEL_MAPPING_NAMES, *tables):
        for kind, name in table.items():
            found.setdefault(kind, name if isinstance(name, str) else name[0])
    return found


def names() -> list[str]:
    """List the architectures, by their `model_type`."""
    _ = transformers.BertModel, transformers.AutoImageProcessor, transformers.AutoProcessor  # what all models import
    return list(_classes())


def _shrink(config: Any) -> None:
    """Leave two layers in a config and in those inside it. A list with an entry for each layer keeps both ends."""
    settings = vars(config)
    depths = {name: value for name, value in settings.items() if _DEPTH.fullmatch(name) and type(value) is int}
    taps = len(settings.get("_out_indices") or ())
    if taps and "depths" not in settings and "num_hidden_layers" in depths:
        # A backbone keeps one layer for each feature map that its head reads.
        layers = max(taps, _LAYERS)
        config.num_hidden_layers, config.stage_names = layers, config.stage_names[: layers + 1]
        config.set_output_features_output_indices(None, list(range(1, layers + 1))[-taps:])
        return
    for name, value in list(settings.items()):
        if isinstance(value, transformers.PreTrainedConfig):
            _shrink(value)
        elif name in depths:
            settings[name] = min(value, _LAYERS)
        elif name == "depths" and isinstance(value, list | tuple) and all(type(depth) is int for depth in value):
            settings[name] = [min(depth, _LAYERS) for depth in value]
        elif _BY_LAYER.search(name) and isinstance(value, list | tuple) and len(value) in depths.values():
            settings[name] = [*value[:1], *value[1:][-1:]]


def make(name: str) -> Case:
    """Make an architecture from its default config. It gets no example."""
    try:
        cls = getattr(transformers, _classes()[name])
        config = transformers.AutoConfig.for_model(name)
        _shrink(config)
        with torch.device("meta"):
            count = sum(weight.numel() for weight in cls(config).parameters())
        if count > _MOST_PARAMETERS:
            raise NotACaseError(f"Too large: {count // 10**6} million parameters")
        return Case(with_lively_weights(cls(config).float()))
    except NotACaseError:
        raise
    except Exception as error:
        raise NotACaseError(f"Can't be constructed: {type(error).__name__}: {error}") from error
