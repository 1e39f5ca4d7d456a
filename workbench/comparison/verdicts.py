"""Reaching a verdict from both sides' outputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.comparison.accuracy.errors import relative_error
from workbench.comparison.channels import ChannelBound
from workbench.comparison.informative import changed_inputs, why_uninformative, would_match
from workbench.comparison.items.rows import in_line
from workbench.comparison.metrics import measure
from workbench.comparison.noise import HALF_MARGIN, MARGIN, NoiseProbe
from workbench.comparison.tensor_results import OutputComparison, Verdict, batches_of, with_batches
from workbench.comparison.tolerances import Tolerances
from workbench.display import count
from workbench.errors import listing
from workbench.findings import Finding, mention
from workbench.graphs.processing.steps import Table
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.number_formats import FP32, NumberFormat

_STILL_TELLING = 0.01  # a relative L2 error below this counts as agreement if rounding explains it
_BY_ROUNDING = "is decided by rounding in the reference too"
_NOTHING_DETECTED = Finding(
    "compare",
    f"No input gave a detection, so check with {mention('inputs')} that do, or lower the model's threshold.",
    code="nothing-detected",
)


@dataclass(frozen=True, eq=False)
class Trial:
    """One batch of inputs, and the reference's outputs for it."""

    batch: Batch
    expected: Arrays


