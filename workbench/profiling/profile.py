"""`profile`: how long each node of a graph takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.display import card, format_ms, text_table
from workbench.engines.layers import FusedLayer, layer_table, ms_by_node
from workbench.engines.worker.protocol import TimingPlan
from workbench.errors import InputError
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.outlining.flops import flops_at
from workbench.graphs.provenance import module_of
from workbench.profiling.common import Table, batch_to_time, check_count, check_real_speed, describe_inputs
from workbench.profiling.ort_profiler import node_times, tensor_shapes
from workbench.runners.ort.onnx_runtime import OnnxRuntime, execution_of
from workbench.runners.runner import Runner, facts_of, times_of
from workbench.runners.selection import runner_for
from workbench.runners.tensorrt import TensorRT, usual_inputs
from workbench.sampling.batches import GivenInputs


class NodeTime(NamedTuple):
    """A node's mean milliseconds in a run."""

    node: str
    op_type: str
    module: str | None
    ms: float


@dataclass(frozen=True, repr=False)
class Profile:
    """The time of a graph's ``nodes`` in one ``runner``, the slowest first.

    An engine's ``layers`` are timed instead, and each node gets an equal share of its layer's time.
    """

    nodes: tuple[NodeTime, ...]
    runner: str
    inputs: str
    layers: tuple[FusedLayer, ...] = field(default=(), kw_only=True)

    def by_module(self, depth: int | None = None) -> dict[str, float]:
        """Sum the milliseconds by module, the slowest first. ``depth=1`` adds ``layer1.0.conv1`` to ``layer1``."""
        if depth is not None:
            check_count("depth", depth, 1)
        sums: dict[str, float] = {}
        for item in self.nodes:
            module = _module_label(item.module, depth)
            sums[module] = sums.get(module, 0) + item.ms
        return dict(sorted(sums.items(), key=lambda entry: -entry[1]))

    def _table(self) -> Table:
        total = sum(item.ms for item in self.nodes)
        title = f"{format_ms(total)} ms in {self.runner}, on {self.inputs}"
        if self.layers:
            return title, *layer_table(self.layers)
        if any(item.module for item in self.nodes):
            heading = "module"
            times = self.by_module()
        else:
            heading = "node"
            times = {f"{item.node} ({item.op_type})": item.ms for item in self.nodes}
        rows = [(name, format_ms(ms), f"{ms / (total or 1):.1%}") for name, ms in times.items()]
        return title, (heading, "ms", "share"), rows

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        title, columns, rows = self._table()
        return card(title, (), columns, rows)


def profile(graph: Any, *, inputs: GivenInputs | None = None, runs: int = 5) -> Profile:
    """Time each node with ONNX Runtime's profiler. Its optimizer is off, so that each node keeps its module.

    Args:
        graph: A graph, its path, or a `runners.OnnxRuntime`. For an engine, or a kit's result, its layers are timed.
        inputs: As for `compare`; the first batch is used.
        runs: How many runs to average over, after one to warm up.
    """
    check_count("runs", runs, 1)
    runner = runner_for(graph)
    if isinstance(runner, TensorRT) or facts_of(runner).recorded_times:
        return _layer_profile(runner, inputs, runs)
    if not isinstance(runner, OnnxRuntime):
        raise InputError(
            "profile takes an ONNX graph, such as wb.export(model), or an engine.", code="wrong-argument-type"
        )
    check_real_speed(runner)
    batch = batch_to_time(runner, runner, inputs)
    execution = execution_of(runner)
    nodes = ir_of(execution.graph).nodes
    rows = []
    for (name, op_type), microseconds in node_times(execution, batch.arrays, runs).most_common():
        module = module_of(nodes[name]) if name in nodes else None
        rows.append(NodeTime(name, op_type, module, microseconds / 1000 / runs))
    return Profile(tuple(rows), runner.label, describe_inputs(batch, runner))


def _layer_profile(runner: Runner, inputs: GivenInputs | None, runs: int) -> Profile:
    if inputs is None and isinstance(runner, TensorRT):
        inputs = usual_inputs(runner)
    batch = batch_to_time(runner, runner, inputs)
    with runner:
        layers = times_of(runner, batch.arrays, TimingPlan(runs, 1, by_layer=True), tf32=True).layers
    rows = [NodeTime(node, "", None, ms) for node, ms in ms_by_node(layers).most_common()]
    return Profile(tuple(rows), runner.label, describe_inputs(batch, runner), layers=layers)


def measured_flops(graph: Graph) -> tuple[dict[str, int | None], str]:
    """Return each product's FLOPs at the sizes that it has in a real run, and the inputs of that run in words."""
    runner = runner_for(graph)
    assert isinstance(runner, OnnxRuntime)
    batch = batch_to_time(runner, runner, None)
    shapes = tensor_shapes(execution_of(runner), batch.arrays)
    return flops_at(ir_of(graph).model, lambda value: shapes.get(value.name or "")), describe_inputs(batch, runner)


def _module_label(module: str | None, depth: int | None) -> str:
    if module is None:
        return "(unknown)"
    return ".".join(module.split(".")[:depth]) or "(the model)"
