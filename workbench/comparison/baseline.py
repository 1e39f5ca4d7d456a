"""A reference's outputs, computed once, against which any number of candidates are judged."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from workbench import jobs
from workbench.comparison.comparison import Comparison
from workbench.comparison.metrics import measure
from workbench.comparison.tolerances import Tolerances
from workbench.comparison.verdicts import Evidence, Trial
from workbench.errors import RunError
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays
from workbench.number_formats import default_tolerance
from workbench.runners.runner import ProviderError, Runner, UnsupportedError, aliases
from workbench.sampling.batches import inputs_for

_DEFAULTS = Tolerances()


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

    def judge(
        self,
        candidate: Runner,
        tolerances: Tolerances = _DEFAULTS,
        *,
        known: Mapping[Batch, Arrays] | None = None,
        failures: Sequence[Finding] = (),
    ) -> Comparison:
        """Run a candidate on the same inputs, unless its outputs are ``known``, and give the verdict."""
        runs: list[tuple[Trial, Arrays]] = []
        # A candidate whose axes were fixed is judged at the sizes that it still takes, unless there are none.
        former = self.names_for(candidate)
        trials = [trial for trial in self.trials if candidate._takes(trial.batch.renamed(former))] or self.trials
        with candidate:
            for index, trial in enumerate(trials):
                batch = trial.batch
                jobs.report(f"Checking on {batch.label}", index / len(trials))
                try:
                    outputs = (known or {}).get(batch) or candidate.run(inputs_for(candidate, batch, former))
                except ProviderError:
                    raise
                except UnsupportedError as error:
                    reason = f"The candidate didn't run. {error.findings[0].message}"
                    return Comparison("inconclusive", reason, self.label, candidate.label, (), (), error.findings)
                except RunError as error:
                    failures = [_on_batch(finding, batch) for finding in error.findings]
                    break
                actual = {former.get(name, name): array for name, array in outputs.items()}
                runs.append((trial, {name: _shared(array, trial.expected.get(name)) for name, array in actual.items()}))
        default = max(self._tolerance, default_tolerance(*candidate._dtypes()))
        evidence = Evidence(runs, failures, self.findings, self._random, default)
        verdict, reason, judged = evidence.judge(tolerances)
        labels, findings = tuple(trial.batch.label for trial in trials), (*failures, *self.findings)
        return Comparison(verdict, reason, self.label, candidate.label, labels, judged, findings, _evidence=evidence)

    def _unrepeatable(self, reference: Runner) -> set[str]:
        if not self.trials:
            return set()
        first = self.trials[0]
        again = reference.run(first.batch.arrays)
        return {
            name
            for name, array in first.expected.items()
            if measure(name, "", array, again.get(name), *_DEFAULTS.of(name, self._tolerance, array)).verdict != "match"
        }


def _shared(array: Array, expected: Array | None) -> Array:
    """Keep one copy of equal outputs, since each step of a history holds on to its own."""
    return (
        expected
        if expected is not None and expected.dtype == array.dtype and np.array_equal(array, expected)
        else array
    )


def _on_batch(finding: Finding, batch: Batch) -> Finding:
    return dataclasses.replace(finding, message=f"On {batch.label}, {finding.message}")
