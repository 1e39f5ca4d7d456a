"""Running an engine through Polygraphy's TrtRunner. This has not run on hardware: see tests/engines/test_on_gpu.py."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from workbench.engines.worker.callbacks import make_logger
from workbench.engines.worker.protocol import EngineCall, Ran, Ready, RunTask, Send


def run(trt: Any, task: RunTask, calls: Iterator[EngineCall], send: Send) -> None:
    """Load the engine, and answer each call. Arrays travel in .npz files, in the order of their names."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(trt.__name__ == "tensorrt_rtx"))  # it is read at import
    import numpy as np
    from polygraphy.backend.trt import TrtRunner

    logger = make_logger(trt, send)
    trt.init_libnvinfer_plugins(logger, "")
    runtime = trt.Runtime(logger)
    runtime.engine_host_code_allowed = task.has_plugins
    engine = runtime.deserialize_cuda_engine(task.engine_file.read_bytes())
    if engine is None:
        return
    layers = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    with TrtRunner(engine) as runner:
        send(Ready(layers))
        for call in calls:
            if call.profile != runner.context.active_optimization_profile:
                runner.set_profile(call.profile)
            with np.load(call.arrays_file) as arrays:
                feed = dict(zip(call.input_names, arrays.values(), strict=True))
            outputs = runner.infer(feed, check_inputs=False)
            np.savez(call.arrays_file, *outputs.values())
            send(Ran(list(outputs), runner.last_inference_time()))
