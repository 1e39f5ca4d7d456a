"""Finding inputs that give no item, a single one, and more than a padded output has room for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from workbench import jobs
from workbench.comparison.baseline import Baseline
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError
from workbench.findings import Finding, mention
from workbench.graphs.processing.record import read_steps
from workbench.graphs.processing.steps import Boxes, Padding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, is_float
from workbench.logs import ignoring
from workbench.runners.processed.runner import Processed
from workbench.runners.runner import facts_of
from workbench.sampling import variations

_MOST_HALVINGS = 12


class _Run(NamedTuple):
    trial: Trial
    items: int


def with_all_counts(baseline: Baseline, reference: Processed, *, may_make_up: bool) -> Baseline:
    """Add the trials that a baseline lacks, and findings on the counts that stay untried or pass the limit."""
    steps = [step for step in read_steps(facts_of(reference).processing) if isinstance(step, Padding | Boxes)]
    lengths = [step.gives[-1] for step in steps]
    if not (steps and baseline.trials) or any(name not in baseline.trials[0].expected for name in lengths):
        return baseline
    limit = min(step.max_items for step in steps)
    with reference:
        search = _Search(reference, baseline, lengths, limit)
        if may_make_up:
            search.add_missing()
        findings = list(search.findings())
    return baseline.with_trials([run.trial for run in search.kept], findings)


class _Search:
    def __init__(self, reference: Processed, baseline: Baseline, lengths: list[str], limit: int) -> None:
        self._reference = reference
        self._lengths = lengths
        self._limit = limit
        self.kept = [self._counted(trial) for trial in baseline.trials]
        self._first = self.kept[0].trial.batch

    def add_missing(self) -> None:
        """Try plainer and wilder inputs, and then blends between two of them."""
        for batch in _plainer(self._first):
            if all(other.items for other in self._alike) and (run := self._run(batch)) and run.items <= 1:
                self.kept.append(run)
        for batch in _wilder(self._first):
            most = max(run.items for run in self.kept)
            if most < self._limit and (run := self._run(batch)) and run.items > most:
                self.kept.append(run)
        alike = self._alike
        none, several = [run for run in alike if run.items == 0], [run for run in alike if run.items > 1]
        if none and several and not self._has(1):
            self._find_single(none[0].trial.batch, min(several, key=lambda run: run.items).trial.batch)

    def findings(self) -> Iterator[Finding]:
        """Report a batch whose items don't all fit, and the counts that no batch has."""
        full = [run.trial.batch for run in self.kept if run.items == self._limit]
        past = next((batch for batch in full[:2] if self._is_past_limit(batch)), None)
        if past:
            message = f"On {past.label} there are more than {self._limit:,} items, and the graph keeps only the first."
            yield Finding("compare", message, fix=f"To keep more, raise {mention('max_items')}.", code="limit-reached")
        wanted = {"no item": 0, "a single item": 1, f"{self._limit:,} items or more": self._limit}
        untried = [words for words, items in wanted.items() if not self._has(items)]
        if untried:
            message = f"None of the inputs that were tried gives {' or '.join(untried)}."
            yield Finding("compare", message, fix=f"Give {mention('inputs')} batches that do.", code="count-not-tried")

    @property
    def _alike(self) -> list[_Run]:
        """The runs that can be blended, since they have the first one's shapes."""
        return [run for run in self.kept if _shapes(run.trial.batch) == _shapes(self._first)]

    def _find_single(self, none: Batch, several: Batch) -> None:
        low, high = 0.0, 1.0
        for _ in range(_MOST_HALVINGS):
            share = (low + high) / 2
            arrays = {name: _blend(none.arrays[name], array, share) for name, array in several.arrays.items()}
            run = self._run(Batch(f"a blend that gives a single item ({share:.0%} of {several.label})", arrays))
            if run is None:
                return
            if run.items == 1:
                self.kept.append(run)
                return
            low, high = (share, high) if run.items == 0 else (low, share)

    def _has(self, items: int) -> bool:
        return any(items in run.trial.expected[name] for run in self.kept for name in self._lengths)

    def _is_past_limit(self, batch: Batch) -> bool:
        with ignoring(RunError, outcome="It is not known whether items are left out."):
            return self._counted(Trial(batch, self._reference.with_room(1).run(batch.arrays))).items > self._limit
        return False

    def _run(self, batch: Batch) -> _Run | None:
        jobs.report(f"Running the reference on {batch.label}")
        with ignoring(RunError, outcome=f"The reference fails on {batch.label}, so that is not used."):
            outputs = self._reference.run(batch.arrays)
            if all(np.isfinite(array).all() for array in outputs.values() if is_float(array)):
                return self._counted(Trial(batch, outputs))
        return None

    def _counted(self, trial: Trial) -> _Run:
        return _Run(trial, max(int(trial.expected[name].max(initial=0)) for name in self._lengths))


def _plainer(batch: Batch) -> Iterator[Batch]:
    yield _varied(batch, "blank inputs", lambda array: np.full(array.shape, array.mean()))
    yield _varied(batch, "inputs below the example's range", lambda array: array - 3 * np.ptp(array))
    yield _varied(batch, "inputs above the example's range", lambda array: array + 3 * np.ptp(array))


def _wilder(batch: Batch) -> Iterator[Batch]:
    yield _varied(batch, "the example with more contrast", lambda array: 4 * array - 3 * array.mean())
    yield _varied(batch, "inputs above the example's range", lambda array: array + 3 * np.ptp(array))
    yield _varied(batch, "inputs below the example's range", lambda array: array - 3 * np.ptp(array))


def _varied(batch: Batch, label: str, change: Callable[[Array], Array]) -> Batch:
    arrays = {
        name: _like(change(array.astype(np.float64)), array) if variations.holds_signal(name, array) else array
        for name, array in batch.arrays.items()
    }
    return Batch(label, arrays)


def _blend(first: Array, second: Array, share: float) -> Array:
    if not is_float(second) and second.dtype != np.uint8:
        return second
    return _like((1 - share) * first.astype(np.float64) + share * second.astype(np.float64), second)


def _like(values: Array, array: Array) -> Array:
    return np.asarray(values if is_float(array) else values.round().clip(0, 255)).astype(array.dtype)


def _shapes(batch: Batch) -> list[tuple[int, ...]]:
    return [array.shape for array in batch.arrays.values()]
