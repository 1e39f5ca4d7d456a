"""A reference's outputs, computed once, to compare any number of candidates with."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set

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
from workbench.runners.runner import ProviderError, Runner, UnsupportedError, aliases, facts_of, takes_batch
from workbench.sampling.batches import inputs_for

_DEFAULTS = Tolerances()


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
        self._tolerance = default_tolerance(*facts.dtypes())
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
        tolerances: Tolerances = _DEFAULTS,
        *,
        known: Mapping[Batch, Arrays] | None = None,
        failures: Sequence[Finding] = (),
    ) -> Comparison:
        """Run a candidate on the same inputs, unless its outputs are ``known``, and return the verdict."""
        runs: list[tuple[Trial, Arrays]] = []
        names = self.names_for(candidate)
        # A candidate whose axes were fixed is judged at the sizes that it still takes, unless there are none.
        trials = [trial for trial in self.trials if takes_batch(candidate, trial.batch.renamed(names))] or self.trials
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
        default = max(self._tolerance, default_tolerance(*facts_of(candidate).dtypes()))
        evidence = Evidence(runs, failures, self.findings, self.random_outputs, default)
        verdict, reason, judged = evidence.judge(tolerances)
        labels = tuple(trial.batch.label for trial in trials)
        findings = (*failures, *self.findings)
        return Comparison(verdict, reason, self.label, candidate.label, labels, judged, findings, _evidence=evidence)

    def _unrepeatable_outputs(self, reference: Runner) -> Set[str]:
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
    if expected is not None and expected.dtype == array.dtype and np.array_equal(array, expected):
        return expected
    return array


def on_batch(finding: Finding, batch: Batch) -> Finding:
    """Return a finding that also says on which batch it happened."""
    return dataclasses.replace(finding, message=f"On {batch.label}, {finding.message}")
