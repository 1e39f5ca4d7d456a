"""A reference's outputs, computed once, to compare any number of candidates with."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set

import numpy as np

from workbench import jobs
from workbench.comparison.comparison import Comparison, judged_again
from workbench.comparison.metrics import measure
from workbench.comparison.noise import NoiseProbe
from workbench.comparison.tolerances import Tolerances
from workbench.comparison.verdicts import Evidence, Trial
from workbench.errors import RunError
from workbench.findings import Finding
from workbench.graphs.dependence import data_values
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.processing.steps import Table
from workbench.graphs.shapes.typical import dynamic_axes
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays
from workbench.logs import ignoring
from workbench.number_formats import FP32, NumberFormat, default_tolerance, least_precise
from workbench.runners.runner import (
    ProviderError,
    Runner,
    RunnerFacts,
    UnsupportedError,
    aliases,
    facts_of,
    tables_of,
    takes_batch,
)
from workbench.sampling.batches import inputs_for

_ITEMS_PAST_LIMIT = 300  # among which those with the last score are sought
DEFAULT_TOLERANCES = Tolerances()


class Baseline:
    """The trials that a reference has run.

    Attributes:
        label: The reference's label.
        trials: Each batch with the reference's outputs.
        findings: Why the reference didn't run on other batches.
        random_outputs: The outputs that differ from run to run.
    """

    def __init__(self, reference: Runner, trials: Iterable[Trial], findings: Iterable[Finding] = ()) -> None:
        """Take the trials of a runner that is still open. It runs once more if it can't name its random outputs."""
        facts = facts_of(reference)
        self.label = reference.label
        self.trials = tuple(trials)
        self.findings = tuple(findings)
        self._former_names = facts.former_names
        self._dtypes, self._output_dtypes = facts.dtypes(), facts.output_dtypes()
        self._tables = tables_of(reference)
        self._nudged = facts.nudged
        self._with_room = facts.with_room
        self._own_error, self._is_graph = facts.allowed_error, facts.graph is not None
        self._probes: dict[str, NoiseProbe] = {}
        self.random_outputs = facts.random_outputs() if facts.random_outputs else self._unrepeatable_outputs(reference)

    def names_for(self, candidate: Runner) -> dict[str, str]:
        """Return the reference's name for each input and output that has another name in the candidate."""
        return aliases(facts_of(candidate).former_names, self._former_names)

    def with_trials(self, trials: Iterable[Trial], findings: Iterable[Finding] = ()) -> Baseline:
        """Return a baseline of the same reference, with these trials in place of its own and with further findings."""
        changed = copy.copy(self)
        changed.trials = tuple(trials)
        changed.findings = (*self.findings, *findings)
        return changed

    def judge(
        self,
        candidate: Runner,
        tolerances: Tolerances = DEFAULT_TOLERANCES,
        *,
        known: Mapping[Batch, Arrays] | None = None,
        failures: Sequence[Finding] = (),
    ) -> Comparison:
        """Run a candidate on the same inputs, unless its outputs are ``known``, and return the verdict."""
        runs: list[tuple[Trial, Arrays]] = []
        names = self.names_for(candidate)
        # A candidate whose axes were fixed is judged at the sizes that it still takes, unless there are none.
        trials = [trial for trial in self.trials if takes_batch(candidate, trial.batch.renamed(names))] or self.trials
        facts = facts_of(candidate)
        allowed = self._allowed_error(facts)
        if allowed or least_precise(*self._dtypes, *facts.dtypes()) is not FP32:
            trials = [trial for trial in trials if not trial.batch.needs_fp32]
        with candidate:
            for index, trial in enumerate(trials):
                batch = trial.batch
                jobs.report(f"Checking on {batch.label}", index / len(trials))
                try:
                    outputs = (known or {}).get(batch) or candidate.run(inputs_for(candidate, batch, names))
                except ProviderError:
                    raise
                except UnsupportedError as error:
                    reason = f"The candidate didn't run. {error.findings[0].message}"
                    return Comparison("inconclusive", reason, self.label, candidate.label, (), (), error.findings)
                except RunError as error:
                    if error.findings[0].code == "out-of-memory":  # which says nothing about the candidate
                        raise
                    failures = [on_batch(finding, batch) for finding in error.findings]
                    break
                actual = {names.get(name, name): array for name, array in outputs.items()}
                runs.append((trial, {name: _shared(array, trial.expected.get(name)) for name, array in actual.items()}))
        tables = self._tables or [table.renamed(names) for table in tables_of(candidate)]
        evidence = Evidence(
            tables=tables,
            allowed_error=allowed,
            longer=self._longer,
            processing=facts.processing,
            runs=runs,
            failures=failures,
            findings=self.findings,
            random=self.random_outputs,
            constant={names.get(name, name) for name in _constant_outputs(facts.graph)},
            precisions=self._precisions(facts, names),
            reference_probe=self._probe_for(tables),
            candidate_probe=_probe_of(candidate, names, tables),
        )
        labels = tuple(trial.batch.label for trial in trials)
        sizes = _sizes_tried(candidate, [trial.batch.renamed(names) for trial, _ in runs])
        empty = Comparison("inconclusive", "", self.label, candidate.label, labels, (), sizes=sizes)
        return judged_again(empty, evidence, tolerances)

    def _allowed_error(self, candidate: RunnerFacts) -> float | None:
        """An edit of a quantized graph must agree with it as any other does. Another runtime rounds in its own way."""
        if self._own_error and self._is_graph and candidate.graph is not None:
            return None
        return candidate.allowed_error or self._own_error

    def _longer(self, batch: Batch) -> Arrays:
        if self._with_room:
            outcome = "Only the items within the limit are compared."
            with ignoring(RunError, outcome=outcome), self._with_room(_ITEMS_PAST_LIMIT) as runner:
                return runner.run(batch.arrays)
        return {}

    def _probe_for(self, tables: Sequence[Table]) -> NoiseProbe | None:
        """Return the reference's probe, which is kept, since it remembers its runs."""
        return self._nudged and self._probes.setdefault(repr(tables), NoiseProbe(self._nudged, tables=tables))

    def _precisions(self, candidate: RunnerFacts, names: Mapping[str, str]) -> dict[str, NumberFormat]:
        """Find the least precise format behind each output. One that never reaches it must not loosen its check."""
        theirs = {names.get(name, name): dtypes for name, dtypes in candidate.output_dtypes().items()}
        all_theirs = candidate.dtypes()
        return {
            name: least_precise(
                *self._output_dtypes.get(name, self._dtypes), *theirs.get(name, all_theirs), array.dtype.name
            )
            for trial in self.trials
            for name, array in trial.expected.items()
        }

    def _unrepeatable_outputs(self, reference: Runner) -> Set[str]:
        if not self.trials:
            return set()
        first = self.trials[0]
        again = reference.run(first.batch.arrays)
        tolerance = default_tolerance(*self._dtypes)
        return {
            name
            for name, array in first.expected.items()
            if measure(name, "", array, again.get(name), *DEFAULT_TOLERANCES.of(name, tolerance, array)).verdict
            != "match"
        }


