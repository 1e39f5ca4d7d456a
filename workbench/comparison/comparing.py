"""`compare`: do two things compute the same?"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench import jobs
from workbench.comparison.baseline import Baseline, Trial
from workbench.comparison.results import Comparison
from workbench.errors import InputError, RunError, listing, suggest
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, format_shape, is_float
from workbench.runners.base import Runner, aliases
from workbench.runners.choosing import runner_for
from workbench.runners.probes import stretched_to

GivenInputs = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def compare(reference: Any, candidate: Any, *, inputs: GivenInputs | None = None) -> Comparison:
    """Run two models or graphs on the same inputs, and judge their outputs, which pair by name.

    Args:
        reference: The one that is taken to be right.
        candidate: The one in question.
        inputs: A dict of arrays by input name, or a list of such dicts. By default those that the export was
            verified on, or the model's example and fresh values like it, or seeded ones that are valid for the graph.
    """
    first, second = runner_for(reference), runner_for(candidate)
    return baseline_for(first, second, inputs).judge(second)


def baseline_for(reference: Runner, candidate: Runner, inputs: GivenInputs | None = None) -> Baseline:
    """Run the reference on the given inputs, or on ones that suit both sides."""
    trials: list[Trial] = []
    findings: list[Finding] = []
    if inputs is not None:
        batches = _given_batches(inputs, reference, candidate)
    else:
        try:
            batches = _default_batches(reference, candidate)
        except InputError as error:
            batches, findings = [], list(error.findings)
    with reference:
        for batch in batches:
            jobs.report(f"Running the reference on {batch.label}")
            try:
                trials.append(Trial(batch, reference.run(batch.arrays)))
            except RunError as error:
                if inputs is not None:
                    raise
                findings.extend(finding for finding in error.findings if finding not in findings)
        return Baseline(reference, trials, findings)


def _default_batches(reference: Runner, candidate: Runner) -> list[Batch]:
    names = aliases(reference._former_names(), candidate._former_names())
    known = [batch.renamed(names) for batch in candidate._checked_on()] or reference._checked_on()
    batches = [batch for batch in known if _suits(batch, reference)] or reference._make_up_inputs()
    theirs = aliases(candidate._former_names(), reference._former_names())
    inputs = [dataclasses.replace(item, name=theirs.get(item.name, item.name)) for item in candidate.inputs]
    if any(batch.fits(inputs) for batch in batches):
        return batches
    # The candidate's axes were fixed at other sizes than these.
    fitted = [Batch(batch.label, stretched_to(batch.arrays, inputs)) for batch in batches[:3]]
    return [batch for batch in fitted if batch.fits(reference.inputs)] or batches


def _suits(batch: Batch, runner: Runner) -> bool:
    return batch.fits(runner.inputs) and all(batch.arrays[item.name].dtype.name == item.dtype for item in runner.inputs)


def _given_batches(inputs: GivenInputs, *runners: Runner) -> list[Batch]:
    batches = [inputs] if isinstance(inputs, Mapping) else inputs
    if not isinstance(batches, Sequence) or not batches or not all(isinstance(batch, Mapping) for batch in batches):
        raise InputError("inputs must be a dict of arrays by input name, or a list of such dicts.")
    labels = ["your inputs"] if len(batches) == 1 else [f"your inputs {index + 1}" for index in range(len(batches))]
    return [Batch(label, _fitted(batch, runners)) for label, batch in zip(labels, batches, strict=True)]


def _fitted(batch: Mapping[str, Any], runners: Sequence[Runner]) -> Arrays:
    """Check a batch against the reference's inputs, and give it their types."""
    known = sorted(name for runner in runners for name in runner._accepted_names())
    for name in batch.keys() - set(known):
        raise InputError(f"No input is named {name!r}. {suggest(str(name), dict.fromkeys(known))}")
    if missing := [tensor.name for tensor in runners[0].inputs if tensor.name not in batch]:
        raise InputError(f"inputs lacks {listing(missing)}.")
    arrays = {name: _as_array(value) for name, value in batch.items()}
    for tensor in runners[0].inputs:
        array = arrays[tensor.name]
        if not tensor.accepts(array.shape):
            raise InputError(f"An array of shape {format_shape(array.shape)} doesn't fit the input {tensor}.")
        if array.dtype.name != tensor.dtype and (is_float(array) or array.dtype.kind in "iub"):
            arrays[tensor.name] = array.astype(tensor.dtype)
            if "float" not in tensor.dtype and (arrays[tensor.name] != array).any():
                raise InputError(f"The input {tensor} can't hold the {array.dtype.name} values that were given.")
    return arrays


def _as_array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
