"""The worker's entry point: it reads requests from stdin, and writes events to stdout."""

from __future__ import annotations

import importlib
import os
import queue
import threading
from collections.abc import Iterator
from typing import Any

from workbench.engines.worker.build_engine import build, parse_each
from workbench.engines.worker.cuda_driver import first_gpu
from workbench.engines.worker.protocol import (
    BuildTask,
    EngineCall,
    Event,
    ParseTask,
    RunTask,
    Send,
    Started,
    Task,
    decode_request,
    encode_event,
)
from workbench.engines.worker.run_engine import run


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
    gpu = first_gpu()
    # Classic TensorRT comes first in the list, and can't build without a GPU.
    module = task.modules[0] if gpu else task.modules[-1]
    trt = importlib.import_module(module)
    send(Started(module, trt.__version__, gpu))  # all that a ProbeTask asks for
    if isinstance(task, BuildTask):
        build(trt, gpu, task, send)
    elif isinstance(task, ParseTask):
        parse_each(trt, task, send)
    elif isinstance(task, RunTask) and gpu:
        run(trt, task, calls, send)


def _requests() -> Iterator[Any]:
    """Yield the task, and then each call. A thread reads them, so that it sees the parent die even during a build."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in os.fdopen(0, "rb", buffering=0):
            lines.put(line)
        os._exit(1)  # the parent has closed the pipe or died

    threading.Thread(target=listen, daemon=True).start()
    while True:
        yield decode_request(lines.get())
