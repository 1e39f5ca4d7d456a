"""ONNX Runtime."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnxruntime as ort

from workbench import jobs
from workbench.files import StrPath
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.graphs.randomness import random_outputs
from workbench.graphs.traversal import nodes_in
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.loading.graph_files import as_graph
from workbench.number_formats import precision_label
from workbench.runners.layers import Layers
from workbench.runners.ort import sessions
from workbench.runners.ort.graph_layers import GraphLayers
from workbench.runners.ort.sessions import CPU, short_name
from workbench.runners.runner import ProviderError, Runner, UnsupportedError
from workbench.sampling import random_inputs


class OnnxRuntime(Runner):
    """Runs a graph or an ONNX file in ONNX Runtime.

    Args:
        provider: Such as ``"CUDA"`` or ``"MIGraphX"``. One that is missing, or takes none of the nodes, is a RunError.
        optimize: Let ONNX Runtime rewrite the graph, as it does by default elsewhere.
    """

    def __init__(self, graph: Graph | StrPath, *, provider: str = "CPU", optimize: bool = False) -> None:
        self._graph = self._executed = as_graph(graph, type(self).__name__)
        self._provider, self._optimize = sessions.installed_provider(provider), optimize
        self._session: Any = None
        self._left_to_cpu = 0
        self._cleanup = contextlib.ExitStack()

    @property
    def label(self) -> str:
        dtypes, device = self._dtypes(), short_name(self._provider)
        precision = precision_label(dtypes)
        if "float16" in dtypes and self._provider == CPU:
            precision += " graph (the CPU may compute it in fp32)"
        device += f" ({self._left_to_cpu} nodes on the CPU)" * bool(self._left_to_cpu)
        return f"ONNX Runtime {ort.__version__}, {device}, {precision}{', optimized' * self._optimize}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._graph.inputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        if any(tensor.dtype == "bfloat16" for tensor in (*self._executed.inputs, *self._executed.outputs)):
            raise UnsupportedError(
                "ONNX Runtime can't exchange bfloat16 arrays with NumPy.", code="unsupported-by-runner"
            )
        self._session = self._session or self._open()
        return self._as_outputs(sessions.run(self._session, self._as_feed(inputs), self._graph))

    def __exit__(self, *_: object) -> None:
        self._session = None  # it maps the weights file
        self._cleanup.close()

    def _as_feed(self, tensors: Arrays) -> dict[str, Array]:
        accepted = self._accepted_names()
        return {name: self._as_fed(name, array) for name, array in tensors.items() if name in accepted}

    def _as_fed(self, name: str, array: Array) -> Array:
        return array

    def _as_outputs(self, results: Mapping[str, Any]) -> dict[str, Array]:
        return dict(item for name, result in results.items() for item in sessions.flattened(name, result))

    def _open(self, profile: Path | None = None) -> Any:
        scratch = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        path = self._executed.save(Path(self._cleanup.enter_context(scratch), "model.onnx"), external_data=True)
        session = sessions.start(path, self._graph, self._provider, optimize=self._optimize, profile=profile)
        if self._provider != CPU:
            parts = session.get_provider_graph_assignment_info()
            nodes = Counter(part.ep_name for part in parts for _ in part.get_nodes())
            if not nodes[self._provider]:
                raise ProviderError(
                    f"The provider {short_name(self._provider)} takes none of this graph's nodes.",
                    code="device-unavailable",
                )
            self._left_to_cpu = nodes[CPU]
        return session

    def _node_times(self, inputs: Arrays, runs: int) -> Counter[tuple[str, str]]:
        """Sum microseconds by node and operator over some runs. An If or a Loop stands for its bodies."""
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder, self:
            self._session = self._open(profile=Path(folder, "profile"))
            for _ in range(1 + runs):
                jobs.stop_if_cancelled()
                self.run(inputs)
            events = json.loads(Path(self._session.end_profiling()).read_bytes())
        warm = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
        main = ir_of(self._graph).model.graph
        inner = {node.name for node in nodes_in(main) if node.graph is not main}
        times = Counter[tuple[str, str]]()
        for event in events:
            name = event["name"].removesuffix("_kernel_time")
            if name != event["name"] and name not in inner and event["ts"] >= warm:
                times[name, event["args"]["op_name"]] += event["dur"]
        return times

    def _layers(self, inputs: Arrays) -> Layers:
        return GraphLayers(self, inputs)

    def _dtypes(self) -> set[str]:
        return set(ir_of(self._graph).float_types)

    def _checked_on(self) -> list[Batch]:
        batches = (batch.renamed(self._former_names()) for batch in metadata_of(self._graph).batches)
        return [batch for batch in batches if batch.fits(self.inputs)]

    def _former_names(self) -> Mapping[str, str]:
        return metadata_of(self._graph).former_names

    def _make_up_inputs(self) -> list[Batch]:
        return random_inputs.usual_batches(self._graph)

    def _other_guesses(self) -> Iterator[list[Batch]]:
        return random_inputs.other_batches(self._graph)

    def _accepted_names(self) -> set[str]:
        return {value.name or "" for value in ir_of(self._graph).model.graph.inputs}

    def _random_outputs(self) -> set[str]:
        return random_outputs(ir_of(self._graph).model)
