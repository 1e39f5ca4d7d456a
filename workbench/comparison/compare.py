"""`compare`: checking whether two models compute the same outputs."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from workbench import jobs
from workbench.comparison.accuracy.goal import GivenMetric, goal_for
from workbench.comparison.baseline import Baseline
from workbench.comparison.checks.counts import with_all_counts
from workbench.comparison.checks.cuts import cut_like
from workbench.comparison.checks.freed_axes import FreedSizes, try_freed_axes
from workbench.comparison.checks.thorough import judged_thoroughly
from workbench.comparison.comparison import Comparison, evidence_of, failing_batch, judged_by_metric
from workbench.comparison.layers.divergence import find_divergence
from workbench.comparison.layers.scan import LayerScan, scan_layers
from workbench.comparison.tolerances import Bound, Tolerances
from workbench.comparison.verdicts import Trial
from workbench.errors import InputError, RunError
from workbench.findings import Finding, mention
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.runners.processed.runner import Processed, processed_like
from workbench.runners.runner import ProviderError, Runner, facts_of
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, given_batches
from workbench.sampling.choosing import batch_choices


def compare(
    reference: Any,
    candidate: Any,
    *,
    inputs: GivenInputs | None = None,
    layers: bool = False,
    tolerance: Bound = None,
    atol: Bound = None,
    metric: GivenMetric = None,
) -> Comparison:
    """Run two models on the same inputs, and compare the outputs that have the same name.

    Args:
        reference: The one that is taken to be right: a model, a graph, a runner, or the path of a file.
        candidate: The one to check.
        inputs: A dict of arrays by input name, a .npz file of them, or a list or a folder of those; pictures, sounds
            or lines of text for the model's own processor; or an iterable such as a DataLoader. By default,
            those that the export was verified on, or the model's example and fresh values like it, or seeded ones.
        layers: Compare the tensors inside too, and find the node where an error begins.
        tolerance: An element may be off by this share of the sum of its own size and the tensor's usual size.
            A number, or a dict by output. By default it follows the lowest precision on either side.
        atol: An absolute error that is allowed on top of that. A number, or a dict by output.
        metric: Let the drop of a metric decide, which ``tolerance`` then bounds, by default at 0.01. It is ``top1``,
            ``accuracy``, ``cosine``, ``mask_iou`` or ``detections``, with ``:OUTPUT`` to choose an output; or a
            function of two dicts of outputs; or one of the outputs and ``labels``.
    """
    tolerances = Tolerances.read(tolerance, atol)
    goal = None if metric is None else goal_for(metric, tolerances)
    tolerances = Tolerances() if goal else tolerances
    first, second = runner_for(reference), runner_for(candidate)
    first = cut_like(first, second)
    first, second = processed_like(first, second), processed_like(second, first)
    if layers:
        result = _layer_by_layer(first, second, inputs, tolerances)
    else:
        result, _ = _judged(first, second, inputs, tolerances)
    result = judged_by_metric(result, goal) if goal else result
    if times := facts_of(second).recorded_times:
        result = dataclasses.replace(result, ms=statistics.median(times.calls), engine_layers=times.layers)
    return dataclasses.replace(result, findings=(*result.findings, *_fixed_axis_findings(first, second)))


def _judged(
    reference: Runner, candidate: Runner, inputs: GivenInputs | None, tolerances: Tolerances
) -> tuple[Comparison, list[Batch]]:
    """Compare the outputs, and return the batches too. Without ``inputs``, freed axes are tried at other sizes."""
    baseline = baseline_for(reference, candidate, inputs)
    base, graph = facts_of(reference).graph, facts_of(candidate).graph
    freed = FreedSizes()
    if inputs is None and graph and baseline.trials:
        freed = try_freed_axes(baseline, reference, base, graph, candidate)
    baseline = baseline.with_trials([*baseline.trials, *freed.trials], freed.findings)
    result = judged_thoroughly(baseline, candidate, base, tolerances, failures=freed.failures)
    return result, [trial.batch for trial in baseline.trials]


def baseline_for(reference: Runner, candidate: Runner, inputs: GivenInputs | None = None) -> Baseline:
    """Run the reference on the given inputs, or on ones that suit both sides."""
    strict = inputs is not None or bool(facts_of(candidate).recorded_batches)
    baseline = run_reference(reference, batch_choices(reference, candidate, inputs), {}, strict=strict)
    if isinstance(reference, Processed):
        return with_all_counts(baseline, reference, may_make_up=not (strict or facts_of(reference).recorded_batches))
    return baseline


def required_baseline(reference: Runner, candidate: Runner, inputs: GivenInputs | None) -> Baseline:
    """Like `baseline_for`, but raise RunError if the reference runs on no batch."""
    baseline = baseline_for(reference, candidate, inputs)
    if baseline.trials:
        return baseline
    if baseline.findings:
        raise RunError(*baseline.findings)
    raise RunError(f"There are no inputs to run on; pass {mention('inputs')}.", code="no-inputs")


def run_reference(
    reference: Runner, choices: Iterable[list[Batch]], known: Mapping[Batch, Arrays], *, strict: bool
) -> Baseline:
    """Run the first list of batches of which the reference takes any. Unless ``strict``, failures become findings."""
    trials: list[Trial] = []
    findings: list[Finding] = []
    with reference:
        try:
            for attempt, batches in enumerate(choices):
                failures = _add_trials(trials, reference, batches, known, strict=strict)
                if trials or attempt == 0:  # a later guess that fails altogether is not worth reporting
                    findings += failures
                if trials:
                    break
        except InputError as error:
            if strict:
                raise
            findings += error.findings
        return Baseline(reference, trials, findings)


def _add_trials(
    trials: list[Trial], reference: Runner, batches: list[Batch], known: Mapping[Batch, Arrays], *, strict: bool
) -> list[Finding]:
    """Append a trial to ``trials`` for each batch that the reference runs, and return why it fails on the others."""
    failures: list[Finding] = []
    for batch in batches:
        jobs.report(f"Running the reference on {batch.label}")
        try:
            trials.append(Trial(batch, known.get(batch) or reference.run(batch.arrays)))
        except RunError as error:
            lacks_memory = not trials and error.findings[0].code == "out-of-memory"
            if strict or lacks_memory or isinstance(error, ProviderError):
                raise
            failures += [finding for finding in error.findings if finding not in failures]
    return failures


def _fixed_axis_findings(reference: Runner, candidate: Runner) -> Iterator[Finding]:
    """Report each axis that is dynamic in the reference and fixed in the candidate."""
    shapes = {tensor.name: tensor.shape or () for tensor in reference.inputs}
    for tensor in candidate.inputs:
        for axis, size in zip(shapes.get(tensor.name, ()), tensor.shape or (), strict=False):
            if isinstance(size, int) and isinstance(axis, str):
                message = f"The axis {axis} of {tensor.name} is fixed at {size} in the candidate."
                yield Finding("compare", message, code="axis-fixed")


def _layer_by_layer(
    reference: Runner, candidate: Runner, inputs: GivenInputs | None, tolerances: Tolerances
) -> Comparison:
    """Compare the outputs, and then the layers on one batch."""
    if inputs is None:
        result, batches = _judged(reference, candidate, None, tolerances)
        return _with_layers(result, None, reference, candidate, batches, tolerances)
    batches = given_batches(inputs, reference, candidate)
    scan = None
    if len(batches) == 1:
        # Running layer by layer gives the outputs too, so a single batch needs no other run.
        with ignoring(RunError, outcome="Both sides are run whole, which reports the failure."):
            scan = scan_layers(reference, candidate, batches[0], tolerances)
    baseline = run_reference(reference, [batches], scan.reference_outputs if scan else {}, strict=True)
    known = scan.candidate_outputs if scan else {}
    result = judged_thoroughly(baseline, candidate, facts_of(reference).graph, tolerances, known=known)
    return _with_layers(result, scan, reference, candidate, batches, tolerances)


def _with_layers(
    result: Comparison,
    scan: LayerScan | None,
    reference: Runner,
    candidate: Runner,
    batches: list[Batch],
    tolerances: Tolerances,
) -> Comparison:
    """Add the layers and the first divergence to a result. The layers are scanned now if ``scan`` is None."""
    if evidence_of(result) is None or not result.trials:
        return result
    batch = failing_batch(result, batches) or next(batch for batch in batches if batch.label == result.trials[0])
    try:
        scan = scan or scan_layers(reference, candidate, batch, tolerances)
    except ProviderError:
        raise
    except RunError as error:
        cause = error.findings[0]
        finding = dataclasses.replace(cause, message=f"No layers were compared. {cause.message}", code="no-layers")
        return dataclasses.replace(result, findings=(*result.findings, finding))
    layers, divergence = find_divergence(scan, outputs_differ=result.verdict == "mismatch")
    return dataclasses.replace(result, layers=layers, first_divergence=divergence, _scan=scan)
