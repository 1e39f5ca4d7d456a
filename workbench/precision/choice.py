"""Choosing the nodes that stay in fp32, from their ranges and from simulated errors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from workbench import jobs
from workbench.comparison.accuracy.goal import Goal, largest_error
from workbench.comparison.compare import baseline_for
from workbench.comparison.verdicts import Trial
from workbench.edits.precision.convert import ConvertPrecision
from workbench.errors import InputError, RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.inputs.batches import distinct
from workbench.precision.mixed_precision import (
    PINNED_BY_USER,
    KeepReason,
    MixedPrecision,
    PrecisionAnalysis,
    chosen_nodes,
)
from workbench.precision.ranges import StatsByName, measure_tensors, merged
from workbench.precision.risks import at_risk, headroom_for
from workbench.precision.search import lossy_nodes
from workbench.precision.simulator import PrecisionSimulator, without_rounding
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, inputs_for

_ENOUGH_BATCHES = 8
_MORE_INPUTS = f"Give {_ENOUGH_BATCHES} or more batches of real inputs, as varied as the model will meet."


def search_precision(graph: Graph, edit: ConvertPrecision, inputs: GivenInputs | None, goal: Goal) -> MixedPrecision:
    """Find the fewest nodes that must stay in fp32, besides those that ``edit`` keeps."""
    simulator = PrecisionSimulator.prepare(graph, edit.dtype, _trials(without_rounding(graph), inputs), goal)
    tolerance = goal.tolerance
    if not simulator.free and not simulator.fixed:
        raise InputError(f"{graph.name} has no fp32 nodes to convert.", code="no-match")
    kept = dict.fromkeys(chosen_nodes(simulator, edit.keep), PINNED_BY_USER)
    trials = simulator.trials
    stats = dict(zip(trials, _stats_by_batch(simulator), strict=True))
    real_batches = 1 if inputs is None else len(trials)  # generated inputs count as one batch, however many they are
    findings = list(_few_inputs(inputs is None, real_batches))

    # Choose without the last quarter of the batches first, to see how well a choice does on inputs that it hasn't seen.
    split = len(trials) - math.ceil(len(trials) / 4)
    held_back_error = None
    if split:
        first_stats = {trial: stats[trial] for trial in trials[:split]}
        first_choice = _choose(simulator, first_stats, real_batches, tolerance, kept)
        held_back = simulator.figures(first_choice, trials[split:])
        held_back_error, loss = largest_error(held_back), goal.loss(held_back)
        if loss > tolerance:
            findings.append(_inputs_vary(split, loss))
        elif loss <= tolerance:
            kept = first_choice

    reasons = _choose(simulator, stats, real_batches, tolerance, kept)
    analysis = PrecisionAnalysis(
        simulator, float(tolerance), merged(stats.values()), headroom_for(real_batches), tuple(findings), inputs
    )
    return analysis.result(reasons, held_back_error)


def _choose(
    simulator: PrecisionSimulator,
    stats: Mapping[Trial, StatsByName],
    real_batches: int,
    tolerance: float,
    kept: Mapping[str, KeepReason],
) -> dict[str, KeepReason]:
    """Add to ``kept`` the nodes that need fp32 on the batches in ``stats``."""
    jobs.report(f"Simulating {simulator.short}")
    seen = merged(stats.values())
    reasons = dict(kept)
    for name, message in at_risk(simulator, seen, headroom_for(real_batches)).items():
        reasons[name] = KeepReason(message)
    # The error varies from batch to batch, so the worst of a few must stay clear of the tolerance.
    aim = tolerance * min(0.8, 0.45 + 0.05 * real_batches)
    for name, message in lossy_nodes(simulator, reasons, list(stats), aim, seen).items():
        reasons[name] = KeepReason(message)
    return reasons


def _trials(graph: Graph, inputs: GivenInputs | None) -> list[Trial]:
    """Run the original graph on each batch. A batch that is given twice shows nothing new, and counts once."""
    runner = runner_for(graph)
    baseline = baseline_for(runner, runner, inputs)
    if not baseline.trials:
        raise RunError(
            "No inputs could be made up that this graph runs on; give your own.", *baseline.findings, code="no-inputs"
        )
    batches = set(distinct(trial.batch for trial in baseline.trials if not trial.batch.needs_fp32))
    return [trial for trial in baseline.trials if trial.batch in batches]


def _stats_by_batch(simulator: PrecisionSimulator) -> Iterator[StatsByName]:
    with runner_for(simulator.graph) as runner:
        for index, trial in enumerate(simulator.trials):
            with jobs.stage(f"Measuring ranges on {trial.batch.label}", index, len(simulator.trials)):
                stats = measure_tensors(runner, inputs_for(runner, trial.batch, {}))
            yield stats


def _few_inputs(are_generated: bool, batches: int) -> Iterator[Finding]:
    """Warn if the inputs are too few to show how large the graph's values can get."""
    if are_generated:
        problem = "The inputs are only an example or generated, and real ones can give far larger values."
    elif batches == 1:
        problem = "Only 1 batch of inputs: too few to show every range, or to test the result on a batch set aside."
    elif batches < _ENOUGH_BATCHES:
        problem = f"Only {batches} batches of inputs: too few to show every range."
    else:
        return
    precaution = f"As a precaution, a node stays in fp32 unless its values can grow up to {headroom_for(batches):.3g}×."
    yield Finding("precision", f"{problem} {precaution}", fix=_MORE_INPUTS, code="few-inputs")


def _inputs_vary(batches: int, held_back_error: float) -> Finding:
    used = "1 batch" if batches == 1 else f"{batches} batches"
    message = (
        f"A choice of fp32 nodes made on {used} was off by {held_back_error:.2g} on the rest. The final choice is "
        "made on all of them, but your inputs vary so much that it may fail on new ones too."
    )
    return Finding("precision", message, fix="Give more batches, above all unusual ones.", code="inputs-vary")
