"""One strongly typed build, on TensorRT 10, 11 or RTX."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from workbench.engines.worker.common import Event, Send, make_logger

BROKEN_PROFILE = "values are not self-consistent"
_AMPERE = 80


class _RefusedError(Exception):
    """A setting that can't be met."""


def build(trt: Any, gpu: Event | None, request: Event, send: Send) -> None:
    """Parse, configure and build. A build that ends well ends with the event ``built``."""

    def watch(kind: str, text: str) -> None:
        send(kind, text=text)
        if BROKEN_PROFILE in text:  # TensorRT only warns, and goes on to build an engine that fails when it runs
            os._exit(0)

    logger, settings = make_logger(trt, watch), request["settings"]
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    try:
        _load_plugins(builder, settings["plugins"])
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)  # it owns the weights, so it must outlive the build
        if not parser.parse_from_file(request["onnx"]):
            for error in map(parser.get_error, range(parser.num_errors)):
                send("parse_error", **_fields(error))
            return
        inputs = [network.get_input(index) for index in range(network.num_inputs)]
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        send("parsed", inputs=list(map(_described, inputs)), outputs=list(map(_described, outputs)))
        config = builder.create_builder_config()
        _configure(trt, config, gpu, settings)
        for ranges in request["profiles"] or [{}] * any(tensor.is_shape_tensor for tensor in inputs):
            config.add_optimization_profile(_profile(builder, inputs, ranges))
    except _RefusedError as error:
        send("refused", text=str(error))
        return
    config.progress_monitor = monitor = _monitor(trt, send)  # the variable keeps the Python object alive
    cache = _open_cache(config, settings["timing_cache"], send) if trt.__name__ == "tensorrt" else None
    monitor.announce("Building the engine")
    if (engine := builder.build_serialized_network(network, config)) is not None:
        Path(request["engine"]).write_bytes(engine)
        if cache is not None:
            Path(request["new_cache"]).write_bytes(config.get_timing_cache().serialize())
        send("built")


def _fields(error: Any) -> Event:
    fields = ("desc", "node", "node_name", "node_operator", "file", "func", "line", "local_function_stack")
    return {"code": error.code().name, **{name: getattr(error, name)() for name in fields}}


def _described(tensor: Any) -> Event:
    return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": list(tensor.shape)}


def _load_plugins(builder: Any, paths: list[str]) -> None:
    for path in paths:
        if builder.get_plugin_registry().load_library(path) is None:
            raise _RefusedError(
                f"TensorRT can't load {path} as a plugin library. It must be built for this TensorRT and this "
                "machine, and export getCreators and setLoggerFinder."
            )


def _configure(trt: Any, config: Any, gpu: Event | None, settings: Event) -> None:
    config.builder_optimization_level = settings["optimization_level"]
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # or its layers won't name their nodes
    if not settings["tf32"]:
        config.clear_flag(trt.BuilderFlag.TF32)
    if settings["workspace"] is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings["workspace"])
    if settings["plugins"]:
        config.plugins_to_serialize = settings["plugins"]
    if trt.__name__ == "tensorrt_rtx":
        _set_targets(trt, config, gpu, settings["targets"])
    elif wants_ampere_plus(settings["compatibility"], gpu["capability"] if gpu else 0):
        config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS


def wants_ampere_plus(compatibility: str, capability: int) -> bool:
    """Tell whether the engine is to run on any GPU from Ampere on. An older GPU can't build such a one."""
    return compatibility == "ampere_plus" or (compatibility == "auto" and capability >= _AMPERE)


def _set_targets(trt: Any, config: Any, gpu: Event | None, targets: list[str]) -> None:
    known = {name.lower(): value for name, value in trt.ComputeCapability.__members__.items() if name != "NONE"}
    for target in targets:
        if target not in known:
            raise _RefusedError(f"This TensorRT-RTX has no target {target}; it has {', '.join(known)}.")
        if target == "current" and not gpu:
            raise _RefusedError("The target 'current' needs a GPU, and this machine has none.")
    if targets:
        config.num_compute_capabilities = len(targets)
    for index, target in enumerate(targets):
        config.set_compute_capability(known[target], index)


def _profile(builder: Any, inputs: list[Any], ranges: Event) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in inputs:
        if tensor.is_shape_tensor and tensor.name not in ranges:
            raise _RefusedError(
                f"The values of the input {tensor.name} decide a shape, so TensorRT needs their range. Give the "
                f"smallest, usual and largest values under {tensor.name!r} in shapes."
            )
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *ranges[tensor.name])
        elif tensor.name in ranges and -1 in list(tensor.shape):
            profile.set_shape(tensor.name, *ranges[tensor.name])
    return profile


def _open_cache(config: Any, path: str | None, send: Send) -> Any:
    if path is None:
        return None
    cache = config.create_timing_cache(Path(path).read_bytes() if Path(path).exists() else b"")
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        send("notice", text=f"The timing cache {path} is damaged or from another GPU, so it was left as it is.")
        return None
    return cache


def _monitor(trt: Any, send: Send) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            super().__init__()
            self.phases: dict[str, list[int]] = {}  # steps done and steps in all, outermost phase first

        def announce(self, activity: str) -> None:
            done, share = 0.0, 1.0
            for finished, steps in self.phases.values():
                share /= steps
                done += share * finished
            send("progress", activity=activity, done=min(done, 1.0))

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.phases[name] = [0, max(steps, 1)]
            self.announce(name)

        def step_complete(self, name: str, step: int) -> bool:
            if name in self.phases:
                self.phases[name][0] = step + 1
                self.announce(name)
            return True

        def phase_finish(self, name: str) -> None:
            self.phases.pop(name, None)

    return Monitor()
