"""Run a TensorRT engine on GPU 0, with only NumPy and TensorRT. This has not been tried on hardware.

python infer.py model.engine inputs.npz outputs.npz
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import importlib.util
import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from workbench.engines.worker.cuda_driver import CudaError, Driver

WARM_UP_SECONDS = 0.2  # an idle GPU takes a moment to reach its full clock


class Inference:
    """An engine that is ready to run. Call `bind`, then `execute`, then `outputs`."""

    def __init__(self, trt: Any, logger: Any, plan: bytes, *, may_hold_code: bool = False) -> None:
        self._trt, self._cuda = trt, Driver()
        self._cuda.activate()
        self._runtime = trt.Runtime(logger)
        self._runtime.engine_host_code_allowed = may_hold_code
        self._engine = _checked(self._runtime.deserialize_cuda_engine(plan), "load the engine")
        self._context = _checked(self._new_context(), "make a context")
        self._stream = self._cuda.make(ctypes.c_void_p, "cuStreamCreate", 0)
        self._start, self._end = (self._cuda.make(ctypes.c_void_p, "cuEventCreate", 0) for _ in range(2))
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self._inputs = [name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        self._buffers: dict[str, tuple[int, int]] = {}  # the address and the size of each tensor's memory
        self._arrays: dict[str, Any] = {}  # TensorRT reads some inputs in place
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._allocator = self._new_allocator()

    def bind(self, inputs: dict[str, Any], profile: int = 0) -> None:
        """Copy the inputs to the GPU, and make room for the outputs."""
        context = self._context
        if profile != context.active_optimization_profile:
            _checked(context.set_optimization_profile_async(profile, self._stream.value), f"use profile {profile}")
        for name in self._inputs:
            array = self._arrays[name] = np.asarray(inputs[name], self._dtype(name), order="C")
            _checked(context.set_input_shape(name, array.shape), f"take {name} with the shape {array.shape}")
            on_host = self._engine.get_tensor_location(name) == self._trt.TensorLocation.HOST  # its values are sizes
            context.set_tensor_address(name, array.ctypes.data if on_host else self._upload(name, array))
        for name in self._outputs:
            shape = self._shapes[name] = tuple(context.get_tensor_shape(name))
            shared = self._input_behind(name)
            if -1 in shape:  # the size depends on the data
                context.set_output_allocator(name, self._allocator)
            else:
                size = math.prod(shape) * self._dtype(name).itemsize
                context.set_tensor_address(name, self._memory(shared or name, size))

    def execute(self) -> float:
        """Run once, and return the milliseconds between two CUDA events. No copy is part of that."""
        self._cuda.call("cuEventRecord", self._start, self._stream)
        has_started = self._context.execute_async_v3(self._stream.value)
        self._cuda.call("cuEventRecord", self._end, self._stream)
        _checked(has_started, "run the engine")
        self._cuda.call("cuEventSynchronize", self._end)
        return float(self._cuda.make(ctypes.c_float, "cuEventElapsedTime", self._start, self._end).value)

    def outputs(self) -> dict[str, Any]:
        """Copy the outputs of the last run from the GPU."""
        arrays = {name: np.empty(self._shapes[name], self._dtype(name)) for name in self._outputs}
        for name, array in arrays.items():
            if array.size:
                address = ctypes.c_uint64(self._buffers[self._input_behind(name) or name][0])
                self._cuda.call("cuMemcpyDtoH_v2", _pointer(array), address, ctypes.c_size_t(array.nbytes))
        return arrays

    def layers(self) -> str:
        """Describe the engine's layers as JSON."""
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context
        return str(inspector.get_engine_information(self._trt.LayerInformationFormat.JSON))

    def layer_times(self, runs: int) -> dict[str, float]:
        """Return each layer's mean milliseconds. Do this last, since the profiler slows all later runs."""
        totals: Counter[str] = Counter()

        class Profiler(self._trt.IProfiler):  # type: ignore[name-defined]
            def report_layer_time(self, name: str, ms: float) -> None:
                totals.update({name: ms})

        self._context.profiler = self._profiler = Profiler()
        for _ in range(runs):
            self.execute()
        return {name: total / runs for name, total in totals.items()}

    def _new_context(self) -> Any:
        if self._trt.__name__ != "tensorrt_rtx":
            return self._engine.create_execution_context()
        # By default TensorRT-RTX runs slower kernels while it compiles the real ones.
        self._config = self._engine.create_runtime_config()
        strategies = self._trt.DynamicShapesKernelSpecializationStrategy
        self._config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        return self._engine.create_execution_context(self._config)

    def _new_allocator(self) -> Any:
        memory, shapes = self._memory, self._shapes

        class Allocator(self._trt.IOutputAllocator):  # type: ignore[name-defined]
            def reallocate_output_async(self, name: str, _: int, size: int, *__: int) -> int:
                return memory(name, size)

            reallocate_output = reallocate_output_async

            def notify_shape(self, name: str, shape: Any) -> None:
                shapes[name] = tuple(shape)

        return Allocator()

    def _dtype(self, name: str) -> Any:
        return np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name)))

    def _input_behind(self, output: str) -> str | None:
        """Name the input that an output is written into, as a cache of keys and values is."""
        has_aliases = hasattr(self._engine, "get_aliased_input_tensor")
        return self._engine.get_aliased_input_tensor(output) if has_aliases else None

    def _upload(self, name: str, array: Any) -> int:
        address = self._memory(name, array.nbytes)
        self._cuda.call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), _pointer(array), ctypes.c_size_t(array.nbytes))
        return address

    def _memory(self, name: str, size: int) -> int:
        """Return the address of a tensor's memory, which grows to at least some bytes. An empty one needs one too."""
        address, room = self._buffers.get(name, (0, 0))
        if room < max(size, 1):
            if address:
                self._cuda.call("cuMemFree_v2", ctypes.c_uint64(address))
            room = max(size, 1)
            address = self._cuda.make(ctypes.c_uint64, "cuMemAlloc_v2", ctypes.c_size_t(room)).value
            self._buffers[name] = address, room
        return address


