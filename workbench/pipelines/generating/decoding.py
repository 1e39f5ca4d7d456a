"""Greedy decoding with a cache, in NumPy. It gives what transformers' ``generate`` does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench import jobs
from workbench.errors import InputError
from workbench.findings import mention
from workbench.inputs.tensors import Array, Arrays
from workbench.loading.pipeline_file import Generation, Rules
from workbench.pipelines.generating.scores import Scoring, adjusted
from workbench.pipelines.plans import RunPart

Choose = Callable[[int, Array, Array], Array]  # gets the step, the scores, and which rows have not ended yet

_USUAL_NEW_TOKENS = 20


def greedily(_step: int, scores: Array, _is_open: Array) -> Array:
    """Choose the best token of each row."""
    return np.asarray(scores.argmax(1))


def decode(
    generation: Generation, run: RunPart, inputs: Arrays, max_new_tokens: int | None, choose: Choose = greedily
) -> Array:
    """Generate token ids for a batch."""
    rules, source = generation.rules, inputs.get("input_ids") if generation.encoder else None
    inputs = with_mask(inputs, rules)
    if generation.encoder:
        encoded = _encode(generation, run, inputs)
        prompt = _decoder_prompt(generation, run, inputs, encoded)
        mask = np.ones_like(prompt)
    else:
        encoded, prompt, mask = {}, inputs["input_ids"], inputs["attention_mask"]
    steps = _number_of_steps(generation, prompt.shape[1], max_new_tokens)
    stepper, scoring = _Stepper(generation, run, mask, encoded), Scoring(rules, steps, (mask != 0).argmax(1), source)
    tokens, new, is_open = prompt, prompt, np.ones(len(prompt), bool)
    for step in range(steps):
        jobs.report("Generating", step / steps)
        scores = adjusted(stepper.logits_after(new, f"step {step + 1}"), tokens, step, scoring)
        new = np.where(is_open, choose(step, scores, is_open), padding_of(rules))[:, None]
        tokens = np.hstack([tokens, new])
        is_open &= ~np.isin(new[:, 0], rules.eos_token_id)
        if not is_open.any():
            break
    return _text_only(tokens[:, prompt.shape[1] :], rules) if generation.returns_text_only else tokens


def with_mask(inputs: Arrays, rules: Rules) -> Arrays:
    """Give tokens a mask if they have none. Padding is masked where it can be told from the end of a text."""
    if "attention_mask" in inputs or "input_ids" not in inputs:
        return inputs
    padding = -1 if rules.pad_token_id in (None, *rules.eos_token_id) else rules.pad_token_id
    return {**inputs, "attention_mask": (inputs["input_ids"] != padding).astype(np.int64)}


def padding_of(rules: Rules) -> int:
    """Return the token that fills a row after its end."""
    return next(iter(rules.eos_token_id), 0) if rules.pad_token_id is None else rules.pad_token_id


class _Stepper:
    """Runs the decoder, and keeps its cache, mask and positions. A part ignores the arrays that it doesn't take."""

    def __init__(self, generation: Generation, run: RunPart, mask: Array, encoded: Arrays) -> None:
        self._generation, self._run, self._encoded = generation, run, encoded
        self._part = generation.first_step
        self._mask = mask
        self._positions = np.where(mask, mask.cumsum(1) - 1, 0)
        self._cache = {
            name: np.zeros((len(mask), *entry.empty_shape), entry.dtype) for name, entry in generation.cache.items()
        }

    def logits_after(self, tokens: Array, label: str) -> Array:
        """Feed some tokens, and return the logits of the next."""
        prefix = "decoder_" if self._generation.encoder else ""
        own = {"input_ids": tokens, "attention_mask": self._mask, "position_ids": self._positions}
        inputs = {**{prefix + name: array for name, array in own.items()}, **self._encoded, **self._cache}
        outputs = self._run(self._part, inputs, label)
        self._part = self._generation.later_steps
        self._cache = {name: outputs[entry.output] for name, entry in self._generation.cache.items()}
        self._mask = np.pad(self._mask, [(0, 0), (0, 1)], constant_values=1)
        self._positions = self._positions[:, -1:] + 1
        return outputs["logits"]


def _encode(generation: Generation, run: RunPart, inputs: Arrays) -> Arrays:
    """Return what each step gets of the encoder's work."""
    assert generation.encoder is not None
    outputs = run(generation.encoder, inputs, "its one call")
    mask = {name: array for name, array in inputs.items() if name == "attention_mask"}
    return mask | {name: outputs[output] for name, output in generation.encoded.items()}


def _decoder_prompt(generation: Generation, run: RunPart, inputs: Arrays, encoded: Arrays) -> Array:
    prompt = np.tile(np.array(generation.prompt, np.int64), (len(next(iter(inputs.values()))), 1))
    if (given := inputs.get("decoder_input_ids")) is not None:
        lacks_start = not generation.returns_text_only and (given[:, 0] != prompt[:, 0]).all()
        return np.hstack([prompt[:, :1], given]) if lacks_start else given
    if generation.languages:
        start, languages = prompt[:, :1].copy(), np.array(generation.languages)
        logits = _Stepper(generation, run, np.ones_like(start), encoded).logits_after(start, "the choice of language")
        prompt[:, 1] = languages[logits[:, languages].argmax(1)]
    return prompt


def _number_of_steps(generation: Generation, prompt: int, wanted: int | None) -> int:
    rules, room = generation.rules, generation.max_context - prompt
    if wanted is None:
        usual = rules.max_length - prompt if rules.max_length else _USUAL_NEW_TOKENS
        wanted = max(min(rules.max_new_tokens or usual, room), 1)
    if wanted > room:
        message = (
            f"A prompt of {prompt:,} tokens and {wanted:,} new ones are past this pipeline's longest context of "
            f"{generation.max_context:,}. Ask for fewer, or raise {mention('max_context')} and convert again."
        )
        raise InputError(message, code="past-limit")
    return wanted


def _text_only(tokens: Array, rules: Rules) -> Array:
    """Pad each row from its final token on, and drop the columns that then hold only padding."""
    has_ended = np.isin(tokens, rules.eos_token_id).cumsum(1) > 0
    return np.where(has_ended, padding_of(rules), tokens)[:, ~has_ended.all(0)]
