from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text
from workbench.doctor.checks import pieces
from workbench.doctor.checks.trial_builds import check_build
from workbench.engines.worker.protocol import BuildTask
from workbench.engines.worker_process import WorkerProcess
from workbench.options.build import BuildSettings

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


def test_all_nodes_with_a_fault_are_found_in_two_builds_and_no_others(builds):
    scatter = '[n{0}] t{1} = ScatterElements<axis = 0, reduction = "{2}">(t{0}, i{0}, u{0})'
    lines = [scatter.format(at, at + 1, "max" if at % 2 else "none") for at in range(24)]
    weights = {f"i{at}": np.arange(at + 1) for at in range(24)} | {f"u{at}": noise(at + 1) for at in range(24)}
    graph = open_text(f"(float[30] t0) => (float[30] t24) {{ {' '.join(lines)} }}", **weights)
    found = check_build(graph, BuildSettings(), None)
    assert sorted({blocker.node for blocker in found.blockers}) == sorted(f"n{at}" for at in range(1, 24, 2))
    assert (len(builds), found.skipped) == (2, [])


def test_all_poolings_that_get_another_shape_are_found_at_once():
    pool = "MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>"
    text = f"""(float[1,1,7] x, float[1,1,8] w, float[1,1,9] z) => (float[1,1,?] y) {{
        [a] p = {pool}(x) [b] q = {pool}(w) [c] r = {pool}(z) j = Concat<axis = 2>(p, q, r) y = Relu(j) }}"""
    with pytest.raises(wb.BuildError) as caught:
        wb.build(open_text(text), "model.engine")
    assert [finding.node for finding in caught.value.findings] == ["a", "c"]


LAYERS = """(float[N,5000] x) => (float[N,?] y) <int64[1] k = {K}> {
    s = Shape(x) a = Sin(x) b = Cos(a) c = Add(a, b) d = Reshape(c, s) e = Tanh(d)
    [top] t, i = TopK(e, k) y = Neg(t) }"""


@pytest.mark.parametrize(("k", "blamed"), [(4, []), (4000, ["top"])])
def test_a_large_graph_is_built_in_pieces_that_keep_its_dynamic_axes(builds, monkeypatch, k, blamed):
    monkeypatch.setattr(pieces, "_MOST_NODES_IN_ONE_BUILD", 4)
    monkeypatch.setattr(pieces, "_NODES_IN_A_PIECE", 3)
    found = check_build(
        open_text(LAYERS.replace("{K}", f"{{{k}}}")),
        BuildSettings(shapes="min=x:1x5000 opt=x:2x5000 max=x:5x5000"),
        None,
    )
    assert sorted({blocker.node for blocker in found.blockers}) == blamed
    assert "in pieces" in found.skipped[0]
    assert builds[0].engine_file is None
    assert builds[2].profiles == [dict.fromkeys(["c", "x"], ((1, 5000), (2, 5000), (5, 5000)))]
