"""For the owner of a GPU: `pytest -m gpu`. These have not yet run anywhere."""

import subprocess
import sys

import pytest

import workbench as wb
from support.graphs import noise

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def graph(classifier):
    return wb.export(classifier, dynamic={"image": {0: "batch"}})


def images(size):
    return {"image": noise(size, 3, 32, 32)}


def test_each_profile_computes_what_the_graph_does(graph):
    shapes = ["image:1x3x32x32", {"image": ("2x3x32x32", "4x3x32x32", "8x3x32x32")}]
    engine = wb.build(graph, "model.engine", shapes=shapes, tf32=False)
    result = wb.compare(graph, engine, inputs=[images(1), images(5), images(1)])
    assert (result.verdict, len(result.trials)) == ("match", 3)
    assert "not run here" not in result.candidate
    assert wb.compare(graph, engine, inputs=images(9)).verdict == "inconclusive"


def test_a_wrong_engine_is_a_mismatch_and_its_outputs_travel(graph):
    engine = wb.build(graph.apply(wb.edits.RemoveNode("Relu")), "model.engine")
    assert wb.compare(graph, wb.save_outputs(engine, "run.npz", inputs=images(2))).verdict == "mismatch"


def test_half_precision_matches(graph):
    assert wb.compare(graph, wb.build(wb.find_precision(graph).graph, "model.engine")).verdict == "match"


def test_timing_and_layers(graph):
    with wb.runners.TensorRT(wb.build(graph, "model.engine")) as runner:
        named = {node for layer in runner.engine_layers() for node in layer.nodes}
    assert named & {node.name for node in graph.find("Conv")}
    assert 0 < wb.latency(runner, inputs=images(2)).timings[0].median_ms < 100


def test_a_kit_builds_runs_and_times(graph):
    subprocess.run([sys.executable, wb.bundle(graph, "kit") / "check.py"], check=True)
    result = wb.compare(graph, "kit/result.npz")
    assert (result.verdict, result.candidate.startswith("TensorRT")) == ("match", True)
    assert sum(layer.ms or 0 for layer in result.engine_layers if layer.nodes) > 0


def test_classic_tensorrt_keeps_a_timing_cache(graph, tmp_path):
    for _ in range(2):
        engine = wb.build(graph, "model.engine", timing_cache="times", rebuild=True)
    if "RTX" in engine.builder:
        pytest.skip("TensorRT-RTX has no timing cache")
    assert (tmp_path / "times").stat().st_size
    assert not [finding for finding in engine.findings if "cache" in finding.message]
