"""The child process that builds one engine.

It reads a request as one line of JSON on stdin, and writes events as lines of JSON on stdout. It runs as a script
and imports nothing of this package, so it starts fast, and a crash in TensorRT takes nothing else with it.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

Send = Callable[[dict[str, Any]], None]


def main() -> None:
    """Serve one request."""
    # TensorRT prints some messages itself. They go to stderr, so that stdout carries events alone.
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    lock = threading.Lock()

    def send(event: dict[str, Any]) -> None:
        with lock:
            print(json.dumps(event), file=events, flush=True)

    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _build(request, send)


def _exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent closes the pipe or dies
    os._exit(1)


def _has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _build(request: dict[str, Any], send: Send) -> None:
    # Classic TensorRT comes first in the list, and can't build without a GPU.
    modules = request["modules"]
    module = modules[0] if len(modules) == 1 or _has_gpu() else modules[-1]
    trt = importlib.import_module(module)
    send({"event": "started", "module": module, "version": trt.__version__})

    logger = _logger(trt, send)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(request["onnx"]):
        for error in map(parser.get_error, range(parser.num_errors)):
            send({"event": "parse_error", "node": error.node_name(), "text": error.desc()})
        return

    config = builder.create_builder_config()
    config.progress_monitor = monitor = _monitor(trt, send)  # the variable keeps the Python object alive
    parsed_inputs = {network.get_input(index).name for index in range(network.num_inputs)}
    for ranges in request["profiles"]:
        profile = builder.create_optimization_profile()
        for name in parsed_inputs & ranges.keys():
            profile.set_shape(name, *ranges[name])
        config.add_optimization_profile(profile)
    monitor.announce("Building the engine")
    engine = builder.build_serialized_network(network, config)
    if engine is not None:
        Path(request["engine"]).write_bytes(engine)
        send({"event": "built"})


def _logger(trt: Any, send: Send) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                is_error = int(severity) <= int(trt.ILogger.Severity.ERROR)
                send({"event": "error" if is_error else "warning", "text": message})

    return Logger()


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
            send({"event": "progress", "activity": activity, "done": min(done, 1.0)})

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


if __name__ == "__main__":
    main()
