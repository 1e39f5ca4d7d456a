"""The task of a model that generates tokens, and the check of its tokens."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import jobs
from workbench.display import count
from workbench.errors import InputError
from workbench.findings import Finding, mention
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays
from workbench.loading.pipeline_file import Generation
from workbench.models.load_errors import load_errors
from workbench.models.model import Model
from workbench.pipelines.generating import layouts
from workbench.pipelines.generating.decoding import decode, with_mask
from workbench.pipelines.generating.prompts import LONG_PROMPT, prompts_for
from workbench.pipelines.generating.reference import (
    Reference,
    decoder_start,
    generated,
    limits_of_generating,
    rules_of,
    settings_not_followed,
)
from workbench.pipelines.plans import Judgement, PartPlan, RunPart, Task, Thinned
from workbench.runners.torch.eager import PyTorch
from workbench.sampling.batches import GivenInputs

_USUAL_CONTEXT, _LEAST_CONTEXT = 1024, 16
_STEPS = 16
_DECODER_PROMPT = 4  # the most tokens that a decoder starts with
# In tolerances, and measured against the spread of a step's scores.
_NEAR_TIE, _FAULT = 2.5, 25


def generating_task(whole: Model, inputs: GivenInputs | None, max_context: int | None) -> Task:
    """Let transformers generate, and find the parts."""
    context, rules = _context_for(whole.module, max_context), rules_of(whole.module)
    references = []
    for batch in prompts_for(whole, inputs, context):
        jobs.report(f"Generating in PyTorch on {batch.label}")
        masked = Batch(batch.label, with_mask(batch.arrays, rules))
        references.append(generated(whole, masked, _steps_for(whole.module, masked, context)))
    return _GeneratingTask(whole, references, context, is_split=False)


class _GeneratingTask(Task):
    def __init__(self, whole: Model, references: Sequence[Reference], context: int, *, is_split: bool) -> None:
        module: Any = whole.module
        self.name = whole.name
        self.findings = (*whole.findings, *settings_not_followed(module), *limits_of_generating(module, context))
        self._whole, self._references = whole, references
        prompts = [reference.batch for reference in references]
        jobs.report("Finding the parts")
        fix = f"Name its submodules with {mention('parts')}, and give {mention('call')}."
        with load_errors(f"{whole.name} can't be split into steps", fix, code="no-parts"):
            if module.config.is_encoder_decoder:
                layout, start = layouts.encoder_decoder(whole, prompts, context), decoder_start(module, references[0])
            else:
                layout, start = layouts.language_model(whole, prompts, context, is_split=is_split), {}
            self.generation = Generation(**layout.links, **start, max_context=context, rules=rules_of(module))
            self.plans = layouts.with_batches(layout, self._received(layout.plans))

    def with_more_parts(self) -> Task | None:
        assert self.generation is not None
        if len(self.plans) > 1:
            return None
        return _GeneratingTask(self._whole, self._references, self.generation.max_context, is_split=True)

    def judge(self, run: RunPart, tolerance: float) -> Judgement:
        assert self.generation is not None
        followers = [_Follower(reference, tolerance) for reference in self._references]
        for follower in followers:
            reference = follower.reference
            tokens = decode(self.generation, run, reference.batch.arrays, reference.steps, follower.choose)
            if follower.fault:
                return Judgement("mismatch", follower.fault)
            if not np.array_equal(tokens, reference.tokens):
                return Judgement("mismatch", f"On {reference.batch.label}, generate returns other tokens.")
        tokens_seen, ties = sum(item.tokens for item in followers), [tie for item in followers for tie in item.ties]
        if not tokens_seen:
            return Judgement("inconclusive", "No token depended on the model's scores, so agreeing proves nothing.")
        labels = ", ".join(reference.batch.label for reference in self._references)
        reason = f"{count(tokens_seen, 'token')} agree with transformers' generate, on {labels}"
        if not ties:
            return Judgement("match", f"{reason}.")
        fix = "Rounding decides a near tie, and the text after it may then differ. The check went on with PyTorch's."
        findings = tuple(Finding("compare", tie, fix=fix, code="near-tie") for tie in ties[:3])
        return Judgement("match", f"{reason}, apart from {count(len(ties), 'near tie')}.", findings)

    def _received(self, plans: Sequence[PartPlan]) -> dict[str, list[Batch]]:
        """Generate with the parts in PyTorch, and return some of the inputs that each gets."""
        assert self.generation is not None
        runners = {plan.name: PyTorch(plan.model) for plan in plans}
        received = {name: Thinned[Batch]() for name in runners}
        for reference in self._references:

            def run(part: str, inputs: Arrays, step: str, label: str = reference.batch.label) -> Arrays:
                own = {tensor.name: inputs[tensor.name] for tensor in runners[part].inputs}
                received[part].add(Batch(f"{step} on {label}", own))
                return runners[part].run(own)

            decode(self.generation, run, reference.batch.arrays, reference.steps)
        return {plan.name: received[plan.name].items or [Batch("the example", plan.model.example)] for plan in plans}


class _Follower:
    """Compares each step's scores with PyTorch's, and goes on with PyTorch's token, so that later steps compare too.

    Attributes:
        tokens: How many tokens had a choice.
        ties: The places where rounding chose another token.
        fault: The first place where the scores differ by more than rounding.
    """

    def __init__(self, reference: Reference, tolerance: float) -> None:
        self.reference, self._tolerance = reference, tolerance
        self.tokens = 0
        self.ties: list[str] = []
        self.fault = ""

    def choose(self, step: int, scores: Array, is_open: Array) -> Array:
        """Judge one step."""
        if step >= len(self.reference.scores):
            return np.asarray(scores.argmax(1))
        expected = self.reference.scores[step]
        for row in itertools.compress(range(len(scores)), is_open):
            if not self.fault:
                place = f"At step {step + 1} on {self.reference.batch.label}"
                self._compare(expected[row], scores[row], f"{place}, in row {row}" if len(scores) > 1 else place)
        return np.asarray(expected.argmax(1))

    def _compare(self, expected: Array, actual: Array, place: str) -> None:
        allowed, theirs, ours = np.isfinite(expected), expected.argmax(), actual.argmax()
        if (np.isfinite(actual) != allowed).any():
            self.fault = f"{place}, other scores than in PyTorch are NaN or ruled out."
            return
        spread = self._tolerance * expected[allowed].std() if allowed.sum() > 1 else 0
        if not spread:
            return
        self.tokens += 1
        gap, error = expected[theirs] - expected[ours], (actual[allowed] - expected[allowed]).std()
        choice = f"{place}, token {ours} is chosen in the place of {theirs}, which PyTorch scores higher by {gap:.2g}"
        if gap > _NEAR_TIE * spread:
            self.fault = f"{choice}. That is no near tie."
        elif error > _FAULT * spread:
            self.fault = f"{place}, the scores are off by {error:.2g}, which is more than rounding."
        elif ours != theirs:
            self.ties.append(f"{choice}.")


def _context_for(module: Any, wanted: int | None) -> int:
    config = module.config.get_text_config(decoder=True)
    limits = (
        getattr(config, name, None) for name in ("max_target_positions", "max_position_embeddings", "max_seq_len")
    )
    limit = next((size for size in limits if isinstance(size, int) and size > 0), None)
    if wanted is None:
        return min(_USUAL_CONTEXT, limit or _USUAL_CONTEXT)
    if type(wanted) is not int or not _LEAST_CONTEXT <= wanted <= (limit or wanted):
        most = f"to {limit:,}, the model's limit" if limit else "up"
        raise InputError(f"max_context takes a number from {_LEAST_CONTEXT} {most}, not {wanted!r}.", code="bad-option")
    return wanted


def _steps_for(module: Any, batch: Batch, context: int) -> int:
    length = batch.arrays["input_ids"].shape[1] if "input_ids" in batch.arrays else 0
    room = context - (_DECODER_PROMPT if module.config.is_encoder_decoder else length)
    if length > context or room < 1:
        message = f"The {length:,} tokens of {batch.label} leave no room in a context of {context:,}."
        raise InputError(f"{message} Raise {mention('max_context')}.", code="past-limit")
    return min(_STEPS if length < LONG_PROMPT else 2, room)  # each step's cache is kept