def _probe_of(candidate: Runner, names: Mapping[str, str], tables: Sequence[Table]) -> NoiseProbe | None:
    nudged = facts_of(candidate).nudged
    return NoiseProbe(nudged, names, lambda batch: inputs_for(candidate, batch, names), tables) if nudged else None


def _constant_outputs(graph: Graph | None) -> set[str]:
    if graph is None:
        return set()
    model = ir_of(graph).model
    return {value.name or "" for value in set(model.graph.outputs) - data_values(model)}


def _sizes_tried(candidate: Runner, batches: Sequence[Batch]) -> dict[str, tuple[int, ...]]:
    fitting = [batch for batch in batches if batch.fits(candidate.inputs)]
    return {
        axis: tuple(sorted({batch.arrays[name].shape[position] for batch in fitting}))
        for axis, [(name, position), *_] in dynamic_axes(candidate.inputs).items()
        if fitting
    }


def _shared(array: Array, expected: Array | None) -> Array:
    """Keep one copy of equal outputs, since each step of a history holds on to its own."""
    if expected is not None and expected.dtype == array.dtype and np.array_equal(array, expected):
        return expected
    return array


def on_batch(finding: Finding, batch: Batch) -> Finding:
    """Return a finding that also says on which batch it happened."""
    return dataclasses.replace(finding, message=f"On {batch.label}, {finding.message}")
