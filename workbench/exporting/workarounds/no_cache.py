"""A transformers model without the KV cache that its config turns on."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from workbench.models.model import Model


def uses_cache(model: Model) -> bool:
    """Tell a model that fills a cache, and is given none."""
    keywords = model._arguments.keywords
    is_given = any(name.startswith(("past", "cache")) for name in model._arguments.tensors)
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

    given = model._arguments
    if "use_cache" in given.keywords:
        given = dataclasses.replace(given, keywords=given.keywords | {"use_cache": False})
    uncached = dataclasses.replace(model, _given=given, _around=(*model._around, cache_off), _outputs=(), _wanted=None)
    names = {tensor.name for tensor in uncached.outputs}
    outputs = tuple(tensor for tensor in model.outputs if tensor.name in names)
    return dataclasses.replace(uncached, _outputs=outputs, _wanted=tuple(tensor.name for tensor in outputs))


def _caching_configs(model: Model) -> list[Any]:
    configs = (getattr(part, "config", None) for part in model.module.modules())
    return [config for config in configs if getattr(config, "use_cache", None) is True]
