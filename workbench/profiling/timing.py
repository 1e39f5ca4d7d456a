"""How long a run takes, and where the time goes."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench import jobs
from workbench.comparison.compare import baseline_for
from workbench.display import card, text_table
from workbench.errors import InputError, RunError
from workbench.findings import mention
from workbench.graphs.graph import ir_of
from workbench.graphs.provenance import module_of
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import format_shape
from workbench.runners.runner import Runner, aliases
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, inputs_for


class Timing(NamedTuple):
    """One runner's milliseconds for a call, copies to and from the device included."""

    runner: str
    first_ms: float  # with the runtime's start
    median_ms: float
    low_ms: float  # the 10th percentile
    high_ms: float  # the 90th


class NodeTime(NamedTuple):
    """A node's mean milliseconds in a run."""

    node: str
    op_type: str
    module: str | None
    ms: float


@dataclass(frozen=True, repr=False)
class Latency:
    """The ``timings`` of some runners, on the same ``inputs``."""

    timings: tuple[Timing, ...]
    inputs: str
    runs: int
    warmup: int

    def _table(self) -> tuple[str, Sequence[str], list[Sequence[object]]]:
        base = self.timings[0].median_ms
        rows: list[Sequence[object]] = [
            (
                t.runner,
                _ms(t.median_ms),
                f"{_ms(t.low_ms)} to {_ms(t.high_ms)}",
                _ms(t.first_ms),
                f"{t.median_ms / base:.2f}",
            )
            for t in self.timings
        ]
        title = f"Latency on {self.inputs}: {self.runs} runs after {self.warmup} to warm up"
        return title, ("runner", "median ms", "10% to 90%", "first call", "relative"), rows

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        title, columns, rows = self._table()
        return card(title, (), columns, rows)


@dataclass(frozen=True, repr=False)
class Profile:
    """The time of a graph's ``nodes`` in one ``runner``, the slowest first."""

    nodes: tuple[NodeTime, ...]
    runner: str
    inputs: str

    def by_module(self, depth: int | None = None) -> dict[str, float]:
        """Sum the milliseconds by module, the slowest first. ``depth=1`` counts ``layer1.0.conv1`` to ``layer1``."""
        if depth is not None:
            _check_count("depth", depth, 1)
        sums: dict[str, float] = {}
        for item in self.nodes:
            module = "(unknown)" if item.module is None else ".".join(item.module.split(".")[:depth]) or "(the model)"
            sums[module] = sums.get(module, 0) + item.ms
        return dict(sorted(sums.items(), key=lambda entry: -entry[1]))

    def _table(self) -> tuple[str, Sequence[str], list[Sequence[object]]]:
        total = sum(item.ms for item in self.nodes)
        has_modules = any(item.module for item in self.nodes)
        times = self.by_module() if has_modules else {f"{item.node} ({item.op_type})": item.ms for item in self.nodes}
        rows: list[Sequence[object]] = [(name, _ms(ms), f"{ms / (total or 1):.1%}") for name, ms in times.items()]
        return (
            f"{_ms(total)} ms in {self.runner}, on {self.inputs}",
            ("module" if has_modules else "node", "ms", "share"),
            rows,
        )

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
        warmup: How many to make between the first call and those.
    """
    _check_count("runs", runs, 1)
    _check_count("warmup", warmup, 0)
    if not (runners := [_timeable(runner_for(subject, for_speed=True)) for subject in subjects]):
        raise InputError("latency needs a model, a graph or a runner.", code="missing-argument")
    batch, timings = _first_batch(runners[0], runners[-1], inputs), []
    for runner in runners:
        arrays, times = inputs_for(runner, batch, aliases(runner._former_names(), runners[0]._former_names())), []
        with runner:
            for index in range(calls := 1 + warmup + runs):
                jobs.report(f"Timing {runner.label}", index / calls)
                times.append(1000 * runner._timed_run(arrays))
        timings.append(Timing(runner.label, times[0], *map(float, np.percentile(times[-runs:], (50, 10, 90)))))
    return Latency(tuple(timings), _described(batch, runners[0]), runs, warmup)


def profile(graph: Any, *, inputs: GivenInputs | None = None, runs: int = 5) -> Profile:
    """Time each node with ONNX Runtime's profiler. Its optimizer is off, so that each node leads to a module.

    Args:
        graph: A graph, its path, or a `runners.OnnxRuntime`.
        inputs: As for `compare`; the first batch is used.
        runs: How many runs to average over, after one to warm up.
    """
    _check_count("runs", runs, 1)
    runner = runner_for(graph)
    if not hasattr(runner, "_node_times"):
        raise InputError("profile takes an ONNX graph, such as wb.export(model).", code="wrong-argument-type")
    batch, nodes = _first_batch(_timeable(runner), runner, inputs), ir_of(runner._graph).nodes  # type: ignore[attr-defined]
    times: Counter[tuple[str, str]] = runner._node_times(batch.arrays, runs)
    rows = [
        NodeTime(name, op_type, module_of(nodes[name]) if name in nodes else None, microseconds / 1000 / runs)
        for (name, op_type), microseconds in times.most_common()
    ]
    return Profile(tuple(rows), runner.label, _described(batch, runner))


def _timeable(runner: Runner) -> Runner:
    if not runner._has_real_speed:
        raise InputError(
            f"The time that {runner.label} takes here says nothing about the model.", code="unsupported-by-runner"
        )
    return runner


def _first_batch(first: Runner, second: Runner, inputs: GivenInputs | None) -> Batch:
    if not (baseline := baseline_for(first, second, inputs)).trials:
        raise RunError(
            *baseline.findings or [f"There are no inputs to run on; pass {mention('inputs')}."], code="no-inputs"
        )
    return baseline.trials[0].batch


def _described(batch: Batch, runner: Runner) -> str:
    return (
        ", ".join(f"{item.name} {format_shape(batch.arrays[item.name].shape)}" for item in runner.inputs) or "no inputs"
    )


def _check_count(name: str, number: object, least: int) -> None:
    if not isinstance(number, numbers.Integral) or int(number) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {number!r}.", code="bad-option")


def _ms(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
