"""Running ONNX Runtime's profiler, and reading the time of each node from what it writes."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench import jobs
from workbench.graphs.graph import ir_of
from workbench.graphs.traversal import nodes_in
from workbench.inputs.tensors import Arrays
from workbench.runners.ort.execution import Execution

_NODE_EVENT_SUFFIX = "_kernel_time"


def node_times(execution: Execution, inputs: Arrays, runs: int) -> Counter[tuple[str, str]]:
    """Sum microseconds by node name and operator, over ``runs`` runs after one to warm up.

    The time of an If or a Loop includes its subgraphs, so their nodes are not listed.
    """
    events = _record_events(execution, inputs, 1 + runs)
    warmup_end = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    main = ir_of(execution.graph).model.graph
    in_subgraphs = {node.name for node in nodes_in(main) if node.graph is not main}
    times = Counter[tuple[str, str]]()
    for event in events:
        if not event["name"].endswith(_NODE_EVENT_SUFFIX) or event["ts"] < warmup_end:
            continue
        name = event["name"].removesuffix(_NODE_EVENT_SUFFIX)
        if name not in in_subgraphs:
            times[name, event["args"]["op_name"]] += event["dur"]
    return times


def tensor_shapes(execution: Execution, inputs: Arrays) -> dict[str, Sequence[int]]:
    """Return the shapes that the inputs and the nodes' outputs have in one run."""
    nodes = ir_of(execution.graph).nodes
    shapes: dict[str, Sequence[int]] = {name: array.shape for name, array in inputs.items()}
    for event in _record_events(execution, inputs, 1):
        node = nodes.get(event["name"].removesuffix(_NODE_EVENT_SUFFIX))
        if node is not None and "output_type_shape" in event.get("args", {}):
            names = (value.name for value in node.outputs if value.name)
            sizes = (shape for typed in event["args"]["output_type_shape"] for shape in typed.values())
            shapes.update(zip(names, sizes, strict=False))
    return shapes


def _record_events(execution: Execution, inputs: Arrays, runs: int) -> Any:
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder, contextlib.ExitStack() as cleanup:
        session = execution.start_session(cleanup, profile=Path(folder, "profile"))
        try:
            for _ in range(runs):
                jobs.stop_if_cancelled()
                execution.run(session, inputs)
            return json.loads(Path(session.end_profiling()).read_bytes())
        finally:
            del session  # it maps files that are about to be deleted
