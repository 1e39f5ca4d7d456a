"""Reaching a verdict from both sides' outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.comparison.metrics import measure
from workbench.comparison.tensor_results import OutputComparison, Verdict
from workbench.comparison.tolerances import Tolerances
from workbench.display import count
from workbench.errors import listing
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float


@dataclass(frozen=True, eq=False)
class Trial:
    """One batch of inputs, and the reference's outputs for it."""

    batch: Batch
    expected: Arrays


@dataclass(frozen=True, eq=False)
class Evidence:
    """The runs that a verdict is based on, kept so that they can be judged again with other tolerances.

    Attributes:
        runs: Each trial with the candidate's outputs.
        failures: Why the candidate didn't run on a further trial.
        findings: Why the reference didn't run on some batches.
        random: The outputs that differ from run to run.
        default: The tolerance of the least precise type on either side.
    """

    runs: Sequence[tuple[Trial, Arrays]]
    failures: Sequence[Finding]
    findings: Sequence[Finding]
    random: Collection[str]
    default: float

    def judge(self, tolerances: Tolerances) -> tuple[Verdict, str, tuple[OutputComparison, ...]]:
        """Return the verdict, its reason, and each output's metrics."""
        measured: dict[str, list[OutputComparison]] = {}
        for trial, actual in self.runs:
            for name in trial.expected:
                if name not in trial.batch.ignored:
                    measured.setdefault(name, []).append(self._measure(name, trial, actual, tolerances))
        if measured:
            tolerances.check_names(measured)
        outputs = tuple(self._sum_up(name, results) for name, results in measured.items())
        return *self._verdict(outputs), outputs

    def _measure(self, name: str, trial: Trial, actual: Arrays, tolerances: Tolerances) -> OutputComparison:
        """Compare one output on one batch."""
        expected = trial.expected[name]
        slack = trial.batch.slack.get(name, 0)
        bounds = tolerances.of(name, self.default, expected, actual.get(name), slack=slack)
        result = measure(name, trial.batch.label, expected, actual.get(name), *bounds)
        if _candidate_has_more_items(name, trial.expected, actual):
            reason = "is the last item of the reference's sequence, but the candidate's sequence is longer"
            return dataclasses.replace(result, verdict="mismatch", reason=reason)
        if name not in actual:
            others = [key for key in actual if key not in trial.expected]
            if others:
                return dataclasses.replace(result, reason=f"is missing; the candidate has {listing(others, 3)}")
        return result

    def _sum_up(self, name: str, results: Sequence[OutputComparison]) -> OutputComparison:
        """Reduce one output's results on all batches to the one that is reported."""
        # The example comes first, and is the most telling place to see a mismatch.
        wrong = next((result for result in results if result.verdict == "mismatch"), None)
        worst = wrong or max(results, key=lambda result: result.max_error or 0)
        if name in self.random and all(result.candidate is not None for result in results):
            for result in results:
                mismatch = _mismatch_beyond_chance(result)
                if mismatch:
                    return mismatch
            return dataclasses.replace(worst, verdict="inconclusive", reason="depends on random numbers")
        if wrong:
            return wrong
        reason = why_uninformative([result.reference for result in results])
        return dataclasses.replace(worst, verdict="inconclusive", reason=reason) if reason else worst

    def _verdict(self, outputs: Sequence[OutputComparison]) -> tuple[Verdict, str]:
        for output in outputs:
            if output.verdict == "mismatch":
                return "mismatch", f"On {output.trial}, {output.name} {output.reason}."
        if self.failures:
            return "mismatch", self.failures[0].message
        if not outputs:
            return "inconclusive", f"Nothing ran. {self.findings[0].message if self.findings else ''}".strip()
        for output in outputs:
            if output.verdict == "inconclusive":
                ending = "its values can't be compared" if output.name in self.random else "agreement proves nothing"
                return "inconclusive", f"{output.name} {output.reason}, so {ending}."
        largest = max((output.max_error or 0 for output in outputs), default=0)
        return "match", f"All outputs agree on {count(len(self.runs), 'set')} of inputs, to within {largest:.2g}."


def _candidate_has_more_items(name: str, expected: Arrays, actual: Arrays) -> bool:
    """Return whether ``NAME.N`` is the last item of a sequence in the reference, while the candidate has a next one."""
    stem, _, index = name.rpartition(".")
    if not index.isdecimal():
        return False
    following = f"{stem}.{int(index) + 1}"
    return following in actual and following not in expected


def _mismatch_beyond_chance(result: OutputComparison) -> OutputComparison | None:
    """Return a mismatch if a random output varies in the reference but not in the candidate. No draw explains that."""
    reference, candidate = result.reference, result.candidate
    if candidate is None or not is_float(candidate) or min(reference.size, candidate.size) < 100:
        return None
    reason = why_uninformative([candidate], where="in the candidate only")
    if reason is None or len(np.unique(reference.ravel()[:10_000])) < 50:
        return None
    return dataclasses.replace(result, verdict="mismatch", reason=reason)


def why_uninformative(results: Sequence[Array], where: str = "on both sides") -> str | None:
    """Say why a broken model could have given these results too, or return None if it could not."""
    values = [array.ravel() for array in results if array.size]
    if not values:
        return "is empty"
    if is_float(values[0]):
        finite = (array[np.isfinite(array)] for array in values)
        values = [array for array in finite if array.size]
        if not values:
            return f"is all NaN or infinite {where}"
    constant = values[0][0]
    if any((array != constant).any() for array in values):
        return None
    if max(array.size for array in results) == 1 and constant:
        return None  # a single number, such as a count, may well be the same each time
    return f"is {constant} everywhere {where}"
