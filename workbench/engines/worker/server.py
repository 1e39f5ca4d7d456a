"""The worker's entry point: it reads requests from stdin, and writes events to stdout."""

from __future__ import annotations

import importlib
import os
import queue
import threading
from collections.abc import Iterator
from typing import Any

from workbench.engines.worker.build_engine import build, parse_each
from workbench.engines.worker.cuda_driver import CudaError, Device, Driver
from workbench.engines.worker.protocol import (
    BuildTask,
    EngineCall,
    Event,
    NoGpu,
    ParseTask,
    RunTask,
    Send,
    Started,
    Task,
    Unusable,
    decode_request,
    encode_event,
)
from workbench.engines.worker.run_engine import run

_OLDEST_CLASSIC = 10


def main() -> None:
    """Carry out one task, and exit."""
    # TensorRT prints some messages itself. They go to stderr, so that stdout carries events alone.
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    lock = threading.Lock()

    def send(event: Event) -> None:
        with lock:
            print(encode_event(event), file=events, flush=True)

    requests = _requests()
    _serve(next(requests), requests, send)
    os._exit(0)  # freeing a large network takes a while


def _serve(task: Task, calls: Iterator[EngineCall], send: Send) -> None:
    gpu = _first_gpu(send)
    trt = _import_tensorrt(task.modules, gpu, send)
    if trt is None:
        return
    send(Started(trt.__name__, trt.__version__, gpu))  # all that a ProbeTask asks for
    if isinstance(task, BuildTask):
        build(trt, gpu, task, send)
    elif isinstance(task, ParseTask):
        parse_each(trt, task, send)
    elif isinstance(task, RunTask) and gpu:
        run(trt, task, calls, send)


def _first_gpu(send: Send) -> Device | None:
    try:
        gpu = Driver().describe()
    except CudaError as error:
        send(NoGpu(str(error)))
        return None
    send(gpu)
    return gpu


def _import_tensorrt(modules: list[str], gpu: Device | None, send: Send) -> Any:
    """Import the first package that can work here, and report those before it."""
    for module in modules:
        if module == "tensorrt" and not gpu:
            send(Unusable(module, "it needs a GPU, and this machine has none"))
            continue
        try:
            trt = importlib.import_module(module)
            major = int(trt.__version__.partition(".")[0])
        except Exception as error:
            send(Unusable(module, f"it doesn't import ({type(error).__name__}: {error})"))
            continue
        if module != "tensorrt" or major >= _OLDEST_CLASSIC:
            return trt
        send(Unusable(module, f"it is version {trt.__version__}, and {_OLDEST_CLASSIC} is the oldest that works"))
    return None


def _requests() -> Iterator[Any]:
    """Yield the task, and then each call. A thread reads them, so that it sees the parent die even during a build."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    # On Windows, loading a library such as NumPy's hangs while a thread waits on the standard input.
    pipe = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def listen() -> None:
        for line in pipe:
            lines.put(line)
        os._exit(1)  # the parent has closed the pipe or died

    threading.Thread(target=listen, daemon=True).start()
    while True:
        yield decode_request(lines.get())
