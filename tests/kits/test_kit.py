"""Kits. Where a test has a GPU, that is a STUB driver with a STAND-IN for TensorRT."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text

SAMPLES = Path(__file__).parents[1] / "samples"
LAUNCHER = """import runpy, sys
sys.modules.update(dict.fromkeys(["workbench", "torch", "onnx_ir", "pydantic"]))
sys.path.insert(0, "kit")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""
ORT = ("--runtime", "onnxruntime")


def check(*flags, script="kit/check.py"):
    """Run a kit's script where this package can't be imported."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, script, *flags], capture_output=True, text=True, env=environment
    )
    return done.returncode, done.stdout + done.stderr


def files():
    return set(Path("kit").rglob("*"))


def triton_config():
    """Parse it with Triton's own schema, whose package would import gRPC."""
    package = Path(importlib.util.find_spec("tritonclient").origin).parent
    spec = importlib.util.spec_from_file_location("model_config_pb2", package / "grpc/model_config_pb2.py")
    spec.loader.exec_module(schema := importlib.util.module_from_spec(spec))
    return text_format.Parse(Path("kit/triton/model/config.pbtxt").read_text("utf-8"), schema.ModelConfig()), schema


@needs_tensorrt
def test_the_round_trip_from_a_conversion(chain):
    chain.save("chain.onnx")
    report_of("convert chain.onnx -o out --no-tf32 --min-shapes x:5x4 --opt-shapes x:6x4 --max-shapes x:9x4")
    assert report_of("bundle out -o kit --optimization-level 1")["trials"] == [
        f"the {word} shapes" for word in ("usual", "smallest", "largest")
    ]
    kit = json.loads(Path("kit/kit.json").read_text())
    assert (kit["tf32"], kit["optimization_level"], kit["shapes"]) == (False, 1, [{"x": [[5, 4], [6, 4], [9, 4]]}])
    before = files()
    status, printed = check()
    assert (status, "No GPU" in printed, files()) == (3, True, before)
    assert check(*ORT)[0] == check(*ORT)[0] == 0
    assert files() - before == {Path("kit/result.npz")}
    result = wb.compare("out/model.onnx", "kit/result.npz")
    assert (result.verdict, result.candidate.split()[:2]) == ("match", ["ONNX", "Runtime"])
    assert "TensorRT" not in f"{result} {result._repr_html_()}"
    assert [layer.nodes for layer in result.engine_layers] == [("scale",), ("clip",), ("flip",)]
    assert result.ms == wb.latency(chain, "kit/result.npz").timings[1].median_ms > 0
    assert wb.plot_differences(result).axes
    assert "<h2>Times" in wb.save_report(result, "report.html").read_text()
    assert wb.compare(chain.apply(wb.edits.ChangeOp("clip", "Abs")), "kit/result.npz").verdict == "mismatch"


def test_a_wrong_graph_fails_there_too_and_an_empty_check_proves_nothing(chain):
    wb.bundle(chain, "kit")
    chain.apply(wb.edits.ChangeOp("clip", "Abs")).save("kit/model.onnx")
    assert check(*ORT)[0] == 1
    assert wb.compare("kit/expected.npz", "kit/result.npz").verdict == "mismatch"
    wb.bundle(chain, "kit", inputs={"x": -np.ones((2, 4))})
    status, printed = check(*ORT)
    assert (status, "inconclusive" in printed) == (3, True)


def test_one_huge_value_excuses_nothing_and_a_reference_must_have_every_name():
    text = "(float[4,8] x) => (float[4,8] y) { [bend] r = Relu(x) \n y = Add(r, mask) }"
    graph = open_text(text, mask=np.array([0] * 7 + [-1e9], np.float32))
    wb.bundle(graph, "kit")
    graph.apply(wb.edits.ChangeOp("bend", "Neg")).save("kit/model.onnx")
    assert check(*ORT)[0] == 1
    with pytest.raises(wb.InputError, match="lacks the graph's output r"):
        wb.bundle(graph.apply(wb.edits.AddOutput("r")), "other", reference=graph)
    with pytest.raises(wb.InputError, match="lacks the graph's input x"):
        wb.bundle(graph, "other", reference=open_text("(float[4,8] z) => (float[4,8] y) { y = Relu(z) }"))


@needs_tensorrt
def test_settings_reach_a_kit_without_an_engine_and_real_inputs_set_the_proposal(chain):
    chain.save("chain.onnx")
    assert report_of("convert chain.onnx -o out --builder tensorrt --shapes x:32x4 --no-tf32")["engine"] is None
    kit = json.loads((wb.bundle("out", "kit") / "kit.json").read_text())
    assert (kit["builder"], kit["tf32"], kit["shapes"]) == ("tensorrt", False, [{"x": [[32, 4]] * 3}])
    kit = json.loads(
        (wb.bundle(chain, "kit", inputs=[{"x": noise(size, 4)} for size in (3, 20)]) / "kit.json").read_text()
    )
    assert kit["shapes"] == [{"x": [[1, 4], [20, 4], [20, 4]]}]
    with pytest.raises(wb.InputError, match="no target sm99"):
        wb.bundle(chain, "kit", targets="sm99")


def test_a_model_can_be_the_reference_under_other_names(classifier, classifier_graph):
    renamed = classifier_graph.apply(wb.edits.RenameTensor("image", "file"), wb.edits.RenameTensor("logits", "scores"))
    wb.bundle(renamed, "kit", reference=classifier)
    assert check(*ORT)[0] == 0
    assert np.load("kit/inputs.npz").files == ["file"]
    assert wb.compare(classifier, "kit/result.npz").verdict == "match"
    with pytest.raises(wb.InputError, match="differs from the reference already"):
        wb.bundle(classifier_graph.apply(wb.edits.RemoveNode("Relu")), "kit", reference=classifier)


