"""The runner for TensorRT engines, which run in a worker process. Running one has not been tried on hardware."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from workbench.engines.engine import Engine, record_of
from workbench.engines.explaining.build_errors import crash_message, first_error
from workbench.engines.explaining.machine import cuda_finding
from workbench.engines.explaining.messages import tidy
from workbench.engines.installation import PRODUCTS, installed_modules
from workbench.engines.layers import inspected_layers, with_times
from workbench.engines.profiles import holds_sizes, profile_taking
from workbench.engines.records import hash_file
from workbench.engines.worker.cuda_driver import Device
from workbench.engines.worker.protocol import EngineCall, NoGpu, Ran, Ready, RunTask, Timed, TimingPlan, Unusable
from workbench.engines.worker_process import SomeEvent, Transcript, WorkerProcess
from workbench.errors import BuildError, InputError, RunError
from workbench.files import StrPath
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo, format_shape
from workbench.number_formats import FP16, FP32, precision_label
from workbench.runners.runner import CUDA_EVENTS, Runner, RunnerFacts, Times, UnsupportedError

_PATIENCE_SECONDS = 900  # for each answer. TensorRT-RTX compiles while it loads, which can take minutes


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

    @property
    def label(self) -> str:
        dtypes = set(record_of(self._engine).dtypes)
        precision = precision_label(dtypes, record_of(self._engine).quantized)
        if self._engine.settings.get("tf32") and FP32.name in dtypes:
            precision += " with TF32"
        return f"{self._engine.builder}, {self._device}, {precision}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.inputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        with self._calling(inputs, None) as (worker, file):
            answer = self._answer(worker, Ran, RunError, "TensorRT fails")
            with np.load(file) as arrays:
                return dict(zip(answer.output_names, arrays.values(), strict=True))

    def engine_layers(self) -> tuple[EngineLayer, ...]:
        """List the layers of the loaded engine, each with the names of its nodes. This needs a GPU too."""
        self._started()
        return tuple(EngineLayer(item.name, item.kind, item.nodes) for item in inspected_layers(self._layers_json, {}))

    def __exit__(self, *_: object) -> None:
        self._worker = None
        self._cleanup.close()

    def _facts(self) -> RunnerFacts:
        tf32, record = self._engine.settings.get("tf32"), record_of(self._engine)
        return dataclasses.replace(
            super()._facts(),
            dtypes=self._dtypes,
            fixed_tf32=tf32,
            processing=record.processing,
            allowed_error=record.allowed_error,
        )

    def _times(self, inputs: Arrays, plan: TimingPlan, *, tf32: bool) -> Times:
        with self._calling(inputs, plan) as (worker, _):
            answer = self._answer(worker, Timed, RunError, "TensorRT fails")
        first, *timed = answer.ms
        if not plan.by_layer:
            return Times(first, tuple(timed), CUDA_EVENTS)
        self.__exit__()  # its profiler would slow later runs
        precisions = {node: layer.precision for layer in self._engine.layers for node in layer.nodes}
        layers = with_times(inspected_layers(answer.layers, precisions), answer.layer_ms)
        return Times(first, tuple(timed), CUDA_EVENTS, layers)

    def _takes(self, batch: Batch) -> bool:
        return batch.fits(self.inputs) and profile_taking(self._engine.shapes, self.inputs, batch.arrays) is not None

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
                    "An engine with bf16 or fp8 inputs or outputs can't be run from here, because NumPy has no "
                    "such types. Keep the graph's inputs and outputs in fp32.",
                    code="unsupported-by-runner",
                )
        return {tensor.name: np.asarray(inputs[tensor.name], tensor.dtype, order="C") for tensor in self.inputs}

    @contextlib.contextmanager
    def _calling(self, inputs: Arrays, timing: TimingPlan | None) -> Iterator[tuple[WorkerProcess, Path]]:
        """Send the worker a call. Yield the worker, and the file that the arrays travel in."""
        worker = self._started()
        feed = self._feed(inputs)
        profile = profile_taking(self._engine.shapes, self.inputs, feed)
        if profile is None:
            shapes = ", ".join(f"{name} {format_shape(array.shape)}" for name, array in feed.items())
            raise UnsupportedError(
                f"No profile of {self._engine.path.name} takes {shapes}.", code="unsupported-by-runner"
            )
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            file = Path(folder, "arrays.npz")
            np.savez(file, *feed.values())
            worker.send(EngineCall(file, list(feed), profile, timing))
            yield worker, file

    def _started(self) -> WorkerProcess:
        """Return the worker process. On first use, start it and let it load the engine."""
        if self._worker is not None:
            return self._worker
        path, record = self._engine.path, record_of(self._engine)
        module = record.builder.module
        if module not in installed_modules():
            raise self._cannot_run_here(f"it needs {PRODUCTS[module]}, which is not installed")
        task = RunTask([module], path, self._has_plugins, self._static_plugins())
        with contextlib.ExitStack() as starting:
            worker = starting.enter_context(WorkerProcess(task, _PATIENCE_SECONDS))
            self._layers_json = self._answer(worker, Ready, UnsupportedError, f"{path.name} doesn't load").layers
            self._worker = worker
            self._device = worker.seen(Device)[0].name
            self._cleanup = starting.pop_all()
        return worker

    def _static_plugins(self) -> list[Path]:
        """Find the plugin libraries that are not inside the engine. They must be beside it, and unchanged."""
        hashes = {plugin["name"]: plugin["hash"] for plugin in self._engine.settings.get("plugins", ())}
        paths = [
            self._engine.path.absolute().parent / Path(name).name for name in record_of(self._engine).static_plugins
        ]
        for path in paths:
            if not path.is_file() or hash_file(path) != hashes.get(path.name):
                message = f"The engine needs the plugin library that it was built with, as {path}."
                raise InputError(message, code="missing-file")
        return paths

    def _answer(self, worker: WorkerProcess, kind: type[SomeEvent], failure: type[RunError], lead: str) -> SomeEvent:
        """Wait for an event of the worker. If the worker ends first, raise ``failure`` with its error."""
        try:
            event = worker.wait_for(kind)
            if event is not None:
                return event
            transcript = worker.transcript()
        except BaseException as error:
            self.__exit__()  # an answer that came late would be taken for that of the next call
            if isinstance(error, BuildError):  # the time limit
                raise UnsupportedError(dataclasses.replace(error.findings[0], stage="run")) from error
            raise
        self.__exit__()
        self._raise_for_machine(transcript)
        has_crashed = transcript.exit_status and not transcript.errors
        message = crash_message(transcript) if has_crashed else f"{lead}: {tidy(first_error(transcript))}"
        raise failure(Finding("run", message, details=transcript.log, code="engine-failed"))

    def _raise_for_machine(self, transcript: Transcript) -> None:
        """Raise UnsupportedError if the worker ended for a reason that says nothing against the engine."""
        for missing in transcript.of_kind(NoGpu):
            raise self._cannot_run_here(f"this machine has no NVIDIA GPU with a working driver ({missing.reason})")
        for unusable in transcript.of_kind(Unusable):
            raise self._cannot_run_here(f"it needs {PRODUCTS[unusable.module]}, and {unusable.reason}")
        if transcript.of_kind(Ready):
            finding = cuda_finding(transcript, "run")
            if finding and finding.code == "out-of-memory":
                raise UnsupportedError(finding)
            return
        for gpu in transcript.of_kind(Device):
            if not record_of(self._engine).built_for.includes(gpu.capability):
                raise self._cannot_run_here(f"it is for {self._engine.gpus}, and this machine's GPU is a {gpu.name}")
        if finding := cuda_finding(transcript, "run"):
            raise UnsupportedError(finding)

    def _cannot_run_here(self, reason: str) -> UnsupportedError:
        name = self._engine.path.name
        fix = (
            "Make a kit with wb.bundle or `workbench bundle`, and run its check.py on a machine with a GPU. Or copy "
            f"{name} and {name}.json there, and run wb.save_outputs({name!r}, 'run.npz', inputs='inputs.npz'). "
            "wb.compare takes the file that either writes."
        )
        return UnsupportedError(
            Finding("run", f"{name} is built, and can't run here: {reason}.", fix=fix, code="engine-needs-gpu")
        )


def usual_inputs(runner: TensorRT) -> Arrays:
    """Make inputs to time an engine on, at its first profile's usual shapes. Integers are 0, which is a valid index."""
    profile, generator = next(iter(runner._engine.shapes), {}), np.random.default_rng(0)
    arrays = {}
    for tensor in runner.inputs:
        usual: Any = profile[tensor.name][1] if tensor.name in profile else tensor.shape
        if tensor.name in profile and holds_sizes(tensor, profile[tensor.name]):
            values = np.reshape(usual, cast("Any", tensor.shape))
        else:
            values = generator.random(usual) if "float" in tensor.dtype else np.zeros(usual)
        arrays[tensor.name] = np.asarray(values, tensor.dtype)
    return arrays
