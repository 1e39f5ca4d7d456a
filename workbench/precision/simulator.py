"""Measuring the error of a graph in half precision, for any choice of nodes that stay in fp32."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from workbench import jobs
from workbench.comparison.metrics import masked, measure
from workbench.comparison.verdicts import Trial
from workbench.edits.precision.constants import Limits
from workbench.edits.precision.convert import ConvertPrecision, make_ready
from workbench.edits.precision.plan import HalfPlan
from workbench.errors import RunError
from workbench.graphs.dependence import random_outputs
from workbench.graphs.draft import Change, Draft
from workbench.graphs.dtypes import onnx_type, short_name
from workbench.graphs.graph import Graph, ir_of
from workbench.inputs.tensors import Array, Arrays
from workbench.logs import log_ignored
from workbench.runners.ort.simulated import Simulated
from workbench.runners.runner import UnsupportedError
from workbench.sampling.batches import inputs_for


class _MakeReady(Change):
    def _change(self, draft: Draft) -> None:
        make_ready(draft)


@dataclass(eq=False, repr=False)
class PrecisionSimulator:
    """Converts a graph, simulates it on the CPU and measures its error. The errors of each choice are cached.

    Attributes:
        source: The original graph.
        graph: The same graph prepared for the conversion, still in fp32.
        dtype: The name of the half-precision format.
        short: Its short name, such as ``fp16``.
        limits: The largest and smallest numbers that it holds.
        trials: The batches of inputs, each with the original's outputs.
        free: The nodes whose precision can be chosen, by name, in the graph's order.
        fixed: The names of the nodes that stay in fp32 in any case, each with the reason.
        random: The outputs that depend on random numbers.
    """

    source: Graph
    graph: Graph
    dtype: str
    short: str
    limits: Limits
    trials: Sequence[Trial]
    free: dict[str, ir.Node]
    fixed: dict[str, str]
    random: frozenset[str]
    _errors: dict[frozenset[str], list[float]] = field(default_factory=dict)  # by kept nodes, one for each trial

    @classmethod
    def prepare(cls, source: Graph, dtype: str, trials: Sequence[Trial]) -> PrecisionSimulator:
        """Prepare a graph for the conversion, and find the nodes whose precision can be chosen."""
        graph = source.apply(_MakeReady())
        half_type = onnx_type(dtype)
        plan = HalfPlan(ir_of(graph).model, half_type)
        return cls(
            source=source,
            graph=graph,
            dtype=dtype,
            short=short_name(half_type),
            limits=Limits.of(half_type),
            trials=trials,
            free={node.name or "": node for node in plan.slots},
            fixed={node.name or "": reason for node, reason in plan.fixed.items()},
            random=frozenset(random_outputs(ir_of(graph).model)),
        )

    @property
    def runs(self) -> int:
        """How many choices were tried."""
        return len(self._errors)

    def edit(self, kept: Iterable[str]) -> ConvertPrecision:
        """Return the edit that converts all nodes but ``kept``."""
        names = set(kept)
        return ConvertPrecision(self.dtype, keep=tuple(name for name in self.free if name in names))

    def error(self, kept: Iterable[str], trials: Iterable[Trial] | None = None) -> float:
        """Return the largest relative L2 error of any output, on some of the batches or on all."""
        key = frozenset(kept)
        if key not in self._errors:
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
            log_ignored("The converted graph fails to run, so this choice of nodes counts as infinitely wrong.")
            return math.inf
        return max((_error(array, actual.get(name)) for name, array in self.judged(trial).items()), default=0.0)

    def judged(self, trial: Trial) -> Arrays:
        """Return the original's outputs on a batch, without those that are random or that the batch ignores."""
        return {name: array for name, array in trial.expected.items() if name not in self.random | trial.batch.ignored}


def _error(expected: Array, actual: Array | None) -> float:
    """Return the relative L2 error. For integers and booleans, return the share of elements that differ."""
    figures = measure("", "", np.asarray(expected), actual, 0)
    if figures.relative_l2 is None:
        if figures.share_outside is not None:
            return figures.share_outside
        return 0.0 if figures.verdict == "match" else math.inf
    if figures.relative_l2 and actual is not None:
        is_mask = masked(expected)
        if is_mask.any() and not is_mask.all():  # the huge values of a mask would hide the error of the rest
            return max(figures.relative_l2, _error(expected[~is_mask], actual[~is_mask]))
    return figures.relative_l2
