"""Running an engine through Polygraphy's TrtRunner. This has not run on hardware: see tests/engines/test_on_gpu.py."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.engines.worker.common import Event, Send, make_logger


def run(trt: Any, request: Event, calls: Iterator[Event], send: Send) -> None:
    """Load the engine, and answer each call. Arrays travel in .npz files, in the order of their names."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(trt.__name__ == "tensorrt_rtx"))  # it is read at import
    import numpy as np
    from polygraphy.backend.trt import TrtRunner

    logger = make_logger(trt, send)
    trt.init_libnvinfer_plugins(logger, "")
    runtime = trt.Runtime(logger)
    runtime.engine_host_code_allowed = request["has_plugins"]
    if (engine := runtime.deserialize_cuda_engine(Path(request["engine"]).read_bytes())) is None:
        return
    layers = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    with TrtRunner(engine) as runner:
        send("ready", layers=layers)
        for call in calls:
            if call["profile"] != runner.context.active_optimization_profile:
                runner.set_profile(call["profile"])
            with np.load(call["file"]) as arrays:
                feed = dict(zip(call["names"], arrays.values(), strict=True))
            outputs = runner.infer(feed, check_inputs=False)
            np.savez(call["file"], *outputs.values())
            send("ran", names=list(outputs), seconds=runner.last_inference_time())
