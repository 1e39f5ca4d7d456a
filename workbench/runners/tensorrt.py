"""The runner for TensorRT engines, which run in a worker process. Running one has not been tried on hardware."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.engines.build_errors import crash_message, first_error
from workbench.engines.engine import Engine, record_of
from workbench.engines.installation import PRODUCTS, installed_modules
from workbench.engines.messages import tidy
from workbench.engines.worker.protocol import EngineCall, Ran, Ready, RunTask, Started
from workbench.engines.worker_process import SomeEvent, WorkerProcess
from workbench.errors import InputError, RunError
from workbench.files import StrPath
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo, format_shape
from workbench.number_formats import FP16, FP32, precision_label
from workbench.runners.runner import Runner, RunnerFacts, UnsupportedError

_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)")


class EngineLayer(NamedTuple):
    """One of an engine's layers, and the ONNX nodes that were fused into it."""

    name: str
    kind: str
    nodes: tuple[str, ...]


class TensorRT(Runner):
    """Runs an engine on GPU 0, with the first of its profiles that takes the inputs.

    Args:
        engine: What `build` returned, or the path of such an engine.
        trust: Allow an engine that holds plugin libraries, which are code.
    """

    def __init__(self, engine: Engine | StrPath, *, trust: bool = False) -> None:
        self._engine = engine if isinstance(engine, Engine) else Engine.open(engine)
        self._has_plugins = bool(self._engine.settings.get("plugins"))
        if self._has_plugins and not trust:
            raise InputError(
                f"{self._engine.path.name} holds plugins; run it as wb.runners.TensorRT(engine, trust=True).",
                code="needs-trust",
            )
        self._cleanup = contextlib.ExitStack()
        self._worker: WorkerProcess | None = None
        self._device = "not run here"
        self._layers_json = ""
        self._last_run_seconds = 0.0

    @property
    def label(self) -> str:
        dtypes = set(record_of(self._engine).dtypes)
        precision = precision_label(dtypes)
        if self._engine.settings.get("tf32") and FP32.name in dtypes:
            precision += " with TF32"
        return f"{self._engine.builder}, {self._device}, {precision}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.inputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        worker = self._started()
        feed = self._feed(inputs)
        profile = self._profile_for(feed)
        if profile is None:
            shapes = ", ".join(f"{name} {format_shape(array.shape)}" for name, array in feed.items())
            raise UnsupportedError(
                f"No profile of {self._engine.path.name} takes {shapes}.", code="unsupported-by-runner"
            )
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            file = Path(folder, "arrays.npz")
            np.savez(file, *feed.values())
            worker.send(EngineCall(file, list(feed), profile))
            answer = self._answer(worker, Ran, RunError, "TensorRT fails")
            self._last_run_seconds = answer.seconds
            with np.load(file) as arrays:
                return dict(zip(answer.output_names, arrays.values(), strict=True))

    def engine_layers(self) -> tuple[EngineLayer, ...]:
        """List the engine's layers, each with the names of its nodes. This needs a GPU too."""
        self._started()
        return read_layers(self._layers_json)

    def __exit__(self, *_: object) -> None:
        self._worker = None
        self._cleanup.close()

    def _facts(self) -> RunnerFacts:
        return dataclasses.replace(super()._facts(), dtypes=self._dtypes)

    def _timed_run(self, inputs: Arrays) -> float:
        self.run(inputs)
        return self._last_run_seconds  # measured in the worker, without the time to send it the arrays

    def _takes(self, batch: Batch) -> bool:
        return batch.fits(self.inputs) and self._profile_for(batch.arrays) is not None

    def _dtypes(self) -> set[str]:
        dtypes = set(record_of(self._engine).dtypes)
        if self._engine.settings.get("tf32"):
            dtypes.add(FP16.name)  # TF32 rounds as fp16 does
        return dtypes

    def _feed(self, inputs: Arrays) -> Arrays:
        """Return the inputs as contiguous arrays of the engine's types."""
        for tensor in self.inputs:
            if tensor.name not in inputs:
                raise RunError(f"The input {tensor.name} is missing.", code="bad-inputs")
        for tensor in (*self.inputs, *self._engine.outputs):
            if "float" in tensor.dtype and tensor.dtype not in (FP32.name, FP16.name):
                raise UnsupportedError(
                    "An engine with bf16 or fp8 inputs or outputs can't be run from here, because Polygraphy can't "
                    "exchange such arrays with NumPy. Keep the graph's inputs and outputs in fp32.",
                    code="unsupported-by-runner",
                )
        return {tensor.name: np.asarray(inputs[tensor.name], tensor.dtype, order="C") for tensor in self.inputs}

    def _profile_for(self, arrays: Arrays) -> int | None:
        """Return the index of the first profile that takes the arrays' shapes, if there is one."""
        if not all(item.accepts(arrays[item.name].shape) for item in self.inputs):
            return None
        dynamic = [item.name for item in self.inputs if not all(isinstance(size, int) for size in item.shape or ())]
        for index, profile in enumerate(self._engine.shapes or [{}]):
            axes = (axis for name in dynamic for axis in zip(arrays[name].shape, *profile[name], strict=True))
            if all(least <= size <= most for size, least, _, most in axes):
                return index
        return None

    def _started(self) -> WorkerProcess:
        """Return the worker process. On first use, start it and let it load the engine."""
        if self._worker is not None:
            return self._worker
        path = self._engine.path
        module = record_of(self._engine).builder.module
        if module not in installed_modules():
            raise self._cannot_run_here(f"it needs {PRODUCTS[module]}, which is not installed")
        with contextlib.ExitStack() as starting:
            worker = starting.enter_context(WorkerProcess(RunTask([module], path, self._has_plugins)))
            gpu = self._answer(worker, Started, UnsupportedError, "TensorRT doesn't start").gpu
            if gpu is None:
                raise self._cannot_run_here("this machine has no NVIDIA GPU with a working driver")
            self._layers_json = self._answer(worker, Ready, UnsupportedError, f"{path.name} doesn't load").layers
            self._worker = worker
            self._device = gpu.name
            self._cleanup = starting.pop_all()
        return worker

    def _answer(self, worker: WorkerProcess, kind: type[SomeEvent], failure: type[RunError], lead: str) -> SomeEvent:
        """Wait for an event of the worker. If the worker ends first, raise ``failure`` with its error."""
        try:
            event = worker.wait_for(kind)
            if event is not None:
                return event
            transcript = worker.transcript()
        except BaseException:
            self.__exit__()  # an answer that came late would be taken for that of the next call
            raise
        self.__exit__()
        has_crashed = transcript.exit_status and not transcript.errors
        message = crash_message(transcript) if has_crashed else f"{lead}: {tidy(first_error(transcript))}"
        raise failure(Finding("run", message, details=transcript.log, code="engine-failed"))

    def _cannot_run_here(self, reason: str) -> UnsupportedError:
        name = self._engine.path.name
        fix = (
            f"Copy {name} and {name}.json to a machine with a GPU, and there run wb.save_outputs({name!r}, 'run.npz', "
            "inputs='inputs.npz'). Bring run.npz back, and call wb.compare(graph, 'run.npz')."
        )
        return UnsupportedError(
            Finding("run", f"{name} is built, and can't run here: {reason}.", fix=fix, code="engine-needs-gpu")
        )


def read_layers(inspected: str) -> tuple[EngineLayer, ...]:
    """Read the JSON that TensorRT's engine inspector wrote."""
    return tuple(map(_read_layer, json.loads(inspected)["Layers"]))


def _read_layer(layer: dict[str, Any] | str) -> EngineLayer:
    if isinstance(layer, str):  # an engine that was built without details has only names
        return EngineLayer(layer, "", ())
    nodes = dict.fromkeys(_ONNX_NODE.findall(layer.get("Metadata", "")))
    return EngineLayer(layer["Name"], layer.get("LayerType", ""), tuple(nodes))
