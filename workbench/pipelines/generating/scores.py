"""Changing the scores of the next token as a model's generation config says."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.inputs.tensors import Array
from workbench.loading.pipeline_file import Rules


def adjusted(logits: Array, tokens: Array, source: Array | None, rules: Rules, step: int, steps: int) -> Array:
    """Return the scores for the token after ``tokens``, in one ``step`` of some. ``source`` is the encoder's text."""
    scores, length = logits.astype(np.float32), tokens.shape[1]
    if rules.repetition_penalty != 1:
        seen = np.take_along_axis(scores, tokens, 1)
        lowered = np.where(seen < 0, seen * rules.repetition_penalty, seen / rules.repetition_penalty)
        np.put_along_axis(scores, tokens, lowered, 1)
    for row, own in enumerate(tokens.tolist()):
        _ban(scores[row], list(_banned_after(own, [] if source is None else source[row].tolist(), rules)))
    if length < rules.min_length if rules.min_new_tokens is None else step < rules.min_new_tokens:
        _ban(scores, rules.eos_token_id)
    has_forced_start = rules.forced_bos_token_id is not None and length - step == 1
    if has_forced_start and step == 0:
        _force(scores, [rules.forced_bos_token_id or 0])
    if rules.forced_eos_token_id and step == steps - 1:
        _force(scores, rules.forced_eos_token_id)
    _ban(scores, rules.suppress_tokens)
    if step == int(has_forced_start):
        _ban(scores, rules.begin_suppress_tokens)
    return scores


def _banned_after(tokens: list[int], source: list[int], rules: Rules) -> Iterator[int]:
    """Yield each token that would complete a forbidden phrase."""
    bad_words = (phrase for phrase in rules.bad_words_ids if len(phrase) > 1 or set(phrase) - set(rules.eos_token_id))
    repeats = _phrases(tokens, rules.no_repeat_ngram_size), _phrases(source, rules.encoder_no_repeat_ngram_size)
    for *start, last in itertools.chain(bad_words, *repeats):
        if not start or tokens[-len(start) :] == start:
            yield last


def _phrases(tokens: list[int], size: int) -> Iterator[Sequence[int]]:
    return zip(*(tokens[shift:] for shift in range(size)), strict=False)


def _ban(scores: Array, tokens: Sequence[int]) -> None:
    scores[..., [token for token in tokens if token < scores.shape[-1]]] = -np.inf


def _force(scores: Array, tokens: Sequence[int]) -> None:
    scores[:] = -np.inf
    scores[:, list(tokens)] = 0
