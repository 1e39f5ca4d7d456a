"""Which of a graph's nodes run, by ONNX Runtime's profile."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

from workbench.graphs.graph import Graph, ir_of
from workbench.inputs.tensors import Arrays
from workbench.number_formats import HALF_FORMATS
from workbench.runners.ort.onnx_runtime import OnnxRuntime, execution_of
from workbench.runners.ort.simulated import Simulated


def nodes_run(graph: Graph, batches: Iterable[Arrays]) -> set[str]:
    """Name the nodes that run on any of some batches, those in subgraphs included."""
    is_half = not ir_of(graph).float_types.isdisjoint(HALF_FORMATS)
    execution = execution_of(Simulated(graph) if is_half else OnnxRuntime(graph))
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True))
        session = execution.start_session(cleanup, Path(folder, "profile"))
        for inputs in batches:
            execution.run(session, inputs)
        events = json.loads(Path(session.end_profiling()).read_bytes())
        del session  # it maps the weights file
    return {event["name"].removesuffix("_kernel_time") for event in events if event["cat"] == "Node"}
