"""The verdict on an edited graph, whose inputs and outputs may differ from the original's."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.comparison.baseline import Baseline
from workbench.comparison.checks.cuts import with_ends_of
from workbench.comparison.checks.freed_axes import by_original_name, try_freed_axes
from workbench.comparison.checks.thorough import judged_thoroughly
from workbench.comparison.compare import baseline_for
from workbench.comparison.comparison import Comparison, with_doubt
from workbench.comparison.exported_graph import export_baseline
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError, listing
from workbench.findings import Finding, mention
from workbench.graphs.formats.quantization import quantized_formats
from workbench.graphs.graph import Graph, ir_of, metadata_of, processing_of, unverified_finding
from workbench.graphs.processing.record import read_steps
from workbench.inputs.batches import Batch
from workbench.logs import log_ignored
from workbench.runners.processed.runner import processed_like, steps_beyond
from workbench.runners.runner import Runner, facts_of
from workbench.runners.selection import runner_for
from workbench.sampling import variations

if TYPE_CHECKING:
    from workbench.models.model import Model

UNVERIFIED_DOUBT = "The edits agree with the export, but that was not verified."


class EditChecker:
    """Compares edited graphs with the PyTorch model or the first graph, and runs that reference only once."""

    def __init__(self, model: Model | None) -> None:
        self.model = model
        self._baselines: weakref.WeakKeyDictionary[Graph, dict[str, Baseline]] = weakref.WeakKeyDictionary()

    def judge(self, graphs: Sequence[Graph]) -> Comparison:
        """Return the verdict on the last graph of a history."""
        result = self._judge(graphs)
        stale = [item for graph in graphs[1:] for item in graph.findings if item.code == "stale-scales"]
        return dataclasses.replace(result, findings=(*result.findings, *stale)) if stale else result

    def _judge(self, graphs: Sequence[Graph]) -> Comparison:
        start = _base_index(graphs)
        earlier = self._earlier_mismatch(graphs[:start])
        if earlier:
            return earlier
        base, graph = graphs[start], graphs[-1]
        if start == 0 and self.model is not None and not unverified_finding(base):
            return self._compare(runner_for(self.model), base, graph)
        if start == len(graphs) - 1:
            uncut = with_ends_of(graphs[-2], graph) if start else None
            if uncut is None:
                return _nothing_to_compare(graph, is_original=start == 0)
            base, start = uncut, start - 1
        result = self._compare(runner_for(base), base, graph)
        unverified = unverified_finding(graph)
        if unverified:
            result = with_doubt(result, unverified, UNVERIFIED_DOUBT)
        which = f"step {start}" if start else "original"
        return dataclasses.replace(
            result, reference=f"{which} in {result.reference}", candidate=f"edited in {result.candidate}"
        )

    def _compare(self, reference: Runner, base: Graph, graph: Graph) -> Comparison:
        """Compare ``graph`` with a reference that computes what ``base`` does, also at sizes that edits have freed."""
        candidate = runner_for(graph)
        reference, baseline = self._baseline(base, reference, candidate)
        is_quantized = _is_newly_quantized(base, graph)  # its scales suit only inputs like those they came from
        has_own_inputs = metadata_of(graph).batches != metadata_of(base).batches
        if is_quantized and has_own_inputs:
            baseline = baseline_for(reference, candidate)
        elif is_quantized:
            baseline = baseline.with_trials(baseline.trials[:1])
        trials = _without_removed_outputs(baseline, base, graph)
        findings = _new_output_findings(base, graph)
        freed = try_freed_axes(baseline, reference, base, graph, candidate)
        kept = trials[0].expected.keys() if trials else ()
        for trial in freed.trials:
            trials.append(Trial(trial.batch, {name: array for name, array in trial.expected.items() if name in kept}))
        result = judged_thoroughly(
            baseline.with_trials(trials, [*findings, *freed.findings]), candidate, base, failures=freed.failures
        )
        return _without_calibration_inputs(result) if is_quantized and not has_own_inputs else result

    def _earlier_mismatch(self, graphs: Sequence[Graph]) -> Comparison | None:
        """Judge the steps before the base graph. Comparing only with the base would hide their errors."""
        if len(graphs) < 2:
            return None
        result = self.judge(graphs)
        if result.verdict != "mismatch":
            return None
        return dataclasses.replace(result, reason=f"Before step {len(graphs)}: {result.reason}", _evidence=None)

    def _baseline(self, base: Graph, reference: Runner, candidate: Runner) -> tuple[Runner, Baseline]:
        """Return the reference with any processing that the candidate has, and its results."""
        by_processing = self._baselines.setdefault(base, {})
        own = facts_of(reference).processing
        if own not in by_processing:
            by_processing[own] = export_baseline(base) or baseline_for(reference, runner_for(base))
        plain = by_processing[own]
        reference = processed_like(reference, candidate, [(item.batch.arrays, item.expected) for item in plain.trials])
        processing = facts_of(reference).processing
        if processing not in by_processing:
            processed = baseline_for(reference, candidate)
            by_processing[processing] = processed.with_trials(processed.trials, plain.findings)
        baseline = by_processing[processing]
        names = baseline.names_for(candidate)
        fits = any(trial.batch.renamed(names).fits(candidate.inputs) for trial in baseline.trials)
        return reference, baseline if fits or not baseline.trials else _at_fixed_sizes(baseline, reference, candidate)


def _base_index(graphs: Sequence[Graph]) -> int:
    """Find the graph to compare with: the first, or the latest whose inputs or outputs were new, as after a cut."""
    start = 0
    for index, graph in enumerate(graphs):
        if not _is_comparable(graphs[start], graph):
            start = index
    return start


def _is_newly_quantized(base: Graph, graph: Graph) -> bool:
    """Return whether an edit has quantized a graph."""
    return bool(ir_of(graph).lookup(quantized_formats) - ir_of(base).lookup(quantized_formats))


def _without_calibration_inputs(result: Comparison) -> Comparison:
    """Don't blame scales from a recipe for clipping inputs that they were not made for."""
    wrong = [output for output in result.outputs if output.verdict == "mismatch"]
    if not wrong or any(output.relative_l2 is None and output.share_outside is None for output in wrong):
        return result
    message = "Stored scales suit only inputs like those that they were measured on, and none of those are at hand."
    finding = Finding(
        "compare", message, fix=f"Compare with real data, given as {mention('inputs')}.", code="no-inputs"
    )
    reason, findings = f"{result.reason} That may be the inputs' fault.", (*result.findings, finding)
    return dataclasses.replace(result, verdict="inconclusive", reason=reason, findings=findings, _evidence=None)


