"""Example inputs for transformers' models, from their configs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from workbench.errors import LoadError
from workbench.findings import mention
from workbench.inputs.images import plain
from workbench.inputs.tensors import Array
from workbench.logs import ignoring
from workbench.models.console_output import collected_output
from workbench.models.load_errors import load_errors
from workbench.models.signature import CACHE_PARAMETERS, parameters_of
from workbench.models.sources.source import Usage, indices, noise, optional_package
from workbench.models.state_guard import guarded_state
from workbench.models.trees import map_leaves

_TOKENS = 16
_NEW_TOKENS = 3
_USUAL_SIDE = 224
_SAMPLES = 16_000
_AUDIO_FRAMES = 100


def transformers_usage(module: Any, method: str, *, cache: bool) -> Usage:
    """Make an example for each kind of input that the model reads: text, pictures or sound."""
    config = module.config
    parameters = {parameter.name for parameter in parameters_of(getattr(module, method))}
    processor = functools.cache(lambda: _image_processor(module))
    kinds = {module.main_input_name}
    if hasattr(config, "vision_config") and hasattr(config, "text_config") and not module.can_generate():
        kinds = {"input_ids", "pixel_values"}  # two towers, as in CLIP
    example: dict[str, Any] = {}
    axes: dict[str, dict[int, str]] = {}
    if "input_ids" in kinds & parameters:
        example |= _text(config, parameters)
        axes |= {name: {0: "batch", example[name].ndim - 1: "sequence"} for name in example}
    if "pixel_values" in kinds & parameters:
        example["pixel_values"] = _pictures(config, processor())
        axes["pixel_values"] = {0: "images" if "input_ids" in example else "batch"}
    if "input_features" in kinds & parameters:
        example["input_features"] = _spectrogram(config)
        axes["input_features"] = {0: "batch"}
    if "input_values" in kinds & parameters:
        example["input_values"], axes["input_values"] = _waveform(config)
    if example and config.is_encoder_decoder and "decoder_input_ids" in parameters:
        example["decoder_input_ids"] = indices(_vocabulary(getattr(config, "decoder", None) or config), 1, 4)
        axes["decoder_input_ids"] = {0: "batch", 1: "decoded"}
    has_cache = "use_cache" in parameters or (method == "forward" and hasattr(config, "use_cache"))
    if cache:
        parameter = next((name for name in CACHE_PARAMETERS if name in parameters), None)
        if not has_cache or parameter is None:
            raise LoadError(
                f"{type(module).__name__} has no KV cache; leave out {mention('cache', True)}.",
                code="inapplicable-option",
            )
        _add_cache(module, parameter, example, axes)

    def prepare(image: Any) -> Array:
        if processor() is None:
            return plain(3, tuple(example["pixel_values"].shape[-2:]))(image)
        return np.asarray(processor()(images=image.convert("RGB"), return_tensors="pt")["pixel_values"].flatten(0, -3))

    return Usage(
        example,
        settings={"use_cache": cache} if has_cache else {},
        free_axes=axes,
        prepare_image=prepare if "pixel_values" in example else None,
    )


def _setting(config: Any, name: str, *parts: str) -> Any:
    """Look for a setting in the named sub-configs, and then in the config itself."""
    for holder in (*(getattr(config, part, None) for part in parts), config):
        value = getattr(holder, name, None)
        if value is not None:
            return value
    return None


def _vocabulary(config: Any) -> int:
    return int(_setting(config, "vocab_size", "text_config", "encoder") or 100)


def _text(config: Any, parameters: set[str]) -> dict[str, torch.Tensor]:
    length = min(_TOKENS, max(2, (_setting(config, "max_position_embeddings", "text_config") or 1024) // 2))
    choices = (2,) if any(name.endswith("MultipleChoice") for name in config.architectures or ()) else ()
    ids = indices(_vocabulary(config), 1, *choices, length)
    # Some heads read the state at the end-of-text token, and fail without one.
    end = _setting(config, "eos_token_id", "text_config")
    if isinstance(end, int) and end < _vocabulary(config):
        ids[..., -1] = end
    example = {"input_ids": ids}
    if "attention_mask" in parameters:
        example["attention_mask"] = torch.ones_like(ids)
    if "token_type_ids" in parameters and (getattr(config, "type_vocab_size", None) or 0) > 1:
        example["token_type_ids"] = (torch.arange(length) >= length // 2).long().expand_as(ids).clone()
    return example


def _image_processor(module: Any) -> Any:
    if module.name_or_path:
        outcome = "No image processor can be loaded for the model, so pictures are only resized and scaled."
        with collected_output(), ignoring(OSError, ValueError, ImportError, outcome=outcome):
            auto = optional_package("transformers").AutoImageProcessor
            return auto.from_pretrained(module.name_or_path, trust_remote_code=False)
    return None


def _pictures(config: Any, processor: Any) -> torch.Tensor:
    parts = ("vision_config", "encoder")
    size = _setting(config, "image_size", *parts) or _USUAL_SIDE
    if processor is not None:
        sizes = processor.crop_size if getattr(processor, "do_center_crop", False) else getattr(processor, "size", None)
        sizes = {name: side for name, side in dict(sizes or {}).items() if side}
        size = (sizes["height"], sizes["width"]) if "height" in sizes else sizes.get("shortest_edge", size)
    height, width = (size, size) if isinstance(size, int) else size[-2:]
    frames = _setting(config, "num_frames", *parts)
    channels = _setting(config, "num_channels", *parts) or 3
    if frames:
        return noise(1, frames, channels, height, width)
    return noise(1, channels, height, width)


def _spectrogram(config: Any) -> torch.Tensor:
    bins = getattr(config, "num_mel_bins", None)
    if bins:
        return noise(1, bins, 2 * config.max_source_positions)  # the encoder halves the frames
    features = _setting(config, "input_feat_per_channel") or _setting(config, "feature_projection_input_dim") or 80
    return noise(1, _AUDIO_FRAMES, features)


def _waveform(config: Any) -> tuple[torch.Tensor, dict[int, str]]:
    bins = getattr(config, "num_mel_bins", None)
    if bins:  # this model's input_values is a spectrogram
        return noise(1, config.max_length, bins), {0: "batch"}
    if hasattr(config, "audio_channels"):
        return noise(1, config.audio_channels, _SAMPLES), {0: "batch", 2: "samples"}
    return noise(1, _SAMPLES), {0: "batch", 1: "samples"}


def _add_cache(module: Any, parameter: str, example: dict[str, Any], axes: dict[str, dict[int, str]]) -> None:
    """Change an example, in place, into the next decoding step: a few new tokens, and the cache of the earlier ones."""
    with load_errors("Can't fill the KV cache", code="example-failed"), guarded_state(module):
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