class Judgement(NamedTuple):
    """A ``verdict`` with its ``reason``, each output's metrics, and ``findings`` on the trials that were left out."""

    verdict: Verdict
    reason: str
    outputs: tuple[OutputComparison, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """The runs that a verdict is based on, kept so that they can be judged again with other tolerances.

    Attributes:
        runs: Each trial with the candidate's outputs.
        tables: The outputs that list items. Only their real rows count, and those with equal scores may swap.
        longer: Runs the reference with room for more items, if it has a limit.
        allowed_error: If one side is quantized, the relative L2 error that takes the place of a bound on each element.
        processing: The steps before and after the model, as `steps_text` writes them.
        failures: Why the candidate didn't run on a further trial.
        findings: Why the reference didn't run on some batches, and whatever else limits the verdict.
        doubt: Why agreement would prove nothing, if that is known from elsewhere.
        random: The outputs that differ from run to run.
        constant: The outputs that a graph computes without the inputs' contents.
        precisions: The least precise number format behind each output, on either side.
        reference_probe: Measures the reference's rounding noise, if that can be nudged.
        candidate_probe: The same for the candidate. Its noise counts only within the tensor's own bound.
    """

    runs: Sequence[tuple[Trial, Arrays]]
    tables: Sequence[Table] = ()
    longer: Callable[[Batch], Arrays] = lambda _: {}
    allowed_error: float | None = None
    processing: str = ""
    failures: Sequence[Finding]
    findings: Sequence[Finding]
    doubt: str | None = None
    random: Collection[str]
    constant: Collection[str]
    precisions: Mapping[str, NumberFormat]
    reference_probe: NoiseProbe | None
    candidate_probe: NoiseProbe | None

    def judge(self, tolerances: Tolerances) -> Judgement:
        """Reach a verdict."""
        measured: dict[str, list[OutputComparison]] = {}
        for trial, actual in self._runs_in_line():
            for name in trial.expected:
                if name not in trial.batch.ignored:
                    earlier = measured.setdefault(name, [])
                    is_settled = name in self.random or any(result.verdict == "mismatch" for result in earlier)
                    earlier.append(self._measure(name, trial, actual, tolerances, is_settled=is_settled))
        if measured:
            tolerances.check_names(measured)
        unmoved = self._unmoved_outputs(measured)
        outputs = tuple(self._sum_up(name, results, name in unmoved) for name, results in measured.items())
        findings = (*self.failures, *self.findings, *_left_out(measured))
        if self._always_empty(outputs):
            findings += (_NOTHING_DETECTED,)
        verdict, reason = self._verdict(outputs)
        return Judgement(verdict, f"{reason} {tolerances}".rstrip(), outputs, findings)

    def _runs_in_line(self) -> Iterator[tuple[Trial, Arrays]]:
        tolerance = max((precision.tolerance for precision in self.precisions.values()), default=0)
        for trial, outputs in self.runs:
            expected, actual = in_line(
                self.tables, trial.expected, outputs, tolerance, partial(self.longer, trial.batch)
            )
            yield Trial(trial.batch, expected), actual

    def _is_listed(self, name: str) -> bool:
        return any(name in table.axes or name == table.length for table in self.tables)

    def _always_empty(self, outputs: Sequence[OutputComparison]) -> list[str]:
        listed = (output for output in outputs if self._is_listed(output.name))
        return [output.name for output in listed if not any(batch.reference.size for batch in batches_of(output))]

    def _measure(
        self, name: str, trial: Trial, actual: Arrays, tolerances: Tolerances, *, is_settled: bool
    ) -> OutputComparison:
        """Compare one output on one batch. Once the output's verdict ``is_settled``, only the figures are needed."""
        expected = trial.expected[name]
        slack = trial.batch.slack.get(name, 0)
        tolerance, atol = tolerances.of(name, self.precisions[name].tolerance, expected, actual.get(name), slack=slack)
        result = measure(name, trial.batch.label, expected, actual.get(name), tolerance, atol)
        if _candidate_has_more_items(name, trial.expected, actual):
            reason = "is the last item of the reference's sequence, but the candidate's sequence is longer"
            return dataclasses.replace(result, verdict="mismatch", reason=reason)
        if name not in actual:
            others = [key for key in actual if key not in trial.expected]
            if others:
                return dataclasses.replace(result, reason=f"is missing; the candidate has {listing(others, 3)}")
            return result
        if counts := self._other_count(name, expected, actual[name]):
            result = dataclasses.replace(result, reason=counts)
        if self.allowed_error and result.share_outside is not None and not tolerances.sets(name):
            return _by_relative_error(result, self.allowed_error)
        if is_settled:
            return result
        if result.verdict == "mismatch" and not tolerances.sets(name):
            result = self._allowing_for_noise(result, trial.batch)
        if result.verdict == "match" and result.max_error:
            result = self._by_channel(result, trial.batch, tolerance, atol)
        return result

    def _other_count(self, name: str, expected: Array, actual: Array) -> str | None:
        """Only the real rows are compared, so their shapes would not be the output's."""
        sizes = [pair for pair in zip(actual.shape, expected.shape, strict=False) if pair[0] != pair[1]]
        is_count = self._is_listed(name) and expected.ndim == actual.ndim and len(sizes) == 1
        return f"lists {count(sizes[0][0], 'item')}, not {sizes[0][1]:,}" if is_count else None

    def _allowing_for_noise(self, result: OutputComparison, batch: Batch) -> OutputComparison:
        """Judge a mismatch again for a reference that amplifies rounding."""
        precision = self.precisions[result.name]
        # In half precision a large error is the very fault to find, whatever causes it.
        may_be_noise = precision is FP32 or _overall_error(result) < precision.tolerance / 5
        if self.reference_probe is None or not may_be_noise:
            return result
        noise = self.reference_probe.noise_of(batch, precision.epsilon, result)
        if noise is None or not noise.explains(result):
            return (
                self._allowing_for_close_calls(result, batch)
                if noise and self._is_listed(result.name) and precision is FP32
                else result
            )
        if precision is not FP32 or (not noise.breaks and (result.relative_l2 or math.inf) < _STILL_TELLING):
            reason = "agrees, as far as the reference's own rounding allows"
            return dataclasses.replace(result, verdict="match", reason=reason, share_outside=0.0)
        return dataclasses.replace(result, verdict="inconclusive", reason=_BY_ROUNDING)

    def _allowing_for_close_calls(self, result: OutputComparison, batch: Batch) -> OutputComparison:
        """An item near a threshold is in or out, so here the margin has to widen the nudges, and not their effect."""
        assert self.reference_probe is not None
        noise = self.reference_probe.noise_of(batch, MARGIN * FP32.epsilon, result)
        is_close_call = noise is not None and (
            noise.breaks or noise.spread.max(initial=0) >= (result.max_error or 1) / 2
        )
        return _inconclusive(result, _BY_ROUNDING) if is_close_call else result

    def _by_channel(self, result: OutputComparison, batch: Batch, tolerance: float, atol: float) -> OutputComparison:
        """Judge a match again, with a bound for each channel. Noise tells a small channel from a cancellation."""
        assert result.candidate is not None
        epsilon = self.precisions[result.name].epsilon
        bound = ChannelBound(tolerance, atol, epsilon)
        wrong = bound.check(result.reference, result.candidate)
        margin = MARGIN if epsilon <= FP32.epsilon else HALF_MARGIN
        spreads = []
        for probe in (self.reference_probe, self.candidate_probe):
            noise = probe.noise_of(batch, epsilon, result) if probe and wrong else None
            if noise and noise.spread.shape == result.reference.shape:
                spreads.append(noise.spread)
                wrong = bound.check(result.reference, result.candidate, margin * np.maximum.reduce(spreads))
        if wrong and not spreads:
            wrong = dataclasses.replace(bound, can_measure_noise=False).check(result.reference, result.candidate)
        if wrong is None:
            return result
        reason = (
            f"is off by {wrong.error:.3g} at {list(wrong.position)}, in a channel with values of up to {wrong.peak:.3g}"
        )
        share = wrong.count / result.reference.size
        return dataclasses.replace(
            result, verdict="mismatch", reason=reason, share_outside=share, worst_position=wrong.position
        )

    def _unmoved_outputs(self, names: Collection[str]) -> set[str]:
        """Find the outputs that should follow the inputs and don't, so that no fault on the way to them would show."""
        if not self.runs or not self.runs[0][0].batch.arrays:
            return set()
        first, *others = (trial for trial, _ in self.runs)
        changes = {trial: changed_inputs(first.batch.arrays, trial.batch.arrays) for trial in others}
        varied = [trial for trial in others if changes[trial]]

        def is_unmoved(name: str) -> bool:
            trials = others if name in self.constant else varied  # a constant may still follow the inputs' shapes
            results = [trial.expected[name] for trial in trials if name in trial.expected]
            if name not in first.expected or not (results or name in self.constant):
                return False
            return all(would_match(first.expected[name], array, self.precisions[name]) for array in results)

        unmoved = set(filter(is_unmoved, names))
        if unmoved == set(names):
            return unmoved
        # Beside outputs that move, a constant such as a grid of anchors is fine, and so is a class that always wins.
        has_varied_all = set().union(*changes.values()) == first.batch.arrays.keys()
        computed = unmoved.difference(self.constant)
        return {name for name in computed if is_float(first.expected[name])} if has_varied_all else set()

    def _sum_up(self, name: str, results: Sequence[OutputComparison], is_unmoved: bool) -> OutputComparison:
        """Reduce one output's results on all batches to the one that is reported."""
        if name in self.random and all(result.candidate is not None for result in results):
            reported = next(filter(None, map(_mismatch_beyond_chance, results)), None)
            reported = reported or _inconclusive(_worst(results), "depends on random numbers")
            return with_batches(reported, results)
        telling = [result for result in results if result.verdict != "inconclusive"]
        reported = _worst(telling or results)
        if reported.verdict == "match":
            references = [result.reference for result in telling]
            reason = why_uninformative(references)
            if self._is_listed(name) and not is_float(references[0]) and any(array.size for array in references):
                reason = None  # all items may well have one class, and all lists one length
            if reason and len(telling) < len(results):
                reported = next(result for result in results if result.verdict == "inconclusive")
            elif reason or is_unmoved:
                reported = _inconclusive(reported, reason or "doesn't change with the inputs")
        return with_batches(reported, telling or results)

    def _verdict(self, outputs: Sequence[OutputComparison]) -> tuple[Verdict, str]:
        for output in outputs:
            if output.verdict == "mismatch":
                return "mismatch", f"On {output.trial}, {output.name} {output.reason}."
        if self.failures:
            return "mismatch", self.failures[0].message
        if not outputs:
            return "inconclusive", f"Nothing ran. {self.findings[0].message if self.findings else ''}".strip()
        for name in self._always_empty(outputs)[:1]:
            return "inconclusive", f"Nothing was detected: {name} is always empty, so agreement proves nothing."
        for output in outputs:
            if output.verdict == "inconclusive":
                ending = "its values can't be compared" if output.name in self.random else "agreement proves nothing"
                return "inconclusive", f"{output.name} {output.reason}, so {ending}."
        if self.doubt:
            return "inconclusive", self.doubt
        largest = max((output.max_error or 0 for output in outputs), default=0)
        agreeing = set.intersection(*({item.trial for item in batches_of(output)} for output in outputs))
        ignoring_some = {trial.batch.label for trial, _ in self.runs if trial.batch.ignored}
        sets = sum(trial.batch.label in agreeing | ignoring_some for trial, _ in self.runs)
        if self.allowed_error and all(output.tolerance in (None, self.allowed_error) for output in outputs):
            error = max(
                relative_error(item.reference, item.candidate) for output in outputs for item in batches_of(output)
            )
            return "match", (
                f"The relative L2 error on {count(sets, 'set')} of inputs is at most {error:.2g}, within the "
                f"{self.allowed_error:g} allowed for this quantized model."
            )
        return "match", f"All outputs agree on {count(sets, 'set')} of inputs, to within {largest:.2g}."


def _by_relative_error(result: OutputComparison, allowed: float) -> OutputComparison:
    """Quantization moves a few elements far, so the tensor is judged as a whole."""
    error = relative_error(result.reference, result.candidate)
    if error <= allowed:
        return dataclasses.replace(result, verdict="match", reason="agrees", tolerance=allowed, share_outside=0.0)
    if not is_float(result.reference) or error == math.inf:
        return result
    reason = f"has a relative L2 error of {error:.2g}, above the {allowed:g} allowed for this quantized model"
    return dataclasses.replace(result, verdict="mismatch", reason=reason, tolerance=allowed)


def _overall_error(result: OutputComparison) -> float:
    """Return the relative L2 error, or for classes and other integers the share that differs."""
    return (result.relative_l2 if is_float(result.reference) else result.share_outside) or math.inf


def _worst(results: Sequence[OutputComparison]) -> OutputComparison:
    # The example comes first, and is the most telling place to see a mismatch.
    wrong = next((result for result in results if result.verdict == "mismatch"), None)
    return wrong or max(results, key=lambda result: result.max_error or 0)


def _inconclusive(result: OutputComparison, reason: str) -> OutputComparison:
    return dataclasses.replace(result, verdict="inconclusive", reason=reason)


def _left_out(measured: Mapping[str, Sequence[OutputComparison]]) -> Iterator[Finding]:
    for name, results in measured.items():
        unstable = [result.trial for result in results if result.verdict == "inconclusive"]
        if unstable:
            message = f"Left out: {name} on {listing(unstable, 5)}, where rounding alone changes the reference as much."
            yield Finding("compare", message, code="unstable-reference")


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
