"""A reference's outputs, computed once, against which any number of candidates are judged."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench import jobs
from workbench.comparison.metrics import default_tolerance, measure
from workbench.comparison.results import Comparison, OutputComparison, Verdict
from workbench.display import count
from workbench.errors import RunError, listing
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float, is_number_type
from workbench.runners.base import Runner, UnsupportedError, aliases


@dataclass(frozen=True, eq=False)
class Trial:
    """One batch of inputs, and what the reference makes of it."""

    batch: Batch
    expected: Arrays


class Baseline:
    """The trials that a reference has run, and its failures."""

    def __init__(self, reference: Runner, trials: Iterable[Trial], findings: Iterable[Finding] = ()) -> None:
        """Take the trials of a runner that is still open."""
        self.label = reference.label
        self.trials = tuple(trials)
        self.findings = tuple(findings)
        self._former_names = reference._former_names()
        self._tolerance = default_tolerance(*reference._dtypes())
        random = reference._random_outputs()
        self._random = self._unrepeatable(reference) if random is None else random

    def names_for(self, candidate: Runner) -> dict[str, str]:
        """Give the reference's name for each input and output that the candidate calls otherwise."""
        return aliases(candidate._former_names(), self._former_names)

    def with_trials(self, trials: Iterable[Trial], findings: Iterable[Finding] = ()) -> Baseline:
        """Give a baseline of the same reference."""
        twin = copy.copy(self)
        twin.trials, twin.findings = tuple(trials), (*self.findings, *findings)
        return twin

    def judge(self, candidate: Runner) -> Comparison:
        """Run a candidate on the same inputs, and give the verdict."""
        measured: dict[str, list[OutputComparison]] = {}
        failures = []
        tolerance = max(self._tolerance, default_tolerance(*candidate._dtypes()))
        # A candidate whose axes were fixed is judged at the sizes that it still takes, unless there are none.
        former = self.names_for(candidate)
        trials = [trial for trial in self.trials if trial.batch.renamed(former).fits(candidate.inputs)] or self.trials
        with candidate:
            for index, trial in enumerate(trials):
                batch = trial.batch
                jobs.report(f"Checking on {batch.label}", index / len(trials))
                try:
                    actual = run_as(candidate, batch, former)
                except UnsupportedError as error:
                    reason = f"The candidate didn't run. {error.findings[0].message}"
                    return Comparison("inconclusive", reason, self.label, candidate.label, (), (), error.findings)
                except RunError as error:
                    failures = [_on_batch(finding, batch) for finding in error.findings]
                    break
                for name, expected in trial.expected.items():
                    if name not in batch.ignored:
                        slack = batch.slack.get(name, 0)
                        result = measure(name, batch.label, expected, actual.get(name), tolerance, slack)
                        measured.setdefault(name, []).append(result)
        outputs = tuple(self._sum_up(name, results) for name, results in measured.items())
        verdict, reason = self._verdict(outputs, failures, len(trials))
        labels = tuple(trial.batch.label for trial in trials)
        return Comparison(verdict, reason, self.label, candidate.label, labels, outputs, (*failures, *self.findings))

    def _unrepeatable(self, reference: Runner) -> set[str]:
        if not self.trials:
            return set()
        first = self.trials[0]
        again = reference.run(first.batch.arrays)
        results = (measure(name, "", array, again.get(name), self._tolerance) for name, array in first.expected.items())
        return {result.name for result in results if result.verdict == "mismatch"}

    def _sum_up(self, name: str, results: Sequence[OutputComparison]) -> OutputComparison:
        # The example comes first, and is the most telling place to see a mismatch.
        wrong = next((result for result in results if result.verdict == "mismatch"), None)
        worst = wrong or max(results, key=lambda result: result.max_error or 0)
        if name in self._random and all(result.candidate is not None for result in results):
            blind: str | None = "depends on random numbers"
        else:
            blind = None if worst.verdict == "mismatch" else _why_blind([result.reference for result in results])
        return dataclasses.replace(worst, verdict="inconclusive", reason=blind) if blind else worst

    def _verdict(
        self, outputs: Sequence[OutputComparison], failures: Sequence[Finding], tried: int
    ) -> tuple[Verdict, str]:
        if wrong := next((output for output in outputs if output.verdict == "mismatch"), None):
            return "mismatch", f"On {wrong.trial}, {wrong.name} {wrong.reason}."
        if failures:
            return "mismatch", failures[0].message
        if not outputs:
            return "inconclusive", f"Nothing ran. {self.findings[0].message if self.findings else ''}".strip()
        if blind := next((output for output in outputs if output.verdict == "inconclusive"), None):
            return "inconclusive", f"{blind.name} {blind.reason}, so agreement proves nothing."
        largest = max((output.max_error or 0 for output in outputs), default=0)
        return "match", f"All outputs agree on {count(tried, 'set')} of inputs, to within {largest:.2g}."


def run_as(candidate: Runner, batch: Batch, names: Mapping[str, str]) -> Arrays:
    """Run a candidate on the reference's inputs, and give its outputs the reference's names."""
    inputs = dict(batch.renamed(names).arrays)
    if missing := [tensor.name for tensor in candidate.inputs if tensor.name not in inputs]:
        raise RunError(f"the candidate needs {listing(missing)}, and the reference's inputs are {listing(inputs)}.")
    for tensor in candidate.inputs:
        if tensor.dtype != (array := inputs[tensor.name]).dtype.name and is_number_type(tensor.dtype):
            with np.errstate(all="ignore"):
                inputs[tensor.name] = array.astype(tensor.dtype)
    return {names.get(name, name): array for name, array in candidate.run(inputs).items()}


def _on_batch(finding: Finding, batch: Batch) -> Finding:
    return dataclasses.replace(finding, message=f"On {batch.label}, {finding.message}")


def _why_blind(results: Sequence[Array]) -> str | None:
    """Say why a broken model would have given these results too, if it would."""
    values = [array.ravel() for array in results if array.size]
    if not values:
        return "is empty"
    if is_float(values[0]):
        values = [finite for array in values if (finite := array[np.isfinite(array)]).size]
        if not values:
            return "is all NaN or infinite on both sides"
    constant = values[0][0]
    if any((array != constant).any() for array in values):
        return None
    if max(array.size for array in results) == 1 and constant:
        return None  # a single number, such as a count, may well be the same each time
    return f"is {constant} everywhere on both sides"
