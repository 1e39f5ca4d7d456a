"""Choosing the nodes that stay in fp32, from their ranges and from simulated errors."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping

from workbench import jobs
from workbench.comparison.compare import baseline_for
from workbench.comparison.verdicts import Trial
from workbench.edits.precision.convert import ConvertPrecision
from workbench.errors import InputError, RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.precision.mixed_precision import PINNED, MixedPrecision, PrecisionAnalysis, chosen_nodes
from workbench.precision.ranges import Ranges, measure_ranges, merged
from workbench.precision.risks import at_risk, headroom_for
from workbench.precision.search import lossy_nodes
from workbench.precision.simulator import PrecisionSimulator
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, inputs_for

_ENOUGH_BATCHES = 8
_MORE_INPUTS = f"Give {_ENOUGH_BATCHES} or more batches of real inputs, as varied as the model will meet."


def search_precision(
    graph: Graph, edit: ConvertPrecision, inputs: GivenInputs | None, tolerance: float
) -> MixedPrecision:
    """Find the fewest nodes that must stay in fp32, besides those that ``edit`` keeps."""
    simulator = PrecisionSimulator(graph, edit.dtype, _trials(graph, inputs))
    if not simulator.free and not simulator.fixed:
        raise InputError(f"{graph.name} has no fp32 nodes to convert.", code="no-match")
    wished = dict.fromkeys(chosen_nodes(simulator, edit.keep), PINNED)
    ranges = dict(zip(simulator.trials, _ranges_by_batch(simulator), strict=True))
    evidence = 1 if inputs is None else len(simulator.trials)
    findings = list(_doubts(inputs is None, evidence))

    fitted = simulator.trials[: len(simulator.trials) - math.ceil(len(simulator.trials) / 4)]
    held_back_error = None
    if fitted:
        first = _choose(simulator, {trial: ranges[trial] for trial in fitted}, evidence, tolerance, wished)
        held_back_error = simulator.error(first, simulator.trials[len(fitted) :])
        if held_back_error > tolerance:
            message = (
                f"A choice made on {_batches(len(fitted))} was off by {held_back_error:.2g} on the rest. This one is "
                "made on all of them, but your inputs vary so much that others may surprise it too."
            )
            findings.append(
                Finding("precision", message, fix="Give more batches, above all unusual ones.", code="inputs-vary")
            )
        wished = first if held_back_error <= tolerance else wished
    reasons = _choose(simulator, ranges, evidence, tolerance, wished)
    analysis = PrecisionAnalysis(
        simulator, float(tolerance), merged(ranges.values()), headroom_for(evidence), tuple(findings), inputs
    )
    return analysis.result(reasons, held_back_error)


def _choose(
    simulator: PrecisionSimulator,
    ranges: Mapping[Trial, Ranges],
    evidence: int,
    tolerance: float,
    given: Mapping[str, str],
) -> dict[str, str]:
    jobs.report(f"Simulating {simulator.short}")
    seen = merged(ranges.values())
    reasons = {**given, **at_risk(simulator, seen, headroom_for(evidence))}
    # The error varies from batch to batch, so the worst of a few must stay clear of the tolerance.
    aim = tolerance * min(0.8, 0.45 + 0.05 * evidence)
    return reasons | lossy_nodes(simulator, reasons, list(ranges), aim, seen)


def _trials(graph: Graph, inputs: GivenInputs | None) -> list[Trial]:
    """Run the reference. A batch that is given twice is no more evidence, and counts once."""
    baseline = baseline_for(runner := runner_for(graph), runner, inputs)
    if not baseline.trials:
        raise RunError(
            "No inputs could be made up that this graph runs on; give your own.", *baseline.findings, code="no-inputs"
        )
    return list({_digest(trial): trial for trial in baseline.trials}.values())


def _digest(trial: Trial) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(trial.batch.arrays.items()):
        digest.update(f"{name}{array.shape}".encode() + array.tobytes())
    return digest.digest()


def _ranges_by_batch(simulator: PrecisionSimulator) -> Iterator[Ranges]:
    with runner_for(simulator.graph) as runner:
        for index, trial in enumerate(simulator.trials):
            with jobs.stage(f"Measuring ranges on {trial.batch.label}", index, len(simulator.trials)):
                ranges = measure_ranges(runner, inputs_for(runner, trial.batch, {}))
            yield ranges


def _doubts(generated: bool, batches: int) -> Iterator[Finding]:
    precaution = f"As a precaution, tensors get up to {headroom_for(batches):.3g}× headroom."
    if generated:
        message = f"The inputs are only an example or generated, and real ones can be far louder. {precaution}"
        yield Finding("precision", message, fix=_MORE_INPUTS, code="few-inputs")
    elif batches < _ENOUGH_BATCHES:
        unchecked = ", and none could be held back to check the choice" * (batches == 1)
        message = f"Only {_batches(batches)} of inputs: too few to show every range{unchecked}. {precaution}"
        yield Finding("precision", message, fix=_MORE_INPUTS, code="few-inputs")


def _batches(number: int) -> str:
    return f"{number} batch{'es' * (number != 1)}"
