"""How a graph is run in ONNX Runtime. Whole runs, layer-by-layer runs and profiling share this."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from workbench.graphs.graph import Graph, ir_of
from workbench.inputs.tensors import Array, Arrays
from workbench.runners.ort import providers, sessions
from workbench.runners.ort.empty_einsum import without_empty_einsums
from workbench.runners.ort.exact_kernels import with_exact_kernels

# The key in `ir.Value.meta` that marks the half-precision value between a simulation's two Casts.
ROUNDING_MARK = "rounds"


@dataclass(frozen=True, eq=False)
class Execution:
    """A graph, the settings to run it with, and the conversion of its inputs and outputs.

    Attributes:
        graph: The graph as the user knows it. Errors and layers are named after its nodes.
        executed: The graph that ONNX Runtime is given. It differs only where half precision is simulated.
        provider: The full name of the execution provider.
        optimize: Whether ONNX Runtime may rewrite the graph.
        tf32: Whether a GPU may round to TF32, which in a check would be blamed on the graph.
        simulated_types: The type of each half-precision tensor of ``graph`` that is fp32 in ``executed``.
    """

    graph: Graph
    executed: Graph
    provider: str
    optimize: bool
    simulated_types: Mapping[str | None, np.dtype[Any]] = field(default_factory=dict)
    tf32: bool = False

    @cached_property
    def input_names(self) -> frozenset[str]:
        """The names of the graph's inputs, including those that have a default value."""
        return frozenset(value.name or "" for value in ir_of(self.graph).model.graph.inputs)

    @cached_property
    def safe(self) -> Graph:
        """The executed graph, changed only where it could crash ONNX Runtime."""
        return without_empty_einsums(self.executed)

    @cached_property
    def exact(self) -> Graph:
        """The executed graph as it is run for its numbers. Only with the optimizer is it run as others would."""
        if self.optimize or self.provider != providers.CPU:
            return self.safe
        return with_exact_kernels(self.safe)

    @property
    def differs_from_defaults(self) -> bool:
        """Whether this is the graph itself on the CPU, with only the optimizer turned off."""
        return self.executed is self.graph and self.provider == providers.CPU and not self.optimize

    def start_session(self, cleanup: contextlib.ExitStack, profile: Path | None = None) -> Any:
        """Start a session for the whole graph. Drop it before closing ``cleanup``, which deletes the files it maps."""
        return self.open_session(_save_copy(self.safe, cleanup), profile)

    def save_copy(self, cleanup: contextlib.ExitStack) -> Path:
        """Write the `exact` graph to a file that lasts until ``cleanup`` is closed."""
        return _save_copy(self.exact, cleanup)

    def open_session(self, copy: Path, profile: Path | None = None) -> Any:
        """Start a session for a file from `save_copy`."""
        return sessions.start(copy, self.graph, self.provider, optimize=self.optimize, tf32=self.tf32, profile=profile)

    def run(self, session: Any, inputs: Arrays) -> dict[str, Array]:
        """Run a session from `start_session`, and return the graph's outputs."""
        return self.to_outputs(sessions.run(session, self.to_feed(inputs), self.graph))

    def to_feed(self, inputs: Arrays) -> dict[str, Array]:
        """Convert inputs to what the executed graph takes. Arrays that name no input are left out."""
        return {name: self.to_executed_type(name, array) for name, array in inputs.items() if name in self.input_names}

    def to_executed_type(self, name: str, array: Array) -> Array:
        """Round a simulated tensor to its half-precision type, and return it as fp32. Other tensors are unchanged."""
        if name not in self.simulated_types:
            return array
        with np.errstate(over="ignore"):
            return array.astype(self.simulated_types[name]).astype(np.float32)

    def to_outputs(self, results: Mapping[str, Any]) -> dict[str, Array]:
        """Convert what ONNX Runtime returns to plain arrays, of the types that the graph declares."""
        outputs = dict(item for name, result in results.items() for item in sessions.flattened(name, result))
        for name in outputs:
            if name in self.simulated_types:
                outputs[name] = outputs[name].astype(self.simulated_types[name], copy=False)
        return outputs


def _save_copy(graph: Graph, cleanup: contextlib.ExitStack) -> Path:
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True))
    return graph.save(Path(folder, "model.onnx"), external_data=True)
