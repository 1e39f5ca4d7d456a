"""Checking the inputs that a pipeline is to generate from."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.errors import InputError, listing, suggest
from workbench.findings import mention
from workbench.inputs.tensors import Array, TensorInfo, format_shape
from workbench.loading.pipeline_file import Generation
from workbench.sampling.batches import checked_array
from workbench.sampling.sources import as_array

_TOKENS = ("batch", "tokens")


def checked_prompts(inputs: Any, generation: Generation, first_inputs: Sequence[TensorInfo]) -> dict[str, Array]:
    """Return the inputs as arrays of the right types, or raise InputError. ``first_inputs`` are the first part's."""
    if not isinstance(inputs, Mapping):
        message = (
            f"generate takes a dict of arrays, as a tokenizer or a processor makes it, not a {type(inputs).__name__}."
        )
        raise InputError(message, code="wrong-argument-type")
    needed = {item.name: item for item in first_inputs if generation.encoder or item.name == "input_ids"}
    optional = ["attention_mask", "decoder_input_ids"] if generation.encoder else ["attention_mask"]
    known = {name: TensorInfo(name, "int64", _TOKENS) for name in optional} | needed
    for name in inputs.keys() - known.keys():
        raise InputError(f"generate has no input {name!r}. {suggest(str(name), known)}", code="unknown-name")
    missing = needed.keys() - inputs.keys() - ({"attention_mask"} if "input_ids" in needed else set())
    if missing:
        raise InputError(f"inputs lacks {listing(sorted(missing))}.", code="bad-inputs")
    arrays = {name: checked_array(_rectangular(name, inputs[name]), known[name]) for name in known if name in inputs}
    _check_sizes(arrays, generation.max_context)
    if not generation.encoder and "attention_mask" in arrays and not arrays["attention_mask"][:, -1].all():
        message = "A prompt is padded on the right, so its new tokens follow the padding. Pad on the left."
        warnings.warn(message, stacklevel=3)
    return arrays


def _rectangular(name: str, value: Any) -> Array:
    try:
        return as_array(value)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length; pad them.", code="bad-inputs") from error


def _check_sizes(arrays: Mapping[str, Array], max_context: int) -> None:
    ids = arrays.get("input_ids")
    has_one_batch = len({len(array) for array in arrays.values()}) == 1 and all(map(np.size, arrays.values()))
    if not has_one_batch or (ids is not None and arrays.get("attention_mask", ids).shape != ids.shape):
        shapes = listing(f"{name} {format_shape(array.shape)}" for name, array in arrays.items())
        raise InputError(f"The inputs are empty, or their shapes don't fit together: {shapes}.", code="bad-inputs")
    if ids is not None and ids.shape[1] > max_context:
        message = f"{ids.shape[1]:,} tokens are past this pipeline's longest context of {max_context:,}."
        raise InputError(f"{message} Raise {mention('max_context')} and convert again.", code="past-limit")
    if any((array < 0).any() for name, array in arrays.items() if name.endswith("input_ids")):
        raise InputError("A token id is negative.", code="bad-inputs")
