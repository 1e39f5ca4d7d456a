"""An example of a decoding step, with the KV cache of the tokens before it."""

from __future__ import annotations

from typing import Any

import torch

from workbench.models.signature import CACHE_PARAMETERS
from workbench.models.state_guard import guarded_state
from workbench.models.trees import map_leaves

_NEW_TOKENS = 3


def add_cache(module: Any, parameter: str, example: dict[str, Any], axes: dict[str, dict[int, str]]) -> None:
    """Change an example, in place, into the next decoding step: a few new tokens, and the cache of the earlier ones."""
    with guarded_state(module):
        on_device = map_leaves(example, lambda _, tensor: tensor.to(module.device))
        result = module(**on_device, use_cache=True)
        example[parameter] = next(result[name] for name in CACHE_PARAMETERS if name in result)
    if module.config.is_encoder_decoder:
        example["decoder_input_ids"] = example["decoder_input_ids"][:, :_NEW_TOKENS]
        axes[f"{parameter}.decoder"] = {0: "batch", 2: "past"}
        axes[f"{parameter}.encoder"] = {0: "batch", 2: "sequence"} if "input_ids" in example else {0: "batch"}
        return
    past = example["input_ids"].shape[1]
    example["input_ids"] = example["input_ids"][:, :_NEW_TOKENS]
    example.pop("token_type_ids", None)
    axes.pop("token_type_ids", None)
    axes[parameter] = {0: "batch", 2: "past"}
    if "attention_mask" in example:
        example["attention_mask"] = torch.ones(1, past + example["input_ids"].shape[1], dtype=torch.int64)
        axes["attention_mask"] = {0: "batch", 1: "past+sequence"}
