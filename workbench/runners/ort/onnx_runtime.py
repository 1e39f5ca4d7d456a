"""The runner for ONNX Runtime."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Self

import onnxruntime as ort

from workbench.engines.worker.infer import wall_ms
from workbench.engines.worker.protocol import TimingPlan
from workbench.files import StrPath
from workbench.graphs.dependence import float_types_behind, random_outputs
from workbench.graphs.formats.quantization import allowed_error
from workbench.graphs.graph import Graph, ir_of, metadata_of, precision_of, processing_of
from workbench.graphs.processing.open_lengths import open_tables
from workbench.inputs.processor import Processor
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.loading.graph_files import as_graph
from workbench.number_formats import BF16, FP16, FP32
from workbench.runners.layers import Layers
from workbench.runners.ort import providers, sessions
from workbench.runners.ort.execution import Execution
from workbench.runners.ort.graph_layers import GraphLayers
from workbench.runners.ort.nudging import nudged_graph
from workbench.runners.runner import Runner, RunnerFacts, Times, UnsupportedError, repeated


class OnnxRuntime(Runner):
    """Runs a graph or an ONNX file in ONNX Runtime.

    Args:
        provider: Such as ``"CUDA"`` or ``"MIGraphX"``. One that is missing, or takes none of the nodes, is a RunError.
        optimize: Let ONNX Runtime rewrite the graph, as it does by default elsewhere.
    """

    def __init__(self, graph: Graph | StrPath, *, provider: str = "CPU", optimize: bool = False) -> None:
        graph = as_graph(graph, type(self).__name__)
        self._execution = Execution(graph, graph, providers.installed_provider(provider), optimize, tf32=optimize)
        self._session: Any = None
        self._copy: Path | None = None
        self._open_blocks = 0
        self._nodes_on_cpu = 0
        self._cleanup = contextlib.ExitStack()

    @property
    def label(self) -> str:
        execution = self._execution
        device = providers.short_name(execution.provider)
        if self._nodes_on_cpu:
            device += f" ({self._nodes_on_cpu} nodes on the CPU)"
        dtypes = ir_of(execution.graph).float_types
        precision = precision_of(execution.graph)
        if FP16.name in dtypes and execution.provider == providers.CPU:
            precision += " graph (the CPU may compute it in fp32)"
        if self._has_tf32:
            precision += " with TF32"
        label = f"ONNX Runtime {ort.__version__}, {device}, {precision}"
        return f"{label}, optimized" if execution.optimize else label

    @property
    def _has_tf32(self) -> bool:
        execution = self._execution
        has_fp32 = FP32.name in ir_of(execution.graph).float_types
        return has_fp32 and providers.uses_tf32(execution.provider, execution.tf32)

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
            self._copy = self._copy or self._execution.save_copy(self._cleanup)
            session = self._execution.open_session(self._copy)
            self._nodes_on_cpu = sessions.nodes_left_to_cpu(session, self._execution.provider)
            self._session = session
        return self._execution.run(self._session, inputs)

    def __enter__(self) -> Self:
        self._open_blocks += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._session = None  # first, because it maps the weights file
        self._open_blocks = max(self._open_blocks - 1, 0)
        if not self._open_blocks:  # an outer block keeps the file for further sessions
            self._copy = None
            self._cleanup.close()

    def _facts(self) -> RunnerFacts:
        graph = self._execution.graph
        rounding = {FP16.name} if self._has_tf32 else set()  # TF32 rounds as fp16 does
        has_mixed_types = not rounding and len(ir_of(graph).float_types) > 1
        return RunnerFacts(
            input_names=self._execution.input_names,
            dtypes=lambda: ir_of(graph).float_types | rounding,
            random_outputs=lambda: random_outputs(ir_of(graph).model),
            former_names=metadata_of(graph).former_names,
            processing=processing_of(graph),
            parts=metadata_of(graph).parts,
            open_tables=lambda: ir_of(graph).lookup(open_tables),
            processor=metadata_of(graph).processor or Processor.from_metadata(ir_of(graph).model.metadata_props),
            allowed_error=ir_of(graph).lookup(allowed_error),
            graph=graph,
            output_dtypes=lambda: float_types_behind(ir_of(graph).model) if has_mixed_types else {},
            fixed_tf32=True if providers.uses_tf32(self._execution.provider, wanted=False) else None,
            nudged=self._nudged,
            with_defaults=self._with_defaults if self._execution.differs_from_defaults else None,
        )

    def _times(self, inputs: Arrays, plan: TimingPlan, *, tf32: bool) -> Times:
        with self._with(tf32=tf32) as runner:
            first = wall_ms(lambda: runner.run(inputs))  # it starts the session, and explains any failure
            times = runner._bare_times(inputs, plan)
            self._nodes_on_cpu = runner._nodes_on_cpu
        return dataclasses.replace(times, first=first)

    def _bare_times(self, inputs: Arrays, plan: TimingPlan) -> Times:
        call = sessions.bare_call(self._session, self._execution.to_feed(inputs), self._execution.provider)
        return repeated(lambda: wall_ms(call), plan)

    def _nudged(self, amount: float) -> Runner:
        return self._with(executed=nudged_graph(self._execution.executed, amount), optimize=False)

    def _with_defaults(self) -> Runner:
        runner = self._with(optimize=True)
        if self._open_blocks and self._execution.exact is self._execution.safe:
            runner._copy = self._copy
        return runner

    def _with(self, **changes: Any) -> OnnxRuntime:
        runner = OnnxRuntime(self._execution.graph)
        runner._execution = dataclasses.replace(self._execution, **changes)
        return runner

    def _layers(self, inputs: Arrays) -> Layers:
        return GraphLayers(self._execution, inputs)


def execution_of(runner: OnnxRuntime) -> Execution:
    """Return the graph and the settings that a runner runs with."""
    return runner._execution
