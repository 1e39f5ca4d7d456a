"""One graph and its inputs, on which any choice of fp32 nodes can be tried."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from workbench import jobs
from workbench.comparison.metrics import masked, measure
from workbench.comparison.verdicts import Trial
from workbench.edits.precision.constants import Limits
from workbench.edits.precision.convert import ConvertPrecision, make_ready
from workbench.edits.precision.plan import HalfPlan
from workbench.errors import RunError
from workbench.graphs.draft import Change, Draft
from workbench.graphs.dtypes import onnx_type, short_name
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.randomness import random_outputs
from workbench.inputs.tensors import Array, Arrays
from workbench.runners.ort.simulated import Simulated
from workbench.runners.runner import UnsupportedError
from workbench.sampling.batches import inputs_for

Kept = frozenset[str]


class _MakeReady(Change):
    def _change(self, draft: Draft) -> None:
        make_ready(draft)


class PrecisionSimulator:
    """Converts, simulates and measures. No choice runs twice.

    Attributes:
        graph: The graph as the conversion sees it, still in fp32.
        free: The nodes that may go either way, in order.
        fixed: Those that stay in fp32 in any case, with the reason.
    """

    def __init__(self, graph: Graph, dtype: str, trials: Sequence[Trial]) -> None:
        self.source, self.graph, self.dtype, self.trials = graph, graph.apply(_MakeReady()), dtype, trials
        kind = onnx_type(dtype)
        self.short, self.limits = short_name(kind), Limits.of(kind)
        plan = HalfPlan(ir_of(self.graph).model, kind)
        self.free = {node.name or "": node for node in plan.slots}
        self.fixed = {node.name or "": reason for node, reason in plan.fixed.items()}
        self.random = random_outputs(ir_of(self.graph).model)
        self._errors: dict[Kept, list[float]] = {}

    @property
    def runs(self) -> int:
        """How many choices were tried."""
        return len(self._errors)

    def edit(self, kept: Iterable[str]) -> ConvertPrecision:
        """Give the edit that makes a choice."""
        names = set(kept)
        return ConvertPrecision(self.dtype, keep=tuple(name for name in self.free if name in names))

    def error(self, kept: Iterable[str], trials: Iterable[Trial] | None = None) -> float:
        """Give the largest relative L2 error of any output, on some of the batches or on all."""
        if (key := frozenset(kept)) not in self._errors:
            with Simulated(self.graph.apply(self.edit(key))) as runner:
                self._errors[key] = [self._error_on(trial, runner) for trial in self.trials]
        return max(self._errors[key][self.trials.index(trial)] for trial in trials or self.trials)

    def _error_on(self, trial: Trial, runner: Simulated) -> float:
        jobs.stop_if_cancelled()
        try:
            actual = runner.run(inputs_for(runner, trial.batch, {}))
        except UnsupportedError:
            raise
        except RunError:  # a rounded value made a size or an index that doesn't fit
            return math.inf
        return max((_error(array, actual.get(name)) for name, array in self.judged(trial).items()), default=0.0)

    def judged(self, trial: Trial) -> Arrays:
        """Give the reference's outputs that mean something."""
        return {name: array for name, array in trial.expected.items() if name not in self.random | trial.batch.ignored}


def _error(expected: Array, actual: Array | None) -> float:
    """Integers and booleans have no distance, so their error is the share that differs."""
    figures = measure("", "", np.asarray(expected), actual, 0)
    error = figures.share_outside if figures.relative_l2 is None else figures.relative_l2
    if figures.relative_l2 and actual is not None and (hidden := masked(expected)).any() and not hidden.all():
        error = max(figures.relative_l2, _error(expected[~hidden], actual[~hidden]))  # a mask would drown all else
    return error if error is not None else 0.0 if figures.verdict == "match" else math.inf