def _nothing_to_compare(graph: Graph, *, is_original: bool) -> Comparison:
    if is_original:
        reason = "The graph is as it was loaded, so there is nothing to compare it with."
    else:
        reason = (
            "Its inputs or outputs are new, so there is nothing to compare it with. "
            "Later edits will be compared with this graph."
        )
    return Comparison("inconclusive", reason, "", "", (), (), tuple(filter(None, [unverified_finding(graph)])))


def _is_comparable(base: Graph, graph: Graph) -> bool:
    """Return whether a graph needs no input that the base lacks, and shares an output with it."""
    made = _made_by_processing(base, graph)
    new_inputs = by_original_name(graph, graph.inputs).keys() - by_original_name(base, base.inputs).keys() - made
    shared_outputs = by_original_name(graph, graph.outputs).keys() & {*by_original_name(base, base.outputs), *made}
    return not new_inputs and bool(shared_outputs)


def _made_by_processing(base: Graph, graph: Graph) -> set[str]:
    """Return the original names of the inputs and outputs that the reference gets from the graph's further steps."""
    former = metadata_of(graph).former_names
    steps = steps_beyond(*(read_steps(processing_of(item)) for item in (graph, base)))
    return {former.get(name, name) for step in steps for name in step.gives}


def _without_removed_outputs(baseline: Baseline, base: Graph, graph: Graph) -> list[Trial]:
    before, after = by_original_name(base, base.outputs), by_original_name(graph, graph.outputs)
    removed = {name for original, item in before.items() if original not in after for name in (original, item.name)}
    removed |= _made_by_processing(base, graph) - after.keys()
    return [
        Trial(trial.batch, {name: array for name, array in trial.expected.items() if name not in removed})
        for trial in baseline.trials
    ]


def _new_output_findings(base: Graph, graph: Graph) -> list[Finding]:
    known = {*by_original_name(base, base.outputs), *_made_by_processing(base, graph)}
    new = [item.name for original, item in by_original_name(graph, graph.outputs).items() if original not in known]
    if not new:
        return []
    return [Finding("compare", f"The reference has no {listing(new)} to compare.", code="not-compared")]


def _at_fixed_sizes(baseline: Baseline, reference: Runner, candidate: Runner) -> Baseline:
    """Run the reference again, on batches that are resized to the candidate's fixed axes."""
    names = baseline.names_for(candidate)
    inputs = [dataclasses.replace(item, name=names.get(item.name, item.name)) for item in candidate.inputs]
    batches = [Batch(t.batch.label, variations.stretched_to(t.batch.arrays, inputs)) for t in baseline.trials[:2]]
    try:
        with reference:
            return baseline.with_trials([Trial(batch, reference.run(batch.arrays)) for batch in batches])
    except RunError:
        log_ignored("The reference fails at the edited graph's fixed sizes, so nothing is compared.")
        finding = Finding("compare", "The reference doesn't take the sizes that this graph does.", code="not-compared")
        return baseline.with_trials([], [finding])
