"""The runner for ONNX Runtime."""

from __future__ import annotations

import contextlib
from typing import Any

import onnxruntime as ort

from workbench.files import StrPath
from workbench.graphs.dependence import random_outputs
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.loading.graph_files import as_graph
from workbench.number_formats import BF16, FP16, precision_label
from workbench.runners.layers import Layers
from workbench.runners.ort import sessions
from workbench.runners.ort.execution import Execution
from workbench.runners.ort.graph_layers import GraphLayers
from workbench.runners.runner import Runner, RunnerFacts, UnsupportedError


class OnnxRuntime(Runner):
    """Runs a graph or an ONNX file in ONNX Runtime.

    Args:
        provider: Such as ``"CUDA"`` or ``"MIGraphX"``. One that is missing, or takes none of the nodes, is a RunError.
        optimize: Let ONNX Runtime rewrite the graph, as it does by default elsewhere.
    """

    def __init__(self, graph: Graph | StrPath, *, provider: str = "CPU", optimize: bool = False) -> None:
        graph = as_graph(graph, type(self).__name__)
        self._execution = Execution(graph, graph, sessions.installed_provider(provider), optimize)
        self._session: Any = None
        self._nodes_on_cpu = 0
        self._cleanup = contextlib.ExitStack()

    @property
    def label(self) -> str:
        execution = self._execution
        device = sessions.short_name(execution.provider)
        if self._nodes_on_cpu:
            device += f" ({self._nodes_on_cpu} nodes on the CPU)"
        dtypes = ir_of(execution.graph).float_types
        precision = precision_label(dtypes)
        if FP16.name in dtypes and execution.provider == sessions.CPU:
            precision += " graph (the CPU may compute it in fp32)"
        label = f"ONNX Runtime {ort.__version__}, {device}, {precision}"
        return f"{label}, optimized" if execution.optimize else label

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._execution.graph.inputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        executed = self._execution.executed
        if any(tensor.dtype == BF16.name for tensor in (*executed.inputs, *executed.outputs)):
            raise UnsupportedError(
                "ONNX Runtime can't exchange bfloat16 arrays with NumPy.", code="unsupported-by-runner"
            )
        if self._session is None:
            session = self._execution.start_session(self._cleanup)
            self._nodes_on_cpu = sessions.nodes_left_to_cpu(session, self._execution.provider)
            self._session = session
        return self._execution.run(self._session, inputs)

    def __exit__(self, *_: object) -> None:
        self._session = None  # first, because it maps the weights file
        self._cleanup.close()

    def _facts(self) -> RunnerFacts:
        graph = self._execution.graph
        return RunnerFacts(
            input_names=self._execution.input_names,
            dtypes=lambda: ir_of(graph).float_types,
            random_outputs=lambda: random_outputs(ir_of(graph).model),
            former_names=metadata_of(graph).former_names,
            graph=graph,
        )

    def _layers(self, inputs: Arrays) -> Layers:
        return GraphLayers(self._execution, inputs)


def execution_of(runner: OnnxRuntime) -> Execution:
    """Return the graph and the settings that a runner runs with."""
    return runner._execution
