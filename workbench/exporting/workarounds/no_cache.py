"""A transformers model without the KV cache that its config turns on."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from workbench.models.model import Model, caller_of, with_caller


def uses_cache(model: Model) -> bool:
    """Tell a model that fills a cache, and is given none."""
    keywords = caller_of(model).arguments.keywords
    is_given = any(name.startswith(("past", "cache")) for name in caller_of(model).arguments.tensors)
    return not is_given and bool(keywords.get("use_cache", _caching_configs(model)))


def without_cache(model: Model) -> Model:
    """Give the model with the cache off in each call, and without the outputs that this takes away."""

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

    given = caller_of(model).arguments
    if "use_cache" in given.keywords:
        given = dataclasses.replace(given, keywords=given.keywords | {"use_cache": False})
    uncached = with_caller(
        model, example=given, wrappers=(*caller_of(model).wrappers, cache_off), known_outputs=(), wanted_outputs=None
    )
    names = {tensor.name for tensor in uncached.outputs}
    outputs = tuple(tensor for tensor in model.outputs if tensor.name in names)
    return with_caller(uncached, known_outputs=outputs, wanted_outputs=tuple(tensor.name for tensor in outputs))


def _caching_configs(model: Model) -> list[Any]:
    configs = (getattr(part, "config", None) for part in model.module.modules())
    return [config for config in configs if getattr(config, "use_cache", None) is True]
