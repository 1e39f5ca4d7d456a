"""ONNX Runtime."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from workbench.errors import RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.randomness import random_outputs
from workbench.graphs.walking import own_values
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.runners.base import Runner, UnsupportedError, precision_label
from workbench.runners.generated import generate_inputs

_SILENT = 4
_LACKING = re.compile(r"NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR version|under development")
_NODE = re.compile(r"Name:'(.*?)'|[Nn]ode \((.*?)\)|node with name '(.*?)'")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code .*?Status Message: "
    r"|\S+\.(?:cc|h):\d+ .*?\)(?: const)? (?:\[with .*?\] )?(?:.*? was false\. )?"
)


class OnnxRunner(Runner):
    """Runs a graph as it is written: ONNX Runtime's own optimizer is off."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._session: Any = None
        self._cleanup = contextlib.ExitStack()

    @property
    def label(self) -> str:
        dtypes = self._dtypes()
        precision = precision_label(dtypes)
        if "float16" in dtypes:
            precision += " graph (the CPU may compute it in fp32)"
        return f"ONNX Runtime {ort.__version__}, CPU, {precision}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._graph.inputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        self._session = self._session or self._open()
        accepted = self._accepted_names()
        if any(tensor.dtype == "bfloat16" for tensor in (*self.inputs, *self._graph.outputs)):
            raise UnsupportedError("ONNX Runtime can't exchange bfloat16 arrays with NumPy.")
        try:
            results = self._session.run(None, {name: array for name, array in inputs.items() if name in accepted})
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise RunError(self._finding(error, "ONNX Runtime fails")) from error
        arrays: dict[str, Array] = {}
        for output, result in zip(self._session.get_outputs(), results, strict=True):
            if isinstance(result, list):
                arrays |= {f"{output.name}.{index}": np.asarray(item) for index, item in enumerate(result)}
            elif result is not None:
                arrays[output.name] = result
        return arrays

    def __exit__(self, *_: object) -> None:
        self._session = None  # it maps the weights file
        self._cleanup.close()

    def _open(self) -> Any:
        folder = self._cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        )
        path = self._graph.save(Path(folder, "model.onnx"), external_data=True)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _SILENT
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            kind = UnsupportedError if _LACKING.search(str(error)) else RunError
            raise kind(self._finding(error, "ONNX Runtime refuses the graph")) from error

    def _finding(self, error: Exception, lead: str) -> Finding:
        text = str(error)
        message = f"{lead}: {' '.join(_NOISE.sub('', text).split())[:400]}"
        named = next(
            (name for match in _NODE.findall(text) for name in match if name in self._graph._nodes_by_name), None
        )
        if named is None:
            return Finding("run", message, details=text)
        node = self._graph.node(named)
        return Finding("run", message, node=node.name, module=node.module, source=node.source, details=text)

    def _dtypes(self) -> set[str]:
        dtypes = {value.dtype for value in own_values(self._graph._ir.graph)}
        return {dtype.numpy().name for dtype in dtypes if dtype and dtype.is_floating_point()}

    def _checked_on(self) -> list[Batch]:
        batches = (batch.renamed(self._former_names()) for batch in self._graph._background.batches)
        return [batch for batch in batches if batch.fits(self.inputs)]

    def _former_names(self) -> Mapping[str, str]:
        return self._graph._background.former_names

    def _make_up_inputs(self) -> list[Batch]:
        return [Batch(f"generated inputs {seed}", generate_inputs(self._graph, seed)) for seed in (1, 2, 3)]

    def _accepted_names(self) -> set[str]:
        return {value.name or "" for value in self._graph._ir.graph.inputs}

    def _random_outputs(self) -> set[str]:
        return random_outputs(self._graph._ir)
