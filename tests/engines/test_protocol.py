"""What the parent and the worker say to each other.

The tests of running use STAND-INS for the CUDA driver, TensorRT and Polygraphy. They show that requests, arrays and
errors cross the pipe, and nothing about real hardware: test_on_gpu.py is for that.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, open_text
from workbench.engines import worker_process
from workbench.engines.worker import protocol
from workbench.options.build import BuildSettings

# It runs in the worker, before `main`. Its "engine" returns x + 100 * the profile's index, and fails on negative x.
STAND_INS = """
import sys
from unittest.mock import MagicMock
sys.path[:] = sys.argv[1:]
from workbench.engines.worker import protocol, server

class ILogger:
    class Severity:
        ERROR, WARNING = 1, 2

trt = MagicMock(__name__="tensorrt_rtx", __version__="0", ILogger=ILogger)
trt.Runtime().deserialize_cuda_engine().create_engine_inspector().get_engine_information.return_value = (
    '{"Layers": ["only"]}'
)

class TrtRunner:
    def __init__(self, engine):
        self.context = MagicMock(active_optimization_profile=0)
    def __enter__(self):
        return self
    def __exit__(self, *_):
        pass
    def set_profile(self, index):
        self.context.active_optimization_profile = index
    def infer(self, feed, check_inputs):
        if feed["x"].min() < 0:
            logger = trt.Runtime.call_args.args[0]
            logger.log(ILogger.Severity.WARNING, "Only a warning")
            logger.log(ILogger.Severity.ERROR, "Negative input")
            raise RuntimeError
        return {"y": feed["x"] + 100 * self.context.active_optimization_profile}
    def last_inference_time(self):
        return 0.25

sys.modules.update({"tensorrt": trt, "tensorrt_rtx": trt, "polygraphy.backend.trt": MagicMock(TrtRunner=TrtRunner)})
server.first_gpu = lambda: protocol.Device("Stand-in GPU", 86)
server.main()
"""


@needs_tensorrt
def test_calls_reach_a_stand_in_for_a_running_engine(monkeypatch):
    graph = open_text("(float[n] x) => (float[n] y) { y = Relu(x) }")
    engine = wb.build(graph, "model.engine", shapes=["x:2", "x:3"])
    monkeypatch.setattr(worker_process, "_START", STAND_INS)
    with wb.runners.TensorRT(engine) as runner:
        for size, expected in ((2, 1), (3, 101), (2, 1)):
            assert runner.run({"x": np.ones(size)})["y"].tolist() == [expected] * size
        assert "Stand-in GPU" in runner.label
        assert [layer.name for layer in runner.engine_layers()] == ["only"]
        assert wb.latency(runner, inputs={"x": np.ones(2, "float32")}).timings[0].median_ms == 250
        with pytest.raises(wb.RunError, match="TensorRT fails: Negative input"):
            runner.run({"x": -np.ones(2)})
        assert runner.run({"x": np.ones(2)})["y"].tolist() == [1, 1]  # from a new worker


@pytest.mark.parametrize(
    "event",
    [
        protocol.Started("tensorrt", "10.1", protocol.Device("A GPU", 86)),
        protocol.Started("tensorrt_rtx", "1.1", None),
        protocol.Parsed([protocol.ParsedTensor("x", "FLOAT", [-1, 3])], []),
        protocol.Logged("two\nlines", is_error=True),
        protocol.Built(),
    ],
)
def test_an_event_takes_one_line_and_comes_back_equal(event):
    (line,) = protocol.encode_event(event).splitlines()
    assert protocol.decode_event(line) == event


def test_reading_a_build_request_imports_nothing_slow():
    settings = BuildSettings(tf32=False, workspace="1GiB", timing_cache="times", shapes="x:1x8")
    task = protocol.BuildTask(["tensorrt"], Path("a"), Path("b"), Path("c"), settings, settings.shapes)
    script = """import sys
from workbench.engines.worker import protocol, server
settings = protocol.decode_request(sys.stdin.buffer.readline()).settings
print(settings.tf32, settings.workspace, *{"pydantic", "numpy", "onnx", "onnx_ir", "torch"} & sys.modules.keys())"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=protocol.encode_request(task), text=True)
    assert printed.split() == ["False", str(2**30)]
