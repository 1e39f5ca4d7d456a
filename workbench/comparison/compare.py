"""`compare`: do two things compute the same?"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from workbench import jobs
from workbench.comparison.baseline import Baseline
from workbench.comparison.comparison import Comparison
from workbench.comparison.layers.scan import LayerScan
from workbench.comparison.tolerances import Bound, Tolerances
from workbench.comparison.verdicts import Trial
from workbench.errors import InputError, RunError
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays
from workbench.runners.runner import ProviderError, Runner
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, guesses


def compare(
    reference: Any,
    candidate: Any,
    *,
    inputs: GivenInputs | None = None,
    layers: bool = False,
    tolerance: Bound = None,
    atol: Bound = None,
) -> Comparison:
    """Run two things on the same inputs, and judge their outputs, which pair by name.

    Args:
        reference: The one that is taken to be right: a model, a graph, a runner, or the path of a file.
        candidate: The one in question.
        inputs: A dict of arrays by input name, a .npz file of them, or a list or a folder of those. By default
            those that the export was verified on, or the model's example and fresh values like it, or seeded ones.
        layers: Compare the tensors inside too, and find the node where an error begins.
        tolerance: An element may be off by this share of the sum of its own size and the tensor's usual size.
            A number, or a dict by output. By default it follows the lowest precision on either side.
        atol: An absolute error that is allowed on top of that. A number, or a dict by output.
    """
    tolerances, first, second = Tolerances.read(tolerance, atol), runner_for(reference), runner_for(candidate)
    if layers:
        result = _layer_by_layer(first, second, inputs, tolerances)
    else:
        result = baseline_for(first, second, inputs).judge(second, tolerances)
    return dataclasses.replace(result, findings=(*result.findings, *_lost_axes(first, second)))


def _lost_axes(reference: Runner, candidate: Runner) -> Iterator[Finding]:
    shapes = {tensor.name: tensor.shape or () for tensor in reference.inputs}
    for tensor in candidate.inputs:
        for axis, size in zip(shapes.get(tensor.name, ()), tensor.shape or (), strict=False):
            if isinstance(size, int) and isinstance(axis, str):
                yield Finding(
                    "compare",
                    f"The axis {axis} of {tensor.name} is fixed at {size} in the candidate.",
                    code="axis-fixed",
                )


def _layer_by_layer(first: Runner, second: Runner, inputs: GivenInputs | None, tolerances: Tolerances) -> Comparison:
    scan = None
    if inputs is not None:
        # Running layer by layer gives the outputs too, so one batch needs no other run.
        batches = next(guesses(first, second, inputs))
        if len(batches) == 1:
            with contextlib.suppress(RunError):  # the plain run tells of it
                scan = LayerScan(first, second, batches[0], tolerances)
        known = scan.outputs if scan else ({}, {})
        result = _run_reference(first, [batches], known[0], strict=True).judge(second, tolerances, known=known[1])
    else:
        result = (baseline := baseline_for(first, second)).judge(second, tolerances)
        batches = [trial.batch for trial in baseline.trials]
    return _with_layers(result, scan, first, second, batches, tolerances)


def baseline_for(reference: Runner, candidate: Runner, inputs: GivenInputs | None = None) -> Baseline:
    """Run the reference on the given inputs, or on ones that suit both sides."""
    strict = inputs is not None or candidate._has_own_inputs
    return _run_reference(reference, guesses(reference, candidate, inputs), {}, strict=strict)


def _run_reference(
    reference: Runner, choices: Iterable[list[Batch]], known: Mapping[Batch, Arrays], *, strict: bool
) -> Baseline:
    trials: list[Trial] = []
    findings: list[Finding] = []
    with reference:
        try:
            for attempt, batches in enumerate(choices):
                refusals: list[Finding] = []
                for batch in batches:
                    jobs.report(f"Running the reference on {batch.label}")
                    try:
                        trials.append(Trial(batch, known.get(batch) or reference.run(batch.arrays)))
                    except RunError as error:
                        if strict or isinstance(error, ProviderError):
                            raise
                        refusals += [finding for finding in error.findings if finding not in refusals]
                findings += refusals if trials or not attempt else []
                if trials:
                    break
        except InputError as error:
            if strict:
                raise
            findings += error.findings
        return Baseline(reference, trials, findings)


def _with_layers(
    result: Comparison,
    scan: LayerScan | None,
    first: Runner,
    second: Runner,
    batches: list[Batch],
    tolerances: Tolerances,
) -> Comparison:
    if (evidence := result._evidence) is None or not result.trials:
        return result
    failed_on = result.trials[len(evidence.runs) :][:1]
    label = [*(output.trial for output in result.outputs if output.verdict == "mismatch"), *failed_on, *result.trials][
        0
    ]
    try:
        scan = scan or LayerScan(first, second, next(batch for batch in batches if batch.label == label), tolerances)
    except ProviderError:
        raise
    except RunError as error:
        finding = dataclasses.replace(
            error.findings[0], message=f"No layers were compared. {error.findings[0].message}"
        )
        return dataclasses.replace(result, findings=(*result.findings, finding))
    layers, divergence = scan.conclude(outputs_differ=result.verdict == "mismatch")
    return dataclasses.replace(result, layers=layers, first_divergence=divergence, _scan=scan)
