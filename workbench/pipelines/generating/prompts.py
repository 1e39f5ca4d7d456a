"""The inputs on which generating is recorded and checked."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from workbench.errors import InputError
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.models.model import Model, caller_of, with_caller
from workbench.models.signature import Arguments
from workbench.pipelines.whole_inputs import batches_for
from workbench.sampling.batches import GivenInputs

_SENTENCES = (
    "The lighthouse keeper opened the door, and",
    "translate English to German: The train leaves at seven in the morning.",
    "Three colours are",
)
_MOST_BATCHES = 16
LONG_PROMPT = 200  # tokens. Attention at the longest context may need several times the memory of the weights


def prompts_for(whole: Model, inputs: GivenInputs | None, max_context: int) -> list[Batch]:
    """Return the person's inputs, or else some made-up ones. A text to be continued is padded in front."""
    module: Any = whole.module
    model = _taking_only_prompts(whole)
    if inputs is not None:
        batches = batches_for(model, inputs)[:_MOST_BATCHES]
    elif "input_ids" in model.example:
        one, padded = (_first_tokens(arrays, max_context // 2) for arrays in _made_up_texts(model))
        long = {name: np.resize(array, (1, min(LONG_PROMPT, max_context - 2))) for name, array in one.items()}
        batches = [Batch("one prompt", one), Batch("a padded batch", padded), Batch("a long prompt", long)]
    else:
        batches = [Batch("a made-up input", model.example)]
    if module.config.is_encoder_decoder:
        return batches
    return [dataclasses.replace(batch, arrays=_padded_in_front(batch.arrays)) for batch in batches]


def _taking_only_prompts(whole: Model) -> Model:
    caller, module = caller_of(whole), whole.module
    tensors = {name: tensor for name, tensor in caller.arguments.tensors.items() if not name.startswith("decoder_")}
    if not getattr(module.config, "is_encoder_decoder", False):
        tensors = {name: tensors[name] for name in ("input_ids", "attention_mask") if name in tensors}
    return with_caller(whole, example=Arguments.named({}, tensors))


def _made_up_texts(model: Model) -> list[Arrays]:
    module: Any = model.module
    vocabulary = len(module.get_input_embeddings().weight)
    with ignoring(InputError, outcome="The model has no tokenizer, so its prompts are random tokens."):
        texts = [batches_for(model, lines)[0].arrays for lines in (_SENTENCES[:1], _SENTENCES[1:])]
        if all(text["input_ids"].size and text["input_ids"].max() < vocabulary for text in texts):
            return texts
    ids = np.random.default_rng(0).integers(min(3, vocabulary - 1), vocabulary, (3, 7))  # the first few are special
    mask = (np.arange(7) < np.array([[7], [7], [3]])).astype(np.int64)
    return [{"input_ids": ids[rows], "attention_mask": mask[rows]} for rows in (slice(1), slice(1, 3))]


def _first_tokens(arrays: Arrays, most: int) -> Arrays:
    return {name: array[:, :most] for name, array in arrays.items()}


def _padded_in_front(arrays: Arrays) -> Arrays:
    if "attention_mask" not in arrays:
        return arrays
    order = np.argsort(arrays["attention_mask"], axis=1, kind="stable")
    return {name: np.take_along_axis(array, order, 1) for name, array in arrays.items()}
