"""`latency`: how long one call of a model takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench import jobs
from workbench.display import card, format_ms, text_table
from workbench.engines.worker.protocol import TimingPlan
from workbench.errors import InputError
from workbench.profiling.common import (
    Table,
    batch_to_time,
    check_count,
    check_real_speed,
    describe_inputs,
    explaining_missing_kernels,
)
from workbench.runners.runner import CUDA_EVENTS, Runner, aliases_between, facts_of, times_of
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, inputs_for


class Timing(NamedTuple):
    """One runner's milliseconds for a call. The inputs are on its device already, and the outputs stay there."""

    runner: str
    first_ms: float  # includes starting the runtime, except for an engine
    median_ms: float
    low_ms: float  # the 10th percentile
    high_ms: float  # the 90th


@dataclass(frozen=True, repr=False)
class Latency:
    """The ``timings`` of some runners, on the same ``inputs``. ``method`` says how they were taken."""

    timings: tuple[Timing, ...]
    inputs: str
    runs: int
    warmup: int
    method: str = field(default="", kw_only=True)

    def _table(self) -> Table:
        rows = []
        for timing in self.timings:
            spread = f"{format_ms(timing.low_ms)} to {format_ms(timing.high_ms)}"
            base = self.timings[0].median_ms
            relative = f"{timing.median_ms / base:.2f}" if base else ""
            rows.append((timing.runner, format_ms(timing.median_ms), spread, format_ms(timing.first_ms), relative))
        title = f"Latency on {self.inputs}: {self.method}"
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
        warmup: The least number of untimed calls before those. Unless it is 0, they go on for 0.2 seconds.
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
        batch = batch_to_time(first, next(filter(_replays, runners), runners[-1]), inputs)
    plan, settled = TimingPlan(runs, warmup), {facts_of(runner).fixed_tf32 for runner in runners} - {None}
    tf32 = False not in settled  # what can't be changed any more decides for the others
    timings, clocks = [], []
    for index, runner in enumerate(runners):
        jobs.report(f"Timing {runner.label}", index / len(runners))
        arrays = inputs_for(runner, batch, aliases_between(runner, first))
        with explaining_missing_kernels(runner), runner:
            times = times_of(runner, arrays, plan, tf32=tf32)
        median, low, high = map(float, np.percentile(times.calls, (50, 10, 90)))
        timings.append(Timing(runner.label, times.first, median, low, high))
        clocks.append(times.clock)
    method = f"{runs} runs {'after a' if warmup else 'with no'} warm-up, by {' and '.join(dict.fromkeys(clocks))}"
    if any(map(_replays, runners)):
        method += "; saved times are as they were taken"
    if len(settled) > 1:
        method += "; only some of these use TF32"
    elif settled or CUDA_EVENTS in clocks:
        method += f"; TF32 is {'on' if tf32 else 'off'} for each GPU"
    return Latency(tuple(timings), describe_inputs(batch, first), runs, warmup, method=method)


def _replays(runner: Runner) -> bool:
    return bool(facts_of(runner).recorded_batches)
