"""What a comparison found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from workbench.display import card
from workbench.errors import InputError, suggest
from workbench.findings import Finding
from workbench.inputs.tensors import Array

Verdict = Literal["match", "mismatch", "inconclusive"]


@dataclass(frozen=True, eq=False)
class OutputComparison:
    """One output, on the first batch of inputs where it mismatches, or else on the one where it differs most.

    Attributes:
        name: The output's name.
        verdict: ``match``, ``mismatch`` or ``inconclusive``.
        reason: Why, in a few words.
        trial: The batch that these figures are from.
        max_error: The largest absolute difference. None, like the other figures, if the sides can't be subtracted.
        mean_error: The mean absolute difference.
        relative_l2: The norm of the difference over the norm of the reference.
        share_outside: The share of elements outside the tolerance.
        reference: The reference's values.
        candidate: The candidate's values, or None if it has no such output.
    """

    name: str
    verdict: Verdict
    reason: str
    trial: str
    reference: Array = field(repr=False)
    candidate: Array | None = field(repr=False)
    max_error: float | None = None
    mean_error: float | None = None
    relative_l2: float | None = None
    share_outside: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Whether a candidate computes what a reference does.

    Attributes:
        verdict: ``match``, ``mismatch``, or ``inconclusive`` where the check could not have failed.
        reason: Why, in a sentence.
        reference: What ran as the reference: runtime, device and precision.
        candidate: The same for the candidate.
        trials: The batches of inputs that were tried.
        outputs: The figures for each output.
        findings: Failures to run, and what could not be checked.
    """

    verdict: Verdict
    reason: str
    reference: str
    candidate: str
    trials: tuple[str, ...]
    outputs: tuple[OutputComparison, ...]
    findings: tuple[Finding, ...] = ()

    def output(self, name: str) -> OutputComparison:
        """Give the figures for the output of that name."""
        by_name = {output.name: output for output in self.outputs}
        if name not in by_name:
            raise InputError(f"No output is named {name!r}. {suggest(name, by_name)}")
        return by_name[name]

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason} ({self._sides})"

    def __repr__(self) -> str:
        return f"<Comparison {self}>"

    @property
    def _sides(self) -> str:
        return f"{self.candidate} against {self.reference}"

    def _repr_html_(self) -> str:
        rows = [
            (item.name, item.verdict, _figure(item.max_error), _figure(item.relative_l2), item.trial)
            for item in self.outputs
        ]
        lines = [f"{self._sides}.", f"Tried on: {'; '.join(self.trials) or 'nothing'}.", *self.findings]
        columns = ("output", "verdict", "largest error", "relative L2", "measured on")
        return card(f"{self.verdict}: {self.reason}", lines, columns, rows)


def _figure(number: float | None) -> str | None:
    return None if number is None else f"{number:.3g}"
