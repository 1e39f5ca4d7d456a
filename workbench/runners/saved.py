"""Outputs that were saved to a file, perhaps on another machine."""

from __future__ import annotations

import numpy as np

from workbench.engines.worker.protocol import TimingPlan
from workbench.errors import RunError
from workbench.files import StrPath, as_path
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo, is_float
from workbench.runners.layers import Layers
from workbench.runners.outputs_file import RunReader, StoredLayers, StoredRun
from workbench.runners.runner import Runner, RunnerFacts, Times, UnsupportedError


class Saved(Runner):
    """Replays the outputs in a file from `save_outputs`. A comparison uses the inputs that were saved with them."""

    def __init__(self, path: StrPath) -> None:
        self._reader = RunReader(as_path(path))
        self._index = self._reader.index()
        self._batches = [Batch(run.label, self._reader.read_all(run.inputs)) for run in self._index.runs]
        self._recorded_times = self._reader.times(self._index)

    @property
    def label(self) -> str:
        return f"{self._index.label}, saved in {self._reader.path.name}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(TensorInfo(name, array.dtype.name, None) for name, array in self._batches[0].arrays.items())

    def run(self, inputs: Arrays) -> dict[str, Array]:
        run = self._run_on(inputs)
        if run.failure:
            raise RunError(f"{self._index.label} failed: {run.failure}", code="engine-failed")
        return self._reader.read_all(run.outputs)

    def _run_on(self, inputs: Arrays) -> StoredRun:
        for batch, run in zip(self._batches, self._index.runs, strict=True):
            if all(_is_same(array, inputs.get(name)) for name, array in batch.arrays.items()):
                return run
        raise UnsupportedError(
            f"{self._reader.path.name} holds no outputs for these inputs.", code="unsupported-by-runner"
        )

    def _facts(self) -> RunnerFacts:
        return RunnerFacts(
            input_names={tensor.name for tensor in self.inputs},
            dtypes=lambda: set(self._index.dtypes),
            random_outputs=lambda: set(self._index.random_outputs),
            former_names=self._index.former_names,
            processing=self._index.processing,
            allowed_error=self._index.allowed_error,
            has_real_speed=self._recorded_times is not None,
            recorded_times=self._recorded_times,
            fixed_tf32=self._index.times.tf32 if self._index.times else None,
            recorded_batches=tuple(self._batches),
        )

    def _times(self, inputs: Arrays, plan: TimingPlan, *, tf32: bool) -> Times:
        if self._recorded_times is None or self._run_on(inputs) is not self._index.runs[0]:
            message = f"{self._reader.path.name} holds no times for these inputs."
            raise UnsupportedError(message, code="unsupported-by-runner")
        return self._recorded_times

    def _layers(self, inputs: Arrays) -> Layers | None:
        run = self._run_on(inputs)
        return StoredLayers(self._reader, run) if run.layers else None


def _is_same(saved: Array, given: Array | None) -> bool:
    return given is not None and np.array_equal(saved, given.astype(saved.dtype), equal_nan=is_float(saved))
