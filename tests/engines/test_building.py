import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, open_text

pytestmark = needs_tensorrt


def workers():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.status() != "zombie" and "worker.py" in " ".join(child.cmdline())]


def test_a_real_engine_is_built_outside_this_process(classifier_graph):
    shares = []
    job = wb.Job(
        lambda: wb.build(classifier_graph, "out/model.engine"), on_progress=lambda _, done: shares.append(done)
    )
    engine = job.result()
    assert engine.path.read_bytes()[1:4] == b"trt"
    assert "built, not run here" in str(engine)
    assert shares == sorted(shares)
    assert any(0 < share < 1 for share in shares)
    assert not {"tensorrt", "tensorrt_rtx"} & sys.modules.keys()


def test_cancel_kills_the_child_and_keeps_the_old_engine(classifier_graph, tmp_path):
    Path("model.engine").write_bytes(b"old")
    building, cancelled = threading.Event(), threading.Event()

    def hold_at_first_phase(activity, _):
        if activity == "Building the engine":
            building.set()
            cancelled.wait()

    job = wb.Job(lambda: wb.build(classifier_graph, "model.engine"), on_progress=hold_at_first_phase)
    assert building.wait(120)
    job.cancel()
    cancelled.set()
    with pytest.raises(wb.CancelledError):
        job.result()
    assert not workers()
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"model.engine": b"old"}


def test_a_crash_in_tensorrt_is_an_error():
    graph = open_text(
        "(float[1, 16, 32] x) => (float[1, 16, 32] y) { y = Attention <q_num_heads = 4, kv_num_heads = 4> (x, x, x) }",
        opset=23,
    )
    with pytest.raises(wb.BuildError, match="TensorRT crashed"):
        wb.build(graph, "model.engine")
    assert not Path("model.engine").exists()


def test_a_refused_operator_leads_to_its_line():
    with pytest.raises(wb.BuildError) as caught:
        wb.build(wb.export(wb.load("demo:inpaint")), "model.engine")
    finding = caught.value.findings[0]
    assert finding.message == "TensorRT doesn't support the operator DFT."
    assert finding.module == "blocks.0.spectral"
    assert "torch.fft.rfftn" in finding.source.text


def test_a_dynamic_axis_gets_a_range_that_is_shown(chain):
    engine = wb.build(chain, "model.engine")
    assert engine.shapes == ({"x": ((1, 4), (2, 4), (8, 4))},)
    assert "[1, 4] to [8, 4]" in engine.findings[0].message


def test_the_persons_shapes_are_used(chain):
    profiles = [{"x": ((1, 4), (2, 4), (3, 4))}, {"x": ((4, 4), (9, 4), (99, 4))}]
    engine = wb.build(chain, "model.engine", shapes=profiles)
    assert (list(engine.shapes), engine.findings) == (profiles, ())


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"z": ((1, 4),) * 3}, "no input"),
        ({"x": ((1, 5),) * 3}, "doesn't fit"),
        ({"x": ((3, 4), (2, 4), (1, 4))}, "smallest to the largest"),
        ({"x": (1, 4)}, "three shapes"),
    ],
)
def test_wrong_shapes_are_refused(chain, shapes, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.build(chain, "model.engine", shapes=shapes)


def test_the_child_ends_when_its_parent_is_killed(classifier_graph):
    classifier_graph.save("model.onnx")
    script = """import os, psutil, workbench as wb
def die(activity, _):
    if activity == "Building the engine":
        print(psutil.Process().children()[0].pid, flush=True)
        os._exit(1)
wb.Job(lambda: wb.build(wb.load("model.onnx"), "model.engine"), on_progress=die).result()"""
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).stdout)
    children = [child for child in psutil.process_iter() if child.pid == pid]
    _, alive = psutil.wait_procs(children, timeout=5)
    assert all(child.status() == "zombie" for child in alive)
    assert not Path("model.engine").exists()
