"""Running and timing engines, with a STUB driver and a STAND-IN for TensorRT. test_on_gpu.py is for real hardware."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support import stand_in_tensorrt
from support.graphs import needs_tensorrt, noise, open_text
from workbench.engines.worker import infer
from workbench.runners import tensorrt

EXPAND = "(float[1] x, int64[1] size) => (float[n] y) { y = Expand(x, size) }"


@pytest.fixture(autouse=True)
def _gpu(stand_ins):
    stand_ins.gpu()
    stand_ins.classic()


def test_each_batch_runs_in_the_profile_that_takes_it(chain):
    engine = wb.build(chain, "model.engine", shapes=["x:2x4", {"x": ("3x4", "4x4", "9x4")}])
    result = wb.compare(chain, engine, inputs=[{"x": noise(size, 4)} for size in (2, 9, 3, 2)])
    assert (result.verdict, len(result.trials)) == ("match", 4)
    assert result.candidate == "TensorRT 10.0.stand-in, Stub GPU, fp32 with TF32"
    assert wb.compare(chain, engine, inputs={"x": noise(10, 4)}).verdict == "inconclusive"


def test_the_values_of_a_shape_input_choose_the_profile():
    shapes = [{"size": ((1,), (2,), (4,))}, {"size": ((5,), (8,), (16,))}]
    engine = wb.build(open_text(EXPAND), "model.engine", shapes=shapes)
    with wb.runners.TensorRT(engine) as runner:
        assert [runner.run({"x": [7], "size": [size]})["y"].tolist() for size in (6, 2)] == [[7] * 6, [7] * 2]
        with pytest.raises(wb.RunError, match="No profile"):
            runner.run({"x": [7], "size": [17]})
    assert wb.profile(engine).inputs == "x [1], size [1]"


def test_an_output_whose_size_depends_on_the_data_grows_and_may_be_empty():
    engine = wb.build(open_text("(bool[3] x) => (int64[1,n] y) { y = NonZero(x) }"), "model.engine")
    with wb.runners.TensorRT(engine) as runner:
        assert [runner.run({"x": x})["y"].tolist() for x in ([0, 1, 0], [1, 1, 1], [0, 0, 0])] == [
            [[1]],
            [[0, 1, 2]],
            [[]],
        ]


def test_times_come_from_cuda_events_and_the_engine_decides_on_tf32(chain):
    engine = wb.build(chain, "model.engine", tf32=False)
    timed = wb.latency(chain, engine)
    assert timed.timings[1].median_ms == 0.25
    assert timed.method.endswith("by wall clock and CUDA events; TF32 is off for each GPU")
    profile = wb.profile(engine)
    assert [(layer.nodes, layer.ms) for layer in profile.layers] == [(("scale",), 1), (("clip",), 2), (("flip",), 3)]
    assert profile.nodes[0].node == "flip"
    assert [layer.nodes for layer in engine.layers] == [layer.nodes for layer in profile.layers]
    with wb.runners.TensorRT(engine) as runner:
        assert runner.engine_layers()[0] == ("scale_0", "kgen", ("scale",))


def test_a_failure_is_told_and_the_next_run_gets_a_new_worker(chain, stand_ins):
    stand_ins.classic(failing_size="3")
    with wb.runners.TensorRT(wb.build(chain, "model.engine")) as runner:
        with pytest.raises(wb.RunError, match="TensorRT fails: x is not taken"):
            runner.run({"x": noise(3, 4)})
        assert runner.run({"x": np.ones((1, 4))})["y"].tolist() == [[-1, -2, -3, -4]]


def test_too_little_memory_and_a_hang_say_nothing_against_the_engine(chain, stand_ins, monkeypatch):
    engine = wb.build(chain, "model.engine", shapes="x:100000x4")
    result = wb.compare(chain, engine, inputs={"x": noise(100_000, 4)})
    assert (result.verdict, result.findings[0].code) == ("inconclusive", "out-of-memory")
    stand_ins.classic("import threading; threading.Event().wait()")
    monkeypatch.setattr(tensorrt, "_PATIENCE_SECONDS", 0.2)
    result = wb.compare(chain, engine, inputs={"x": noise(100_000, 4)})
    assert (result.verdict, result.findings[0].code) == ("inconclusive", "timeout")


@needs_tensorrt
def test_an_engine_that_does_not_load_on_another_gpu_names_its_own(chain, stand_ins):
    engine = wb.build(chain, "model.engine", builder="rtx")
    stand_ins.gpu("H100", 90)
    assert re.search("it is for compute capability 8.6.*GPU is a H100", wb.compare(chain, engine).reason)


@needs_tensorrt
def test_the_real_bindings_have_each_name_that_the_stand_in_and_the_runner_use():
    classes = [item for item in vars(stand_in_tensorrt).values() if inspect.isclass(item)]
    own = [item for item in classes if item.__module__ == stand_in_tensorrt.__name__]
    names = [f"{item.__name__}.{name}" for item in own for name in vars(item) if not name.startswith("_")]
    owners = {"_engine": "ICudaEngine", "_context": "IExecutionContext", "_config": "IRuntimeConfig"}
    used = re.findall(rf"self\.({'|'.join(owners)})\.(\w+)", Path(infer.__file__).read_text())
    names += [f"{owners[owner]}.{name}" for owner, name in used] + ["DynamicShapesKernelSpecializationStrategy.EAGER"]
    script = "import sys, operator, tensorrt_rtx; operator.attrgetter(*sys.argv[1:])(tensorrt_rtx)"
    assert len(names) > 40
    subprocess.run([sys.executable, "-c", script, *names], check=True)
