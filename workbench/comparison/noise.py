"""Measuring how far rounding alone moves a model's outputs, by running it several times with nudged operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench import jobs
from workbench.comparison.items.rows import in_line
from workbench.comparison.tensor_results import OutputComparison
from workbench.errors import RunError
from workbench.graphs.processing.steps import Table
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.logs import ignoring
from workbench.number_formats import FP32
from workbench.runners.runner import Runner

MARGIN = 16  # an error of up to this many times the noise may be rounding
HALF_MARGIN = 2  # half precision has no such room: 16 times its noise is a tenth of a value
_NUDGE = 2  # in steps of the number format; several times what rounding really does
_RUNS = 4
_HOPELESS = 1000  # more runs can't explain an error of this many times the noise so far


@dataclass(frozen=True)
class Noise:
    """How far nudged runs moved one output.

    Attributes:
        spread: For each element, the largest difference between the runs. For other types than floats, 1 or 0.
        breaks: Whether the runs differ in the output's shape, or in which elements are finite.
    """

    spread: Array
    breaks: bool = False

    def explains(self, result: OutputComparison) -> bool:
        """Return whether a mismatch is no larger than what the model's own rounding can cause."""
        if self.breaks:
            return True
        if result.candidate is None or result.candidate.shape != self.spread.shape or result.share_outside is None:
            return False
        if result.max_error is None or result.mean_error is None:  # integers
            return result.share_outside <= MARGIN * float(self.spread.mean())
        return bool(result.max_error <= MARGIN * self.spread.max() and result.mean_error <= MARGIN * self.spread.mean())


class NoiseProbe:
    """Runs a model with nudged operands when asked, and remembers the outcome.

    Args:
        nudged: Makes the runner, for a relative size of the nudges.
        names: What to call outputs that the runner has another name for.
        feed: Turns a batch into the runner's inputs.
        tables: The outputs that list items. Rows that only change places are no noise.
    """

    def __init__(
        self,
        nudged: Callable[[float], Runner],
        names: Mapping[str, str] | None = None,
        feed: Callable[[Batch], Arrays] = lambda batch: batch.arrays,
        tables: Sequence[Table] = (),
    ) -> None:
        self._tables = tables
        self._nudged = nudged
        self._names = names or {}
        self._feed = feed
        self._known: dict[tuple[Batch, float], tuple[int, dict[str, Noise]]] = {}  # with the number of runs

    def noise_of(self, batch: Batch, epsilon: float, result: OutputComparison) -> Noise | None:
        """Measure the noise of an output that mismatches on a batch. None if the nudged model doesn't run."""
        runs, noises = self._known.get((batch, epsilon), (0, {}))
        if runs < _RUNS and not _is_hopeless(result, noises):
            jobs.report("Measuring how much rounding moves this model")
            runs, noises = self._known[batch, epsilon] = self._measure(batch, epsilon, result)
        return noises.get(result.name)

    def _measure(self, batch: Batch, epsilon: float, result: OutputComparison) -> tuple[int, dict[str, Noise]]:
        outcome = "The model doesn't run with nudged operands, so it gets no allowance for rounding."
        with ignoring(RunError, outcome=outcome), self._nudged(_NUDGE * epsilon) as runner:
            inputs = self._feed(batch)
            first = self._renamed(runner.run(inputs))
            noises: dict[str, Noise] = {}
            for runs in range(2, _RUNS + 1):
                one, other = in_line(self._tables, first, self._renamed(runner.run(inputs)), FP32.tolerance)
                noises = noises or {name: Noise(np.zeros(array.shape, np.float32)) for name, array in one.items()}
                noises = {name: _widened(noise, one[name], other.get(name)) for name, noise in noises.items()}
                if runs == _RUNS or _is_hopeless(result, noises):
                    return runs, noises
        return _RUNS, {}

    def _renamed(self, outputs: Arrays) -> Arrays:
        return {self._names.get(name, name): array for name, array in outputs.items()}


def _widened(noise: Noise, first: Array, other: Array | None) -> Noise:
    if other is None or other.shape != first.shape:
        return Noise(noise.spread, breaks=True)
    if not is_float(first):
        return Noise(np.maximum(noise.spread, first != other), noise.breaks)
    with np.errstate(all="ignore"):
        difference = np.abs(first.astype(np.float64) - other.astype(np.float64)).astype(np.float32)
    breaks = noise.breaks or bool((np.isfinite(first) != np.isfinite(other)).any())
    return Noise(np.maximum(noise.spread, np.where(np.isfinite(difference), difference, 0)), breaks)


def _is_hopeless(result: OutputComparison, noises: Mapping[str, Noise]) -> bool:
    noise = noises.get(result.name)
    if noise is None or noise.breaks or result.verdict == "match" or result.max_error is None:
        return False
    return bool(0 < _HOPELESS * noise.spread.max(initial=0) < result.max_error)