def measure(call: Callable[[], float], runs: int, warmup: int) -> list[float]:
    """Return the times that a call reports: of its first run, and of ``runs`` more after a warm-up.

    The warm-up has at least ``warmup`` calls, and takes at least `WARM_UP_SECONDS`. With 0 there is none.
    """
    first = call()
    end, calls = time.perf_counter() + WARM_UP_SECONDS, 0
    while warmup and (calls < warmup or time.perf_counter() < end):
        call()
        calls += 1
    return [first, *(call() for _ in range(runs))]


def wall_ms(call: Callable[[], object]) -> float:
    """Return the milliseconds that a call takes by the clock."""
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def import_tensorrt(builder: str) -> Any:
    """Import classic ``tensorrt`` or ``rtx``, or for ``auto`` the first of the two that works."""
    modules = {"tensorrt": ["tensorrt"], "rtx": ["tensorrt_rtx"], "auto": ["tensorrt", "tensorrt_rtx"]}[builder]
    for module in filter(importlib.util.find_spec, modules):
        try:
            trt = importlib.import_module(module)
            if hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"):
                return trt
            print(f"{module} {trt.__version__} is too old; version 10 is the oldest that works.")
        except Exception as error:
            print(f"{module} doesn't start: {error}")
    raise ImportError(f"No TensorRT works here; pip install {modules[0].replace('_', '-')}")


def _pointer(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def _checked(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise RuntimeError(f"TensorRT can't {action}.")
    return result


def main() -> None:
    """Run an engine on the arrays in one file, and write its outputs to another."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("engine", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--builder", choices=["auto", "tensorrt", "rtx"], default="auto")
    parser.add_argument("--profile", type=int, default=0, help="the index of the optimization profile")
    options = parser.parse_args()
    if options.outputs.exists():
        parser.error(f"{options.outputs} is there already")
    try:
        Driver()
        trt = import_tensorrt(options.builder)
    except (CudaError, ImportError) as error:
        parser.error(f"no engine can run here: {error}")
    logger = trt.Logger(trt.Logger.WARNING)
    trt.init_libnvinfer_plugins(logger, "")
    inference = Inference(trt, logger, options.engine.read_bytes())
    inference.bind(dict(np.load(options.inputs)), options.profile)
    inference.execute()
    np.savez(options.outputs, **inference.outputs())


if __name__ == "__main__":
    main()