def test_with_a_gpu_it_builds_runs_and_times(chain, stand_ins):
    wb.bundle(chain, "kit", shapes=["x:2x4", {"x": ("3x4", "5x4", "9x4")}])
    stand_ins.gpu()
    stand_ins.classic()
    assert check("--keep-engine", "kit/triton/model/1/model.plan")[0] == 0
    result = wb.compare(chain, "kit/result.npz")
    assert (result.verdict, result.ms, [layer.ms for layer in result.engine_layers]) == ("match", 0.25, [1, 2, 3])
    assert result.candidate.startswith("TensorRT 10.0.stand-in, Stub GPU, fp32 with TF32")
    assert "the usual shapes of profile 2" in result.trials
    assert check("kit/triton/model/1/model.plan", "kit/inputs.npz", "y.npz", script="kit/infer.py")[0] == 0
    assert np.array_equal(
        np.load("y.npz")["y"], wb.runners.OnnxRuntime(chain).run(dict(np.load("kit/inputs.npz")))["y"]
    )
    for fault in ({"failing_size": "5"}, {"failing_size": "", "factor": "2"}):
        stand_ins.classic(**fault)
        assert check()[0] == 1
        assert wb.compare(chain, "kit/result.npz").verdict == "mismatch"
    wb.bundle(chain, "kit", shapes="x:100000x4")
    status, printed = check()
    assert (status, "out of memory" in printed, Path("kit/result.npz").exists()) == (2, True, False)


@needs_tensorrt
def test_its_build_is_one_that_the_real_tensorrt_takes(stand_ins):
    graph = open_text("(float[n,1] x, int64[2] size) => (float[n,m] y) { y = Expand(x, size) }")
    shapes = {"x": ("1x1", "2x1", "4x1"), "size": ((1, 2), (1, 3), (1, 8))}
    wb.bundle(graph, "kit", shapes=shapes, targets="sm86", tf32=False, workspace="1GiB", optimization_level=0)
    stand_ins.gpu()
    status, printed = check("--keep-engine", "model.engine")
    assert Path("model.engine").read_bytes()[1:4] == b"trt"
    assert (status, "can't load the engine" in printed) == (2, True)  # the stub is no GPU
    config, _ = triton_config()
    assert [(item.name, item.is_shape_tensor) for item in config.input] == [("x", False), ("size", True)]


def test_the_triton_config_fits_tritons_schema_whatever_the_names():
    graph = open_text(
        """(float16[n,4] x, bool[4] mask) => (float16[n,4] y, int64[n,1] top) {
            y = Where(mask, x, x)
            top = ArgMax<axis = 1>(x)
        }"""
    )
    name = 'a "b"\n} é\\'
    wb.bundle(graph.apply(wb.edits.RenameTensor("x", name)), "kit", shapes=[{name: "1x4"}, {name: "2x4"}])
    config, schema = triton_config()
    tensors = [(item.name, schema.DataType.Name(item.data_type), item.dims) for item in (*config.input, *config.output)]
    expected = [(name, "TYPE_FP16", [-1, 4]), ("mask", "TYPE_BOOL", [4]), ("y", "TYPE_FP16", [-1, 4])]
    assert tensors == [*expected, ("top", "TYPE_INT64", [-1, 1])]
    assert (config.platform, config.instance_group[0].profile) == ("tensorrt_plan", ["0", "1"])


@pytest.mark.parametrize("name", ["check.py", "model.onnx", "README.md", "kit.json", "triton/model/config.pbtxt"])
def test_no_other_file_is_replaced(chain, name):
    (mine := Path("kit", name)).parent.mkdir(parents=True)
    mine.write_text("mine")
    before = files()
    with pytest.raises(wb.InputError, match="there already"):
        wb.bundle(chain, "kit")
    assert (mine.read_text(), files()) == ("mine", before)


def test_nor_a_file_that_was_edited_nor_any_by_its_script(chain):
    wb.bundle(chain, "kit")
    with Path("kit/triton/model/config.pbtxt").open("a") as config:
        config.write("instance_group { count: 2 }")
    with pytest.raises(wb.InputError, match=r"config\.pbtxt is there already"):
        wb.bundle(chain, "kit")
    np.savez("mine.npz", x=1)
    for flags in (("-o", "mine.npz"), ("-o", "kit/expected.npz"), ("--keep-engine", "mine.npz")):
        assert check(*ORT, *flags)[0] == 2
    assert np.load("mine.npz").files == ["x"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": "x:2x4", "inputs": {"x": noise(3, 4)}}, "No profile takes your inputs"),
        ({"plugins": "a.so"}, "check.py --plugin"),
        ({"tf23": False}, "tf32"),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(chain, options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.bundle(chain, "kit", **options)
    assert not Path("kit").exists()


def test_version_1_of_a_kit_is_known_and_its_result_opens(chain):
    Path("kit").mkdir()
    shutil.copy(SAMPLES / "kit-1.json", "kit/kit.json")
    Path("kit/inputs.npz").write_text("old")
    assert "argparse" in (wb.bundle(chain, "kit") / "check.py").read_text()
    result = wb.compare(chain, SAMPLES / "outputs-1-timed.npz")
    assert (result.verdict, len(result.engine_layers), result.ms > 0) == ("match", 3, True)


def test_outputs_are_saved_by_a_command(chain):
    chain.save("chain.onnx")
    np.savez("x.npz", x=noise(3, 4))
    assert report_of("save-outputs chain.onnx -o run.npz --inputs x.npz --layers")["outputs"] == "run.npz"
    assert len(wb.compare(chain, "run.npz", layers=True).layers) == 3
