from pathlib import Path

import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text
from workbench.engines.worker.protocol import BuildTask
from workbench.engines.worker_process import WorkerProcess

pytestmark = needs_tensorrt

HEALTHY = "(float[N,4] x) => (float[N,4] y) { a = MatMul(x, w) y = Relu(a) }"


@pytest.fixture
def builds(monkeypatch):
    """The builds that real workers are asked for."""
    tasks, send = [], WorkerProcess.send

    def noting(worker, request):
        if isinstance(request, BuildTask):
            tasks.append(request)
        send(worker, request)

    monkeypatch.setattr(WorkerProcess, "send", noting)
    return tasks


def levels(builds):
    return [task.settings.optimization_level for task in builds]


def test_a_trial_build_uses_the_lowest_level(builds):
    assert wb.diagnose(open_text(HEALTHY, w=noise(4, 4)), optimization_level=5).findings == ()
    assert levels(builds) == [0]


def test_convert_builds_a_healthy_model_once_and_an_unchanged_one_not_at_all(builds):
    open_text(HEALTHY, w=noise(4, 4)).save("net.onnx")
    command = "convert net.onnx -o out --optimization-level 4"
    assert (report_of(command)["status"], levels(builds)) == (0, [4])
    kept = Path("out/model.engine").read_bytes()
    assert (report_of(command)["status"], levels(builds)) == (0, [4])
    assert (report_of(f"{command} --rebuild")["status"], levels(builds)) == (0, [4, 4])
    engine = wb.build("net.onnx", "plain.engine", optimization_level=4)
    assert engine.path.read_bytes() == kept


def test_the_engine_of_a_half_precision_conversion_is_not_the_trials(builds):
    open_text(HEALTHY, w=noise(4, 4)).save("net.onnx")
    assert (report_of("convert net.onnx -o out --fp16")["status"], levels(builds)) == (0, [0, 3])
    assert "float16" in Path("out/model.engine.json").read_text()
