"""A TensorRT engine, in a child process. Running one has not been tried on hardware."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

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
from workbench.number_formats import precision_label
from workbench.runners.runner import Runner, UnsupportedError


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
        self._cleanup, self._place = contextlib.ExitStack(), "not run here"
        self._worker: WorkerProcess | None = None
        self._inspected, self._seconds = "", 0.0

    @property
    def label(self) -> str:
        tf32 = " with TF32" * bool(self._engine.settings.get("tf32") and "float32" in record_of(self._engine).dtypes)
        return f"{self._engine.builder}, {self._place}, {precision_label(set(record_of(self._engine).dtypes))}{tf32}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.inputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        worker = self._started()
        if missing := [tensor.name for tensor in self.inputs if tensor.name not in inputs]:
            raise RunError(f"The input {missing[0]} is missing.", code="bad-inputs")
        if any(
            "float" in item.dtype and item.dtype not in ("float32", "float16")
            for item in (*self.inputs, *self._engine.outputs)
        ):
            raise UnsupportedError(
                "Polygraphy exchanges no bf16 or fp8 arrays with NumPy; keep the ends in fp32.",
                code="unsupported-by-runner",
            )
        feed = {item.name: np.asarray(inputs[item.name], item.dtype, order="C") for item in self.inputs}
        if (profile := self._profile_for(feed)) is None:
            shapes = ", ".join(f"{name} {format_shape(array.shape)}" for name, array in feed.items())
            raise UnsupportedError(
                f"No profile of {self._engine.path.name} takes {shapes}.", code="unsupported-by-runner"
            )
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            np.savez(file := Path(folder, "arrays.npz"), *feed.values())
            worker.send(EngineCall(file, list(feed), profile))
            answer = self._answer(worker, Ran, RunError, "TensorRT fails")
            self._seconds = answer.seconds
            with np.load(file) as arrays:
                return dict(zip(answer.output_names, arrays.values(), strict=True))

    def engine_layers(self) -> tuple[EngineLayer, ...]:
        """List the engine's layers, each with the names of its nodes. This needs a GPU too."""
        self._started()
        return read_layers(self._inspected)

    def __exit__(self, *_: object) -> None:
        self._worker = None
        self._cleanup.close()

    def _timed_run(self, inputs: Arrays) -> float:
        self.run(inputs)
        return self._seconds  # measured in the child, so the way there doesn't count

    def _dtypes(self) -> set[str]:
        # TF32 rounds as fp16 does.
        return {*record_of(self._engine).dtypes, *["float16"] * bool(self._engine.settings.get("tf32"))}

    def _takes(self, batch: Batch) -> bool:
        return batch.fits(self.inputs) and self._profile_for(batch.arrays) is not None

    def _profile_for(self, arrays: Arrays) -> int | None:
        if not all(item.accepts(arrays[item.name].shape) for item in self.inputs):
            return None
        dynamic = [item.name for item in self.inputs if not all(isinstance(size, int) for size in item.shape or ())]
        for index, profile in enumerate(self._engine.shapes or [{}]):
            axes = (axis for name in dynamic for axis in zip(arrays[name].shape, *profile[name], strict=True))
            if all(least <= size <= most for size, least, _, most in axes):
                return index
        return None

    def _started(self) -> WorkerProcess:
        if self._worker is None:
            path, module = self._engine.path, record_of(self._engine).builder.module
            if module not in installed_modules():
                raise self._elsewhere(f"it needs {PRODUCTS[module]}, which is not installed")
            task = RunTask([module], path, self._has_plugins)
            with contextlib.ExitStack() as starting:
                worker = starting.enter_context(WorkerProcess(task))
                gpu = self._answer(worker, Started, UnsupportedError, "TensorRT doesn't start").gpu
                if gpu is None:
                    raise self._elsewhere("this machine has no NVIDIA GPU with a working driver")
                self._inspected = self._answer(worker, Ready, UnsupportedError, f"{path.name} doesn't load").layers
                self._worker, self._place, self._cleanup = worker, gpu.name, starting.pop_all()
        return self._worker

    def _answer(self, worker: WorkerProcess, kind: type[SomeEvent], failure: type[RunError], lead: str) -> SomeEvent:
        try:
            if (event := worker.wait_for(kind)) is not None:
                return event
            transcript = worker.transcript()
        except BaseException:
            self.__exit__()  # an answer that came late would be taken for that of the next call
            raise
        self.__exit__()
        is_silent = transcript.exit_status and not transcript.errors
        message = crash_message(transcript) if is_silent else f"{lead}: {tidy(first_error(transcript))}"
        raise failure(Finding("run", message, details=transcript.log, code="engine-failed"))

    def _elsewhere(self, reason: str) -> UnsupportedError:
        name = self._engine.path.name
        fix = (
            f"Copy {name} and {name}.json to a machine with a GPU, and there run wb.save_outputs({name!r}, 'run.npz', "
            "inputs='inputs.npz'). Bring run.npz back, and call wb.compare(graph, 'run.npz')."
        )
        return UnsupportedError(
            Finding("run", f"{name} is built, and can't run here: {reason}.", fix=fix, code="engine-needs-gpu")
        )


def read_layers(inspected: str) -> tuple[EngineLayer, ...]:
    """Read what TensorRT's engine inspector wrote. Without details, it has only a name for each layer."""
    layers = (layer if isinstance(layer, dict) else {"Name": layer} for layer in json.loads(inspected)["Layers"])
    return tuple(
        EngineLayer(
            layer["Name"],
            layer.get("LayerType", ""),
            tuple(
                dict.fromkeys(re.findall(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)", layer.get("Metadata", "")))
            ),
        )
        for layer in layers
    )
