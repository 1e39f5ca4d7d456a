"""Building one strongly typed engine, on TensorRT 10, 11 or RTX."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.engines.worker.callbacks import make_logger, make_monitor
from workbench.engines.worker.cuda_driver import Device
from workbench.engines.worker.hardware import AMPERE_PLUS, hardware_for, rtx_targets
from workbench.engines.worker.plugins import PluginError, load_plugin
from workbench.engines.worker.protocol import (
    BuildTask,
    Built,
    FileDone,
    Logged,
    Parsed,
    ParsedTensor,
    ParserError,
    ParseTask,
    Planned,
    Send,
    SettingIgnored,
    SettingRefused,
    WriteFailed,
)
from workbench.engines.worker.tell_shapes import tell_shapes

if TYPE_CHECKING:
    from workbench.options.build import BuildSettings
    from workbench.options.shape_ranges import Profile

BROKEN_PROFILE = "values are not self-consistent"  # in TensorRT's warning about a profile that doesn't fit the graph


class _RefusedError(Exception):
    """A setting that can't be met."""


def build(trt: Any, gpu: Device | None, task: BuildTask, send: Send) -> None:
    """Parse the graph, configure the builder and write the engine. Success is a `Built` event."""
    is_trying_shapes = False

    def send_and_stop_at_broken_profile(event: Logged) -> None:
        if is_trying_shapes:  # complaints about sizes that are only tried say nothing about the build
            return
        send(event)
        # TensorRT only warns, and goes on to build an engine that fails when it runs.
        if BROKEN_PROFILE in event.text:
            os._exit(0)

    logger = make_logger(trt, send_and_stop_at_broken_profile, send)
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    try:
        embedded = [path for path in task.settings.plugins if load_plugin(trt, builder, path)]
        network = _new_network(trt, builder)
        parser = trt.OnnxParser(network, logger)  # it owns the weights, so it must outlive the build
        is_parsed = _parse(parser, task.onnx_file, send)
        if task.shape_query:  # after a failure too, since a wrong shape may be why a later node was refused
            is_trying_shapes = True
            send(tell_shapes(network, parser, task.shape_query))
            is_trying_shapes = False
        if not is_parsed:
            return
        inputs = [network.get_input(index) for index in range(network.num_inputs)]
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        send(Parsed(_described(inputs), _described(outputs)))
        if task.engine_file is None:
            return
        config = builder.create_builder_config()
        _configure(trt, config, None if task.ignores_gpu else gpu, task.settings, embedded)
        _add_profiles(builder, config, inputs, task.profiles)
    except (_RefusedError, PluginError) as error:
        send(SettingRefused(str(error)))
        return
    monitor = make_monitor(trt, send)  # the variable keeps the Python object alive
    config.progress_monitor = monitor
    cache = _open_cache(config, task.settings.timing_cache, send) if trt.__name__ == "tensorrt" else None
    monitor.announce("Building the engine")
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        return
    try:
        task.engine_file.write_bytes(engine)
        if cache is not None:
            task.new_cache_file.write_bytes(config.get_timing_cache().serialize())
    except OSError as error:
        send(WriteFailed(error.strerror or str(error)))
        return
    send(Built([path.name for path in task.settings.plugins if path not in embedded], task.ignores_gpu))
    if trt.__name__ == "tensorrt":  # last, since the engine is worth having even if it doesn't load
        _send_layers(trt, logger, engine, send)


def parse_each(trt: Any, task: ParseTask, send: Send) -> None:
    """Parse each graph, and send only the parser's errors."""
    logger = make_logger(trt, lambda _: None)
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    for file in task.onnx_files:
        network = _new_network(trt, builder)
        _parse(trt.OnnxParser(network, logger), file, send)
        send(FileDone())


def _new_network(trt: Any, builder: Any) -> Any:
    return builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))


def _parse(parser: Any, file: Path, send: Send) -> bool:
    if parser.parse_from_file(str(file)):
        return True
    for index in range(parser.num_errors):
        send(_parser_error(parser.get_error(index)))
    return False


def _parser_error(error: Any) -> ParserError:
    return ParserError(
        code=error.code().name,
        desc=error.desc(),
        node=error.node(),
        node_name=error.node_name(),
        node_operator=error.node_operator(),
        file=error.file(),
        func=error.func(),
        line=error.line(),
        local_function_stack=error.local_function_stack(),
    )


def _described(tensors: list[Any]) -> list[ParsedTensor]:
    return [ParsedTensor(tensor.name, tensor.dtype.name, list(tensor.shape)) for tensor in tensors]


def _send_layers(trt: Any, logger: Any, plan: Any, send: Send) -> None:
    runtime = trt.Runtime(logger)
    runtime.engine_host_code_allowed = True  # its plugins have been loaded for the build
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is not None:
        send(Planned(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)))


def _configure(trt: Any, config: Any, gpu: Device | None, settings: BuildSettings, plugins: list[Path]) -> None:
    config.builder_optimization_level = settings.optimization_level
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # or its layers won't name their nodes
    if not settings.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if settings.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace)
    if plugins:
        config.plugins_to_serialize = [str(path.absolute()) for path in plugins]
    capability = gpu.capability if gpu else None
    if trt.__name__ == "tensorrt_rtx":
        _set_targets(trt, config, gpu, rtx_targets(capability, settings))
    elif hardware_for(trt.__name__, capability, settings) == AMPERE_PLUS:
        config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS


def _set_targets(trt: Any, config: Any, gpu: Device | None, targets: Sequence[str]) -> None:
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


def _add_profiles(builder: Any, config: Any, inputs: list[Any], profiles: list[Profile]) -> None:
    if not profiles and any(tensor.is_shape_tensor for tensor in inputs):
        profiles = [{}]  # `_profile` refuses this one, and names the input that needs a range
    for ranges in profiles:
        config.add_optimization_profile(_profile(builder, inputs, ranges))


def _profile(builder: Any, inputs: list[Any], ranges: Profile) -> Any:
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


def _open_cache(config: Any, path: Path | None, send: Send) -> Any:
    if path is None:
        return None
    cache = config.create_timing_cache(path.read_bytes() if path.exists() else b"")
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        send(SettingIgnored(f"The timing cache {path} is damaged or from another GPU, so it was left as it is."))
        return None
    return cache
