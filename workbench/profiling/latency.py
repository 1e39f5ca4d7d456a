"""`latency`: how long one call of a model takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench import jobs
from workbench.display import card, text_table
from workbench.errors import InputError
from workbench.inputs.tensors import Arrays
from workbench.profiling.common import (
    Table,
    batch_to_time,
    check_count,
    check_real_speed,
    describe_inputs,
    explaining_missing_kernels,
    format_ms,
)
from workbench.runners.runner import Runner, aliases_between, timed_run
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, inputs_for


class Timing(NamedTuple):
    """One runner's milliseconds for a call, copies to and from the device included."""

    runner: str
    first_ms: float  # includes starting the runtime
    median_ms: float
    low_ms: float  # the 10th percentile
    high_ms: float  # the 90th


@dataclass(frozen=True, repr=False)
class Latency:
    """The ``timings`` of some runners, on the same ``inputs``."""

    timings: tuple[Timing, ...]
    inputs: str
    runs: int
    warmup: int

    def _table(self) -> Table:
        rows = []
        for timing in self.timings:
            spread = f"{format_ms(timing.low_ms)} to {format_ms(timing.high_ms)}"
            relative = f"{timing.median_ms / self.timings[0].median_ms:.2f}"
            rows.append((timing.runner, format_ms(timing.median_ms), spread, format_ms(timing.first_ms), relative))
        title = f"Latency on {self.inputs}: {self.runs} runs after {self.warmup} to warm up"
        return title, ("runner", "median ms", "10% to 90%", "first call", "relative"), rows

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        title, columns, rows = self._table()
        return card(title, (), columns, rows)


def latency(*subjects: Any, inputs: GivenInputs | None = None, runs: int = 20, warmup: int = 3) -> Latency:
    """Time models, graphs or runners one after another, on the same inputs. A graph runs with ONNX Runtime's optimizer.

    Args:
        *subjects: What to time.
        inputs: As for `compare`; the first batch is used.
        runs: How many calls to time.
        warmup: How many untimed calls to make after the first call.
    """
    check_count("runs", runs, 1)
    check_count("warmup", warmup, 0)
    if not subjects:
        raise InputError("latency needs a model, a graph or a runner.", code="missing-argument")
    runners = []
    for subject in subjects:
        runner = runner_for(subject, for_speed=True)
        check_real_speed(runner)
        runners.append(runner)
    first = runners[0]
    with explaining_missing_kernels(first):
        batch = batch_to_time(first, runners[-1], inputs)
    timings = []
    for runner in runners:
        arrays = inputs_for(runner, batch, aliases_between(runner, first))
        timings.append(_time(runner, arrays, runs, warmup))
    return Latency(tuple(timings), describe_inputs(batch, first), runs, warmup)


def _time(runner: Runner, inputs: Arrays, runs: int, warmup: int) -> Timing:
    calls = 1 + warmup + runs
    times = []
    with explaining_missing_kernels(runner), runner:
        for index in range(calls):
            jobs.report(f"Timing {runner.label}", index / calls)
            times.append(1000 * timed_run(runner, inputs))
    median, low, high = map(float, np.percentile(times[-runs:], (50, 10, 90)))
    return Timing(runner.label, times[0], median, low, high)
