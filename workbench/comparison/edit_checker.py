"""The verdict on an edited graph, whose interface may no longer be the original's."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from workbench.comparison.baseline import Baseline
from workbench.comparison.compare import baseline_for
from workbench.comparison.comparison import Comparison
from workbench.comparison.exported_graph import export_baseline
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError, listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, metadata_of
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import TensorInfo
from workbench.runners.runner import Runner, UnsupportedError
from workbench.runners.selection import runner_for
from workbench.sampling import variations
from workbench.sampling.batches import inputs_for

if TYPE_CHECKING:
    from workbench.models.model import Model


class EditChecker:
    """Holds graphs against the model or the first graph, and runs that reference only once."""

    def __init__(self, model: Model | None) -> None:
        self._model = model
        self._baselines: weakref.WeakKeyDictionary[Graph, Baseline] = weakref.WeakKeyDictionary()

    def judge(self, graphs: Sequence[Graph]) -> Comparison:
        """Give the verdict on the last graph of a history."""
        graph, start = graphs[-1], 0
        for index, later in enumerate(graphs):
            start = start if _is_comparable(graphs[start], later) else index
        if start == len(graphs) - 1:
            reason = "Its inputs or outputs are new" if start else "The graph is as it was loaded"
            reason += ", so there is nothing to compare it with." + " Later edits are held against it." * bool(start)
            return self._earlier_mismatch(graphs[:start]) or Comparison("inconclusive", reason, "", "", (), ())
        if earlier := self._earlier_mismatch(graphs[:start]):
            return earlier
        base, in_pytorch = graphs[start], self._model is not None and start == 0
        reference, candidate = runner_for(self._model if in_pytorch else base), runner_for(graph)
        baseline = self._baseline(base, reference, candidate)
        trials, findings = _without_removed_outputs(baseline, base, graph)
        failure = None
        for axis, batches in _at_freed_sizes(baseline, base, graph):
            found, failure = _try_size(reference, candidate, batches, baseline)
            if found:
                trials.append(Trial(found.batch, {name: found.expected[name] for name in trials[0].expected}))
            elif failure:
                break
            else:
                findings.append(
                    Finding(
                        "compare",
                        f"Other sizes of {axis} run, but the reference takes none to compare.",
                        code="not-compared",
                    )
                )
        result = baseline.with_trials(trials, findings).judge(candidate, failures=[failure] if failure else [])
        if in_pytorch:
            return result
        which = f"step {start}" if start else "original"
        return dataclasses.replace(
            result, reference=f"{which} in {result.reference}", candidate=f"edited in {result.candidate}"
        )

    def _earlier_mismatch(self, graphs: Sequence[Graph]) -> Comparison | None:
        """Judge the steps before a cut, whose errors the part that was cut out would otherwise hide."""
        if len(graphs) < 2 or (result := self.judge(graphs)).verdict != "mismatch":
            return None
        return dataclasses.replace(result, reason=f"Before step {len(graphs)}: {result.reason}", _evidence=None)

    def _baseline(self, base: Graph, reference: Runner, candidate: Runner) -> Baseline:
        if base not in self._baselines:
            self._baselines[base] = export_baseline(base) or baseline_for(reference, runner_for(base))
        baseline = self._baselines[base]
        names = baseline.names_for(candidate)
        fits = any(trial.batch.renamed(names).fits(candidate.inputs) for trial in baseline.trials)
        return baseline if fits or not baseline.trials else _at_fixed_sizes(baseline, reference, candidate)


def _first_names(graph: Graph, tensors: Sequence[TensorInfo]) -> dict[str, TensorInfo]:
    return {metadata_of(graph).former_names.get(item.name, item.name): item for item in tensors}


def _is_comparable(base: Graph, graph: Graph) -> bool:
    inputs, outputs = (_first_names(graph, side).keys() for side in (graph.inputs, graph.outputs))
    return inputs <= _first_names(base, base.inputs).keys() and bool(outputs & _first_names(base, base.outputs).keys())


def _without_removed_outputs(baseline: Baseline, base: Graph, graph: Graph) -> tuple[list[Trial], list[Finding]]:
    before, after = _first_names(base, base.outputs), _first_names(graph, graph.outputs)
    gone = {name for first, item in before.items() if first not in after for name in (first, item.name)}
    trials = [
        Trial(trial.batch, {k: v for k, v in trial.expected.items() if k not in gone}) for trial in baseline.trials
    ]
    new = [item.name for first, item in after.items() if first not in before]
    return trials, [
        Finding("compare", f"The reference has no {listing(new)} to compare.", code="not-compared")
    ] if new else []


def _at_fixed_sizes(baseline: Baseline, reference: Runner, candidate: Runner) -> Baseline:
    names = baseline.names_for(candidate)
    inputs = [dataclasses.replace(item, name=names.get(item.name, item.name)) for item in candidate.inputs]
    batches = [Batch(t.batch.label, variations.stretched_to(t.batch.arrays, inputs)) for t in baseline.trials[:2]]
    try:
        with reference:
            return baseline.with_trials([Trial(batch, reference.run(batch.arrays)) for batch in batches])
    except RunError:
        return baseline.with_trials(
            [], [Finding("compare", "The reference doesn't take the sizes that this graph does.", code="not-compared")]
        )


def _at_freed_sizes(baseline: Baseline, base: Graph, graph: Graph) -> Iterator[tuple[str, list[Batch]]]:
    """Yield each axis that edits have freed, with inputs that are larger along it."""
    before, after = _first_names(base, base.inputs), _first_names(graph, graph.inputs)
    freed: dict[str, list[tuple[str, int]]] = {}
    for first, item in after.items() if baseline.trials else ():
        name = first if first in baseline.trials[0].batch.arrays else before[first].name
        for position, (old, new) in enumerate(zip(before[first].shape or (), item.shape or (), strict=False)):
            if isinstance(old, int) and isinstance(new, str):
                freed.setdefault(new, []).append((name, position))
    for axis, places in freed.items():
        example = baseline.trials[0].batch.arrays
        size, batches = example[places[0][0]].shape[places[0][1]], []
        for other in dict.fromkeys((size + 1, 2 * size)):
            shapes = {name: list(array.shape) for name, array in example.items()}
            for name, position in places:
                shapes[name][position] = other
            batches.append(
                Batch(f"{axis}={other}", variations.fresh(example, 1, {k: tuple(v) for k, v in shapes.items()}))
            )
        yield axis, batches


def _try_size(
    reference: Runner, candidate: Runner, batches: Sequence[Batch], baseline: Baseline
) -> tuple[Trial | None, Finding | None]:
    """Give the first batch that the reference runs. Without one, tell why the candidate runs none, if it doesn't."""
    with reference:
        for batch in batches:
            with contextlib.suppress(RunError):
                return Trial(batch, reference.run(batch.arrays)), None
    failures = []
    with candidate:
        for batch in batches:
            try:
                candidate.run(inputs_for(candidate, batch, baseline.names_for(candidate)))
            except UnsupportedError:
                return None, None
            except RunError as error:
                failures.append(
                    dataclasses.replace(error.findings[0], message=f"On {batch.label}, {error.findings[0].message}")
                )
    return None, failures[0] if len(failures) == len(batches) else None
