"""Choosing the inputs on which two runners are compared: the user's own, or ones that suit both sides."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from workbench.graphs.graph import metadata_of
from workbench.inputs.batches import Batch
from workbench.runners.runner import Runner, aliases_between, facts_of
from workbench.sampling import random_inputs, variations
from workbench.sampling.batches import GivenInputs, checked_arrays, given_batches


def batch_choices(reference: Runner, candidate: Runner, inputs: GivenInputs | None) -> Iterator[list[Batch]]:
    """Yield the batches to use, and then others to try if the reference runs none of them."""
    if inputs is not None:
        yield given_batches(inputs, reference, candidate)
        return
    yield _default_batches(reference, candidate)
    graph = facts_of(reference).graph
    if graph is not None and not facts_of(candidate).recorded_batches:
        yield from random_inputs.other_batches(graph)


def generated_batches(runner: Runner) -> list[Batch]:
    """Make a few different batches of valid inputs from a runner's graph or example. Without either, there are none."""
    facts = facts_of(runner)
    if facts.graph is not None:
        return random_inputs.usual_batches(facts.graph)
    if facts.example is None:
        return []
    example = facts.example()
    fresh = [Batch(f"fresh inputs {seed}", variations.fresh(example, seed)) for seed in (1, 2)]
    return [Batch("the example", example), *fresh]


def _default_batches(reference: Runner, candidate: Runner) -> list[Batch]:
    """Choose batches under the reference's names. Those that a side already has come before generated ones."""
    if facts_of(reference).recorded_batches:
        return _known_batches(reference)
    names = aliases_between(reference, candidate)
    known = [batch.renamed(names) for batch in _known_batches(candidate)] or _known_batches(reference)
    if facts_of(candidate).recorded_batches:
        return [Batch(batch.label, checked_arrays(batch.arrays, reference, candidate)) for batch in known]
    batches = [batch for batch in known if _has_shapes_and_types_for(reference, batch)]
    if not batches:
        batches = generated_batches(reference)
    if not batches:
        batches = [batch.renamed(names) for batch in generated_batches(candidate)]
    return _resized_for_candidate(batches, reference, candidate)


def _known_batches(runner: Runner) -> list[Batch]:
    """Return the inputs of saved outputs, or those that a graph's export was checked on and that still fit it."""
    facts = facts_of(runner)
    if facts.graph is None:
        return list(facts.recorded_batches)
    return [batch for batch in metadata_of(facts.graph).renamed_batches if batch.fits(runner.inputs)]


def _has_shapes_and_types_for(runner: Runner, batch: Batch) -> bool:
    return batch.fits(runner.inputs) and all(batch.arrays[item.name].dtype.name == item.dtype for item in runner.inputs)


def _resized_for_candidate(batches: list[Batch], reference: Runner, candidate: Runner) -> list[Batch]:
    """Resize the batches if the candidate's axes are fixed at other sizes, and the reference takes those too."""
    names = aliases_between(candidate, reference)
    inputs = [dataclasses.replace(item, name=names.get(item.name, item.name)) for item in candidate.inputs]
    if any(batch.fits(inputs) for batch in batches):
        return batches
    resized = [Batch(batch.label, variations.stretched_to(batch.arrays, inputs)) for batch in batches[:3]]
    return [batch for batch in resized if batch.fits(reference.inputs)] or batches
