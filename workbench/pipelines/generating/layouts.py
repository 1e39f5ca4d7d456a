"""Splitting a model that generates into parts, each with its example and its axes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.errors import LoadError
from workbench.inputs.batches import Batch
from workbench.loading.pipeline_file import CacheEntry
from workbench.models.model import Model, caller_of
from workbench.models.signature import Arguments
from workbench.models.sources.source import indices
from workbench.models.state_guard import guarded_state
from workbench.pipelines.generating.prompts import LONG_PROMPT
from workbench.pipelines.generating.steps import (
    CACHE,
    ENCODED_MASK,
    decoding_step,
    encode,
    part_model,
    run_with_cache,
    takes,
)
from workbench.pipelines.plans import AxisRange, PartPlan

Axes = dict[str, dict[int, str]]

_PAST, _NEW = 5, 3  # the tokens of the example
_LARGEST_BATCH = 8
_USUAL_PROMPT = 32
_ROOM_FOR_SIGNALS = 4  # times the longest that was seen


@dataclass(frozen=True)
class Layout:
    """The ``plans`` of the parts, still without batches, and the fields of a `Generation` that are their ``links``."""

    plans: Sequence[PartPlan]
    links: Mapping[str, Any]


def language_model(whole: Model, prompts: Sequence[Batch], max_context: int, *, is_split: bool) -> Layout:
    """Make one graph for all steps. A cache that holds more than keys and values can't be empty, and needs two."""
    ranges = {
        "batch": _batch_range(prompts),
        "sequence": AxisRange(1, 1, max_context),
        "past": AxisRange(0, max_context // 4, max_context - 1),
    }
    cache = _cache_after(whole, 1, _PAST)
    cache_axes = _cache_axes(cache, _cache_after(whole, 2, _PAST + 2))
    grows = ["past" in axes.values() for axes in cache_axes.values()]
    sequence = {0: "batch", 1: "sequence"}
    if all(grows) and not is_split:
        axes = {"input_ids": sequence, "position_ids": sequence, "attention_mask": {0: "batch", 1: "past+sequence"}}
        step = part_model(whole, "decoder", decoding_step, _tokens(whole, 1, _PAST, _NEW) | {CACHE: cache})
        plans = [_plan("decoder", step, axes | cache_axes, ranges)]
    else:
        first = part_model(whole, "first_step", decoding_step, _tokens(whole, 1, 0, _PAST))
        first_axes = {tensor.name: sequence for tensor in first.inputs}
        first_ranges = ranges | {"sequence": AxisRange(1, min(_USUAL_PROMPT, max_context), max_context)}
        example = _tokens(whole, 1, _PAST, 1) | {CACHE: cache}
        if not any(grows):
            example.pop("attention_mask", None)
        step = part_model(whole, "decoder", decoding_step, example)
        axes = {"input_ids": {0: "batch"}, "position_ids": {0: "batch"}, "attention_mask": {0: "batch", 1: "past+1"}}
        ranges["past"] = AxisRange(1, max(max_context // 4, 1), max_context - 1)
        plans = [
            _plan("first_step", first, first_axes, first_ranges),
            _plan("decoder", step, axes | cache_axes, ranges),
        ]
    links = {"first_step": plans[0].name, "later_steps": "decoder", "cache": _cache_entries(step, cache_axes)}
    return Layout(plans, links)


def encoder_decoder(whole: Model, prompts: Sequence[Batch], max_context: int) -> Layout:
    """Make an encoder that ends in the cross-attention's keys and values, and a decoder that reads those."""
    caller = caller_of(whole)
    source = {name: tensor for name, tensor in caller.fresh_tensors().items() if not name.startswith("decoder_")}
    source_axes = {name: {0: "batch", **caller.free_axes.get(name, {})} for name in source}
    ranges = {
        "batch": _batch_range(prompts),
        "decoded": AxisRange(1, 1, max_context),
        "past": AxisRange(0, max_context // 4, max_context - 1),
        **_source_ranges(source, source_axes, prompts, max_context),
    }
    encoder = part_model(whole, "encoder", encode, source)
    with guarded_state(whole.module):
        _, cache = run_with_cache(whole.module, None, **source, **_tokens(whole, 1, 0, _PAST))
        own_mask = encode(whole.module, **source)[ENCODED_MASK]
    mask = {name: tensor for name, tensor in source.items() if name == "attention_mask"}
    mask = mask if own_mask is None else {ENCODED_MASK: own_mask}
    step = part_model(whole, "decoder", decoding_step, _tokens(whole, 1, _PAST, _NEW) | mask | {CACHE: cache})
    encoded_axes, encoded_range = _encoded_axes(encoder, source_axes, ranges)
    own, crossing = ([name for name in step.example if f".{side}." in name] for side in ("decoder", "encoder"))
    cache_axes = {name: {0: "batch", 2: "past"} for name in own}
    axes = {name: {0: "batch", 1: "decoded"} for name in ("decoder_input_ids", "decoder_position_ids")}
    axes[ENCODED_MASK] = dict(enumerate(encoded_axes.values()))
    axes |= source_axes | cache_axes | dict.fromkeys(crossing, encoded_axes)
    encoded = crossing if own_mask is None else [*crossing, ENCODED_MASK]
    links = {
        "encoder": "encoder",
        "first_step": "decoder",
        "later_steps": "decoder",
        "encoded": dict(zip(encoded, (tensor.name for tensor in encoder.outputs), strict=True)),
        "cache": _cache_entries(step, cache_axes),
    }
    plans = [_plan("encoder", encoder, source_axes, ranges), _plan("decoder", step, axes, ranges | encoded_range)]
    return Layout(plans, links)


def with_batches(layout: Layout, batches: Mapping[str, Sequence[Batch]]) -> list[PartPlan]:
    """Give each part the inputs that it has received."""
    return [dataclasses.replace(plan, batches=batches[plan.name]) for plan in layout.plans]


def _plan(name: str, model: Model, axes: Axes, ranges: Mapping[str, AxisRange]) -> PartPlan:
    own_axes = {tensor.name: axes[tensor.name] for tensor in model.inputs}
    return PartPlan(name, model, (), own_axes, dict(ranges), LONG_PROMPT)


def _tokens(whole: Model, batch: int, past: int, new: int) -> dict[str, Any]:
    """Make some new tokens after others, with their mask and positions as far as the model takes those."""
    module: Any = whole.module
    inputs = {
        "input_ids": indices(module.config.get_text_config(decoder=True).vocab_size, batch, new),
        "attention_mask": torch.ones(batch, past + new, dtype=torch.int64),
        "position_ids": torch.arange(past, past + new).repeat(batch, 1),
    }
    if module.config.is_encoder_decoder:  # whose own tokens are never padded
        inputs = {f"decoder_{name}": inputs[name] for name in ("input_ids", "position_ids")}
    return {name: tensor.to(caller_of(whole).device) for name, tensor in inputs.items() if takes(module, name)}


def _cache_after(whole: Model, batch: int, length: int) -> Any:
    with guarded_state(whole.module):
        return run_with_cache(whole.module, None, **_tokens(whole, batch, 0, length))[1]


def _cache_axes(small: Any, large: Any) -> Axes:
    """Name the axes of a cache, by how they grow with one more row and two more tokens."""
    first, second = (Arguments.named({}, {CACHE: cache}).tensors for cache in (small, large))
    names = {(1, 2): "batch", (_PAST, _PAST + 2): "past"}
    axes = {}
    for name, tensor in first.items():
        sizes = list(zip(tensor.shape, second[name].shape, strict=True))
        if any(pair[0] != pair[1] and pair not in names for pair in sizes):
            message = f"The cache's {name} follows neither the batch nor the tokens, so no profile can be made for it."
            raise LoadError(message, code="no-parts")
        axes[name] = {position: names[pair] for position, pair in enumerate(sizes) if pair in names}
    return axes


def _cache_entries(step: Model, axes: Axes) -> dict[str, CacheEntry]:
    example, outputs = step.example, [tensor for tensor in step.outputs if tensor.name != "logits"]
    entries = {}
    for (name, named), output in zip(axes.items(), outputs, strict=True):
        shape = [0 if named.get(position) == "past" else size for position, size in enumerate(example[name].shape)]
        entries[name] = CacheEntry.model_validate(
            {"output": output.name, "dtype": output.dtype, "empty_shape": shape[1:]}
        )
    return entries


def _batch_range(prompts: Sequence[Batch]) -> AxisRange:
    rows = (len(array) for batch in prompts for array in batch.arrays.values())
    return AxisRange(1, 1, max(_LARGEST_BATCH, *rows))


def _source_ranges(
    source: Mapping[str, torch.Tensor], axes: Axes, prompts: Sequence[Batch], max_context: int
) -> dict[str, AxisRange]:
    """Give a text the whole context, and a sound or a picture room around the sizes that were seen."""
    if "input_ids" in source:
        return {"sequence": AxisRange(1, min(_USUAL_PROMPT, max_context), max_context)}
    ranges = {}
    for name, named in axes.items():
        for position, axis in named.items():
            seen = [source[name].shape[position], *(batch.arrays[name].shape[position] for batch in prompts)]
            if axis != "batch":
                ranges[axis] = AxisRange(max(min(seen) // 2, 1), seen[-1], _ROOM_FOR_SIGNALS * max(seen))
    return ranges


def _encoded_axes(
    encoder: Model, source_axes: Axes, ranges: Mapping[str, AxisRange]
) -> tuple[dict[int, str], dict[str, AxisRange]]:
    """Return the axes of the cross-attention's keys, and the range of any new one."""
    if "input_ids" in source_axes:
        return {0: "batch", 2: "sequence"}, {}
    name, named = next(iter(source_axes.items()))
    free = {axis: encoder.example[name].shape[position] for position, axis in named.items() if axis != "batch"}
    if not free:
        return {0: "batch"}, {}
    length = int((encoder.outputs[0].shape or ())[2] or 0)
    _, usual, largest = (math.prod(ranges[axis][end] / size for axis, size in free.items()) for end in range(3))
    # Strides round down, so the example's length may stand for up to a few more.
    return {0: "batch", 2: "encoded"}, {
        "encoded": AxisRange(1, round(usual * length), math.ceil(largest * (length + 4)))
    }
