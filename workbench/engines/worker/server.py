"""The child's main loop."""

from __future__ import annotations

import importlib
import json
import os
import queue
import threading
from collections.abc import Iterator
from typing import Any

from workbench.engines.worker.build_engine import build
from workbench.engines.worker.common import Event, Send, first_gpu
from workbench.engines.worker.run_engine import run


def main() -> None:
    """Serve one task: ``build``, ``run``, or ``probe``, which only says which TensorRT and GPU there are."""
    # TensorRT prints some messages itself. They go to stderr, so that stdout carries events alone.
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    lock = threading.Lock()

    def send(kind: str, **facts: Any) -> None:
        with lock:
            print(json.dumps({"event": kind, **facts}), file=events, flush=True)

    requests = _requests()
    _serve(next(requests), requests, send)
    os._exit(0)  # freeing a large network takes a while


def _serve(request: Event, later: Iterator[Event], send: Send) -> None:
    gpu = first_gpu()
    # Classic TensorRT comes first in the list, and can't build without a GPU.
    module = request["modules"][0 if gpu else -1]
    trt = importlib.import_module(module)
    send("started", module=module, version=trt.__version__, gpu=gpu)
    if request["task"] == "build":
        build(trt, gpu, request, send)
    elif request["task"] == "run" and gpu:
        run(trt, request, later, send)


def _requests() -> Iterator[Event]:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in os.fdopen(0, "rb", buffering=0):
            lines.put(line)
        os._exit(1)  # the parent has closed the pipe or died

    threading.Thread(target=listen, daemon=True).start()
    while True:
        yield json.loads(lines.get())
