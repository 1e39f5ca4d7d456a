"""From both sides' outputs to a verdict."""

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

_RANDOM = "depends on random numbers"


@dataclass(frozen=True, eq=False)
class Trial:
    """One batch of inputs, and what the reference makes of it."""

    batch: Batch
    expected: Arrays


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a verdict rests on, so that it can be given again for other tolerances.

    Attributes:
        runs: Each trial with the candidate's outputs.
        failures: Why the candidate didn't run on another.
        findings: Why the reference didn't.
        random: The outputs that differ from run to run.
        default: The tolerance of the least precise type on either side.
    """

    runs: Sequence[tuple[Trial, Arrays]]
    failures: Sequence[Finding]
    findings: Sequence[Finding]
    random: Collection[str]
    default: float

    def judge(self, tolerances: Tolerances) -> tuple[Verdict, str, tuple[OutputComparison, ...]]:
        """Give the verdict, its reason, and each output's figures."""
        measured: dict[str, list[OutputComparison]] = {}
        for trial, actual in self.runs:
            batch = trial.batch
            for name, expected in trial.expected.items():
                if name not in batch.ignored:
                    bounds = tolerances.of(
                        name, self.default, expected, actual.get(name), slack=batch.slack.get(name, 0)
                    )
                    result = measure(name, batch.label, expected, actual.get(name), *bounds)
                    if name not in actual and (others := [key for key in actual if key not in trial.expected]):
                        result = dataclasses.replace(
                            result, reason=f"is missing; the candidate has {listing(others, 3)}"
                        )
                    measured.setdefault(name, []).append(_with_length_checked(result, trial.expected, actual))
        if measured:
            tolerances.check_names(measured)
        outputs = tuple(self._sum_up(name, results) for name, results in measured.items())
        return *self._verdict(outputs), outputs

    def _sum_up(self, name: str, results: Sequence[OutputComparison]) -> OutputComparison:
        # The example comes first, and is the most telling place to see a mismatch.
        wrong = next((result for result in results if result.verdict == "mismatch"), None)
        worst = wrong or max(results, key=lambda result: result.max_error or 0)
        if name in self.random and all(result.candidate is not None for result in results):
            if gross := next(filter(None, map(_beyond_chance, results)), None):
                return gross
            blind: str | None = _RANDOM
        else:
            blind = None if worst.verdict == "mismatch" else why_uninformative([result.reference for result in results])
        return dataclasses.replace(worst, verdict="inconclusive", reason=blind) if blind else worst

    def _verdict(self, outputs: Sequence[OutputComparison]) -> tuple[Verdict, str]:
        if wrong := next((output for output in outputs if output.verdict == "mismatch"), None):
            return "mismatch", f"On {wrong.trial}, {wrong.name} {wrong.reason}."
        if self.failures:
            return "mismatch", self.failures[0].message
        if not outputs:
            return "inconclusive", f"Nothing ran. {self.findings[0].message if self.findings else ''}".strip()
        if blind := next((output for output in outputs if output.verdict == "inconclusive"), None):
            ending = "its values can't be compared" if blind.reason == _RANDOM else "agreement proves nothing"
            return "inconclusive", f"{blind.name} {blind.reason}, so {ending}."
        largest = max((output.max_error or 0 for output in outputs), default=0)
        return "match", f"All outputs agree on {count(len(self.runs), 'set')} of inputs, to within {largest:.2g}."


def _with_length_checked(result: OutputComparison, expected: Arrays, actual: Arrays) -> OutputComparison:
    """Hold it against the last item of a sequence, NAME.N, if the candidate's goes on."""
    stem, _, index = result.name.rpartition(".")
    if index.isdecimal() and (following := f"{stem}.{int(index) + 1}") in actual and following not in expected:
        return dataclasses.replace(
            result, verdict="mismatch", reason="ends the reference's sequence, not the candidate's"
        )
    return result


def _beyond_chance(result: OutputComparison) -> OutputComparison | None:
    """Give a mismatch where a random output has lost all its variety, which no other draw explains."""
    reference, candidate = result.reference, result.candidate
    if candidate is None or not is_float(candidate) or min(reference.size, candidate.size) < 100:
        return None
    if not (flat := why_uninformative([candidate])) or len(np.unique(reference.ravel()[:10_000])) < 50:
        return None
    return dataclasses.replace(
        result, verdict="mismatch", reason=flat.replace("on both sides", "in the candidate only")
    )


def why_uninformative(results: Sequence[Array]) -> str | None:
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
