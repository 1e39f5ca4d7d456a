"""How a model of transformers is called."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.errors import LoadError
from workbench.findings import mention
from workbench.inputs.images import plain
from workbench.inputs.tensors import Array
from workbench.models.load_errors import load_errors
from workbench.models.signature import CACHE_PARAMETERS
from workbench.models.sources import library_pictures
from workbench.models.sources.source import Usage
from workbench.models.sources.transformers_usage.guesses import MEDIA, guesses
from workbench.models.sources.transformers_usage.kv_cache import add_cache
from workbench.models.sources.transformers_usage.subject import Inputs, Subject

_PROMPTS = ("bbox", "input_points", "input_boxes", "visual_embeds")


def transformers_usage(module: Any, method: str, *, cache: bool) -> Usage:
    """Make the likeliest example for a method, with the others as its alternatives."""
    subject = Subject(module, method)
    by_default = getattr(module.config, "use_cache", None)
    passes_it_on = method == "forward" and subject.takes_any and by_default not in (None, cache)
    has_cache = "use_cache" in subject.parameters or passes_it_on
    settings = {"use_cache": cache} if has_cache else {}
    first = _usage(subject, next(guesses(subject)), settings)
    if not cache:
        return dataclasses.replace(first, alternatives=lambda: _alternatives(subject, settings))
    parameter = next((name for name in CACHE_PARAMETERS if name in subject.parameters), None)
    if parameter is None or not (has_cache or by_default):
        raise LoadError(
            f"{type(module).__name__} has no KV cache; leave out {mention('cache', True)}.", code="inapplicable-option"
        )
    example, axes = dict(first.example), {name: dict(axes) for name, axes in first.free_axes.items()}
    with load_errors("Can't fill the KV cache", code="example-failed"):
        add_cache(module, parameter, example, axes)
    return dataclasses.replace(first, example=example, free_axes=axes)


def _alternatives(subject: Subject, settings: dict[str, Any]) -> Iterator[Usage]:
    seen: list[dict[str, Any]] = []
    for inputs in guesses(subject):
        form = {name: (tensor.shape, tensor.dtype) for name, (tensor, _) in inputs.items()}
        if seen and form not in seen:  # the first is the usage itself
            yield _usage(subject, inputs, settings)
        seen.append(form)


def _usage(subject: Subject, inputs: Inputs, settings: dict[str, Any]) -> Usage:
    def prepare(image: Any) -> Array:
        if subject.image_processor is None:
            height, width = inputs["pixel_values"].tensor.shape[-2:]
            return plain(3, (height, width))(image)
        processed = subject.image_processor(images=image.convert("RGB"), return_tensors="pt")
        return np.asarray(processed["pixel_values"].flatten(0, -3))

    return Usage(
        {name: tensor for name, (tensor, _) in inputs.items()},
        settings=settings,
        free_axes={name: axes for name, (_, axes) in inputs.items()},
        prepare_image=prepare if "pixel_values" in inputs else None,
        picture=library_pictures.of_transformers(subject.image_processor) if "pixel_values" in inputs else None,
        left_out=tuple(name for name in subject.parameters if name in (*MEDIA, *_PROMPTS) and name not in inputs),
    )
