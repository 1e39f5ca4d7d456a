"""The PyTorch side of an encoder and of a decoding step, each as a method that takes and returns only tensors."""

from __future__ import annotations

import contextlib
import copy
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from workbench.errors import LoadError
from workbench.models.caller import Caller
from workbench.models.load_errors import optional_package
from workbench.models.model import Model, model_for
from workbench.models.signature import CACHE_PARAMETERS, Arguments, parameters_of
from workbench.models.state_guard import share_own_code

CACHE = "past_key_values"  # the name that ONNX users know
ENCODED_MASK = "encoded_mask"
_CACHE_NAMES = (*CACHE_PARAMETERS, "cache_params")


def encode(module: Any, **inputs: torch.Tensor) -> dict[str, Any]:
    """Return the keys and values of the cross-attention, which are all that the decoder needs of the encoder."""
    first = next(iter(inputs.values()))
    start = torch.zeros((first.shape[0], 1), dtype=torch.int64, device=first.device)
    encoded = module.get_encoder()(**inputs, return_dict=True)
    mask = {name: tensor for name, tensor in inputs.items() if name == "attention_mask"}
    _, cache = run_with_cache(module, None, decoder_input_ids=start, encoder_outputs=encoded, **mask)
    # An export drops the rest of the decoder. An encoder that shortens its input may make a mask of its own.
    return {"cross": cache.cross_attention_cache, ENCODED_MASK: getattr(encoded, "attention_mask", None)}


def decoding_step(module: Any, **inputs: Any) -> dict[str, Any]:
    """Return the logits of the last position, and the cache."""
    cache = inputs.pop(CACHE, None)
    if module.config.is_encoder_decoder:
        keys = cache.cross_attention_cache.layers[0].keys
        # With the keys and values at hand, only the shape of the encoder's result is read.
        states = keys.new_zeros((keys.shape[0], keys.shape[2], module.get_encoder().config.hidden_size))
        inputs["encoder_outputs"] = optional_package("transformers.modeling_outputs").BaseModelOutput(states)
        inputs["encoder_outputs"].attention_mask = inputs.pop(ENCODED_MASK, None)
    logits, cache = run_with_cache(module, cache, **inputs)
    return {"logits": logits[:, -1], "cache": getattr(cache, "self_attention_cache", cache)}


def run_with_cache(module: Any, cache: Any, **inputs: Any) -> tuple[torch.Tensor, Any]:
    """Run a model after the tokens of a cache, or from the start. Return the logits and the cache."""
    parameter = next((name for name in _CACHE_NAMES if takes(module, name)), None)
    if parameter is None:
        raise LoadError(f"{type(module).__name__} has no cache, so it can't be split into steps.", code="no-parts")
    inputs |= {parameter: _new_cache(module.config) if cache is None else cache, "use_cache": True}
    with _last_position_only(module.get_output_embeddings()), _masks_as_in_onnx():
        result = module(**inputs, return_dict=True)
    return result.logits, next(result[name] for name in _CACHE_NAMES if name in result)


def takes(module: Any, name: str) -> bool:
    """Return whether a model's ``forward`` has a parameter."""
    return any(parameter.name == name for parameter in parameters_of(module.forward))


def part_model(whole: Model, name: str, step: Callable[..., Any], example: Mapping[str, Any]) -> Model:
    """Make a model that calls one of these functions. It shares the weights and the module paths of the whole."""
    view = copy.copy(whole.module)
    vars(view)[step.__name__] = types.MethodType(step, view)
    share_own_code(whole.module, view)
    return model_for(Caller(f"{whole.name}/{name}", view, step.__name__, Arguments.named({}, example)).tried())


@contextlib.contextmanager
def _last_position_only(head: torch.nn.Module | None) -> Iterator[None]:
    """Give the head a matrix of the last states. It is then exported as a Gemm, which needs no transposed weights."""
    if not isinstance(head, torch.nn.Linear):
        yield
        return
    with (
        head.register_forward_pre_hook(lambda _, states: states[0][:, -1]),
        head.register_forward_hook(lambda _head, _states, logits: logits.unsqueeze(1)),
    ):
        yield


def _masks_as_in_onnx() -> contextlib.AbstractContextManager[object]:
    """A padded token sees no other. PyTorch's attention then gives zeros and ONNX's a mean, which the cache shows."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def with_added_mask(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, query.new_zeros(()), torch.finfo(query.dtype).min)
        return attend(query, key, value, attn_mask, *args, **kwargs)

    return mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", with_added_mask)


def _new_cache(config: Any) -> Any:
    """Make a cache that keeps every token. A sliding one counts them in Python, which an export would freeze."""
    caches = optional_package("transformers.cache_utils")
    if config.is_encoder_decoder:
        return caches.EncoderDecoderCache(caches.DynamicCache(), caches.DynamicCache())
    cache = caches.DynamicCache(config=config)
    if not any(type(layer) is caches.DynamicSlidingWindowLayer for layer in cache.layers):
        return None  # the model makes its own
    cache.layers = [
        caches.DynamicLayer() if type(layer) is caches.DynamicSlidingWindowLayer else layer for layer in cache.layers
    ]
    return cache
