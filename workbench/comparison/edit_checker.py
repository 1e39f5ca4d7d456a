"""The verdict on an edited graph, whose inputs and outputs may differ from the original's."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from workbench.comparison.baseline import Baseline, on_batch
from workbench.comparison.compare import baseline_for
from workbench.comparison.comparison import Comparison
from workbench.comparison.exported_graph import export_baseline
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError, listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, metadata_of
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays, TensorInfo
from workbench.logs import ignoring, log_ignored
from workbench.runners.runner import Runner, UnsupportedError
from workbench.runners.selection import runner_for
from workbench.sampling import variations
from workbench.sampling.batches import inputs_for

if TYPE_CHECKING:
    from workbench.models.model import Model


class EditChecker:
    """Compares edited graphs with the PyTorch model or the first graph, and runs that reference only once."""

    def __init__(self, model: Model | None) -> None:
        self._model = model
        self._baselines: weakref.WeakKeyDictionary[Graph, Baseline] = weakref.WeakKeyDictionary()

    def judge(self, graphs: Sequence[Graph]) -> Comparison:
        """Return the verdict on the last graph of a history."""
        start = _base_index(graphs)
        earlier = self._earlier_mismatch(graphs[:start])
        if earlier:
            return earlier
        if start == len(graphs) - 1:
            return _nothing_to_compare(is_original=start == 0)
        base, graph = graphs[start], graphs[-1]
        if start == 0 and self._model is not None:
            return self._compare(runner_for(self._model), base, graph)
        result = self._compare(runner_for(base), base, graph)
        which = f"step {start}" if start else "original"
        return dataclasses.replace(
            result, reference=f"{which} in {result.reference}", candidate=f"edited in {result.candidate}"
        )

    def _compare(self, reference: Runner, base: Graph, graph: Graph) -> Comparison:
        """Compare ``graph`` with a reference that computes what ``base`` does, also at sizes that edits have freed."""
        candidate = runner_for(graph)
        baseline = self._baseline(base, reference, candidate)
        trials = _without_removed_outputs(baseline, base, graph)
        findings = _new_output_findings(base, graph)
        failures = []
        for axis, batches in _at_freed_sizes(baseline, base, graph):
            trial = _first_trial(reference, batches)
            if trial:
                trials.append(Trial(trial.batch, {name: trial.expected[name] for name in trials[0].expected}))
                continue
            failure = _failure_on_all(candidate, batches, baseline)
            if failure:
                failures.append(failure)
                break
            message = f"The graph runs at other sizes of {axis}, but the reference doesn't, so they were not compared."
            findings.append(Finding("compare", message, code="not-compared"))
        return baseline.with_trials(trials, findings).judge(candidate, failures=failures)

    def _earlier_mismatch(self, graphs: Sequence[Graph]) -> Comparison | None:
        """Judge the steps before the base graph. Comparing only with the base would hide their errors."""
        if len(graphs) < 2:
            return None
        result = self.judge(graphs)
        if result.verdict != "mismatch":
            return None
        return dataclasses.replace(result, reason=f"Before step {len(graphs)}: {result.reason}", _evidence=None)

    def _baseline(self, base: Graph, reference: Runner, candidate: Runner) -> Baseline:
        if base not in self._baselines:
            self._baselines[base] = export_baseline(base) or baseline_for(reference, runner_for(base))
        baseline = self._baselines[base]
        names = baseline.names_for(candidate)
        fits = any(trial.batch.renamed(names).fits(candidate.inputs) for trial in baseline.trials)
        return baseline if fits or not baseline.trials else _at_fixed_sizes(baseline, reference, candidate)


def _base_index(graphs: Sequence[Graph]) -> int:
    """Find the graph to compare with: the first, or the latest whose inputs or outputs were new, as after a cut."""
    start = 0
    for index, graph in enumerate(graphs):
        if not _is_comparable(graphs[start], graph):
            start = index
    return start


def _nothing_to_compare(*, is_original: bool) -> Comparison:
    if is_original:
        reason = "The graph is as it was loaded, so there is nothing to compare it with."
    else:
        reason = (
            "Its inputs or outputs are new, so there is nothing to compare it with. "
            "Later edits will be compared with this graph."
        )
    return Comparison("inconclusive", reason, "", "", (), ())


def _by_original_name(graph: Graph, tensors: Sequence[TensorInfo]) -> dict[str, TensorInfo]:
    return {metadata_of(graph).former_names.get(item.name, item.name): item for item in tensors}


def _is_comparable(base: Graph, graph: Graph) -> bool:
    """Return whether a graph needs no input that the base lacks, and shares an output with it."""
    new_inputs = _by_original_name(graph, graph.inputs).keys() - _by_original_name(base, base.inputs).keys()
    shared_outputs = _by_original_name(graph, graph.outputs).keys() & _by_original_name(base, base.outputs).keys()
    return not new_inputs and bool(shared_outputs)


def _without_removed_outputs(baseline: Baseline, base: Graph, graph: Graph) -> list[Trial]:
    before, after = _by_original_name(base, base.outputs), _by_original_name(graph, graph.outputs)
    removed = {name for original, item in before.items() if original not in after for name in (original, item.name)}
    return [
        Trial(trial.batch, {name: array for name, array in trial.expected.items() if name not in removed})
        for trial in baseline.trials
    ]


def _new_output_findings(base: Graph, graph: Graph) -> list[Finding]:
    before, after = _by_original_name(base, base.outputs), _by_original_name(graph, graph.outputs)
    new = [item.name for original, item in after.items() if original not in before]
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


def _at_freed_sizes(baseline: Baseline, base: Graph, graph: Graph) -> Iterator[tuple[str, list[Batch]]]:
    """Yield each axis that edits have made dynamic, with inputs that are larger along it."""
    if not baseline.trials:
        return
    example = baseline.trials[0].batch.arrays
    for axis, places in _freed_axes(base, graph, example).items():
        name, position = places[0]
        size = example[name].shape[position]
        larger = dict.fromkeys((size + 1, 2 * size))
        yield axis, [Batch(f"{axis}={other}", _resized(example, places, other)) for other in larger]


def _freed_axes(base: Graph, graph: Graph, example: Arrays) -> dict[str, list[tuple[str, int]]]:
    """Map each axis that was fixed and is now dynamic to its places in the example: an input's name and a position."""
    before, after = _by_original_name(base, base.inputs), _by_original_name(graph, graph.inputs)
    freed: dict[str, list[tuple[str, int]]] = {}
    for original, item in after.items():
        name = original if original in example else before[original].name
        for position, (old, new) in enumerate(zip(before[original].shape or (), item.shape or (), strict=False)):
            if isinstance(old, int) and isinstance(new, str):
                freed.setdefault(new, []).append((name, position))
    return freed


def _resized(example: Arrays, places: Sequence[tuple[str, int]], size: int) -> Arrays:
    shapes = {name: list(array.shape) for name, array in example.items()}
    for name, position in places:
        shapes[name][position] = size
    return variations.fresh(example, 1, {name: tuple(shape) for name, shape in shapes.items()})


def _first_trial(reference: Runner, batches: Sequence[Batch]) -> Trial | None:
    """Return the first batch that the reference runs, with its outputs."""
    with reference:
        for batch in batches:
            with ignoring(RunError, outcome=f"The reference fails on {batch.label}, so that size is not compared."):
                return Trial(batch, reference.run(batch.arrays))
    return None


def _failure_on_all(candidate: Runner, batches: Sequence[Batch], baseline: Baseline) -> Finding | None:
    """Return the candidate's first failure if it fails on every batch."""
    failures = []
    with candidate:
        for batch in batches:
            try:
                candidate.run(inputs_for(candidate, batch, baseline.names_for(candidate)))
            except UnsupportedError:
                log_ignored("The runtime can't run this graph, which doesn't count as a failure of the graph.")
                return None
            except RunError as error:
                failures.append(on_batch(error.findings[0], batch))
    return failures[0] if len(failures) == len(batches) else None
