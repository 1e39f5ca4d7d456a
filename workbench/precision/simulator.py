"""Measuring the error of a graph in half precision, for any choice of nodes that stay in fp32."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from workbench import jobs
from workbench.comparison.accuracy.goal import FAILED, Figures, Goal
from workbench.comparison.verdicts import Trial
from workbench.edits.builder.node_builder import replace_node
from workbench.edits.precision.constants import Limits
from workbench.edits.precision.convert import ConvertPrecision, make_ready
from workbench.edits.precision.plan import HalfPlan
from workbench.errors import RunError
from workbench.graphs.dependence import data_values, random_outputs
from workbench.graphs.draft import Change, Draft
from workbench.graphs.formats.dtypes import onnx_type, short_name
from workbench.graphs.formats.quantization import quantized_formats
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.processing.steps import Table
from workbench.inputs.tensors import Arrays
from workbench.logs import log_ignored
from workbench.runners.ort.simulated import Simulated
from workbench.runners.runner import UnsupportedError, tables_of
from workbench.runners.selection import runner_for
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
        goal: The accuracy that was asked for.
        tables: The outputs that list items.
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
    goal: Goal
    tables: Sequence[Table]
    _errors: dict[frozenset[str], list[Figures]] = field(default_factory=dict)  # by kept nodes, one for each trial

    @classmethod
    def prepare(cls, source: Graph, dtype: str, trials: Sequence[Trial], goal: Goal) -> PrecisionSimulator:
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
            goal=goal,
            tables=tables_of(runner_for(source)),
        )

    @property
    def runs(self) -> int:
        """How many choices were tried."""
        return len(self._errors)

    def edit(self, kept: Iterable[str]) -> ConvertPrecision:
        """Return the edit that converts all nodes but ``kept``."""
        names = set(kept)
        return ConvertPrecision(self.dtype, keep=tuple(name for name in self.free if name in names))

    def figures(self, kept: Iterable[str], trials: Iterable[Trial] | None = None) -> list[Figures]:
        """Measure some of the batches, or all."""
        key = frozenset(kept)
        if key not in self._errors:
            with Simulated(without_rounding(self.graph.apply(self.edit(key)))) as runner:
                self._errors[key] = [self._figures_of(trial, runner) for trial in self.trials]
        return [self._errors[key][self.trials.index(trial)] for trial in trials or self.trials]

    def error(self, kept: Iterable[str], trials: Iterable[Trial] | None = None) -> float:
        """Return what the goal bounds: the largest relative L2 error of any output, or the drop of a metric."""
        return self.goal.loss(self.figures(kept, trials))

    def _figures_of(self, trial: Trial, runner: Simulated) -> Figures:
        jobs.stop_if_cancelled()
        try:
            actual = runner.run(inputs_for(runner, trial.batch, {}))
        except UnsupportedError:
            raise
        except RunError:  # a rounded value made a size or an index that doesn't fit
            log_ignored("The converted graph fails to run, so this choice of nodes counts as infinitely wrong.")
            return FAILED
        return self.goal.figures(trial.batch, trial.expected, actual, self.tables, self.random | trial.batch.ignored)

    def judged(self, trial: Trial) -> Arrays:
        """Return the original's outputs on a batch, without those that are random or that the batch ignores."""
        return {name: array for name, array in trial.expected.items() if name not in self.random | trial.batch.ignored}


def without_rounding(graph: Graph) -> Graph:
    """Return a quantized graph with activations that stay floats, and any other as it is.

    The least change before a QuantizeLinear rounds some values the other way. That is no further loss, and would hide
    what half precision really costs.
    """
    return graph.apply(_WithoutRounding()) if ir_of(graph).lookup(quantized_formats) else graph


class _WithoutRounding(Change):
    def _change(self, draft: Draft) -> None:
        data = data_values(draft.model)
        for node in list(draft.model.graph):
            first = node.inputs[0].producer() if node.op_type == "DequantizeLinear" and node.inputs[0] else None
            if first and first.op_type == "QuantizeLinear" and (source := first.inputs[0]) and source in data:
                replace_node(draft, node, [source])
