"""Changing the scores of the next token as a model's generation config says."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.inputs.tensors import Array
from workbench.loading.pipeline_file import Rules


@dataclass(frozen=True)
class Scoring:
    """The ``rules`` for some ``steps``, with each row's ``padding`` in front and the ``source`` of any encoder."""

    rules: Rules
    steps: int
    padding: Array
    source: Array | None


def adjusted(logits: Array, tokens: Array, step: int, scoring: Scoring) -> Array:
    """Return the scores for the token after ``tokens``."""
    rules, source = scoring.rules, scoring.source
    scores, length = logits.astype(np.float32), tokens.shape[1]
    for row, own in enumerate(tokens.tolist()):
        _penalize(scores[row], own[scoring.padding[row] :], rules.repetition_penalty)
        _ban(scores[row], list(_banned_after(own, [] if source is None else source[row].tolist(), rules)))
    if length < rules.min_length if rules.min_new_tokens is None else step < rules.min_new_tokens:
        _ban(scores, rules.eos_token_id)
    has_forced_start = rules.forced_bos_token_id is not None and length - step == 1
    if has_forced_start and step == 0:
        _force(scores, [rules.forced_bos_token_id or 0])
    if rules.forced_eos_token_id and step == scoring.steps - 1:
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


def _penalize(scores: Array, tokens: Sequence[int], penalty: float) -> None:
    known = [token for token in tokens if token < len(scores)]
    scores[known] = np.where(scores[known] < 0, scores[known] * penalty, scores[known] / penalty)


def _ban(scores: Array, tokens: Sequence[int]) -> None:
    scores[..., [token for token in tokens if token < scores.shape[-1]]] = -np.inf


def _force(scores: Array, tokens: Sequence[int]) -> None:
    scores[:] = -np.inf
    scores[:, list(tokens)] = 0
