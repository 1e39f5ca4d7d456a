"""Turning off the KV cache that a transformers model's config turns on."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from workbench.models.model import Model, caller_of, with_caller


def uses_cache(model: Model) -> bool:
    """Return whether a model fills a KV cache although its example gives it none."""
    arguments = caller_of(model).arguments
    is_given = any(name.startswith(("past", "cache")) for name in arguments.tensors)
    return not is_given and bool(arguments.keywords.get("use_cache", _caching_configs(model)))


def without_cache(model: Model) -> Model:
    """Return the model with the cache off in each call, and without the outputs that this takes away."""

    @contextlib.contextmanager
    def cache_off() -> Iterator[None]:
        configs = _caching_configs(model)
        for config in configs:
            config.use_cache = False
        try:
            yield
        finally:
            for config in configs:
                config.use_cache = True

    caller = caller_of(model)
    given = caller.arguments
    if "use_cache" in given.keywords:
        given = dataclasses.replace(given, keywords=given.keywords | {"use_cache": False})
    uncached = with_caller(
        model, example=given, wrappers=(*caller.wrappers, cache_off), known_outputs=(), wanted_outputs=None
    )
    names = {tensor.name for tensor in uncached.outputs}
    outputs = tuple(tensor for tensor in model.outputs if tensor.name in names)
    return with_caller(uncached, known_outputs=outputs, wanted_outputs=tuple(tensor.name for tensor in outputs))


def _caching_configs(model: Model) -> list[Any]:
    configs = (getattr(part, "config", None) for part in model.module.modules())
    return [config for config in configs if getattr(config, "use_cache", None) is True]
