"""Running an engine for the parent. This has not run on hardware: see tests/engines/test_on_gpu.py."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

from workbench.engines.worker.callbacks import make_logger
from workbench.engines.worker.protocol import EngineCall, Ran, Ready, RunTask, Send, Timed


def run(trt: Any, task: RunTask, calls: Iterator[EngineCall], send: Send) -> None:
    """Load the engine, and answer each call. Arrays travel in .npz files, in the order of their names."""
    import numpy as np

    from workbench.engines.worker.infer import Inference, measure

    logger = make_logger(trt, send)
    trt.init_libnvinfer_plugins(logger, "")
    for library in task.static_plugins:
        ctypes.CDLL(str(library))
    inference = Inference(trt, logger, task.engine_file.read_bytes(), may_hold_code=task.has_plugins)
    send(Ready(inference.layers()))
    for call in calls:
        with np.load(call.arrays_file) as arrays:
            inference.bind(dict(zip(call.input_names, arrays.values(), strict=True)), call.profile)
        if call.timing:
            times = measure(inference.execute, call.timing.runs, call.timing.warmup)
            by_layer = inference.layer_times(call.timing.runs) if call.timing.by_layer else {}
            send(Timed(times, inference.layers(), by_layer))
        else:
            inference.execute()
            outputs = inference.outputs()
            np.savez(call.arrays_file, *outputs.values())
            send(Ran(list(outputs)))
