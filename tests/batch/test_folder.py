import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support import halves
from support.cli import invoke, report_of
from support.graphs import needs_tensorrt, noise, open_text
from support.widgets import press, text_of
from workbench.batch.config import Config
from workbench_widgets import FolderPanel

pytestmark = needs_tensorrt

SAMPLE = Path(__file__).parents[1] / "samples/build-1.toml"
AUDIO = """(float[1,samples] audio) => (float[1,4,frames] y) <int64[1] one = {1}> {
    wave = Unsqueeze(audio, one) y = Conv<strides = [160]>(wave, w) }"""
WARP = """(float[1,2,4,8,8] volume, float[1,4,8,8,3] flow) => (float[1,2,4,8,8] y) {
    [mix] features = Conv(volume, w) [bend] grid = Tanh(flow)
    [warp] moved = GridSample(features, grid) y = Relu(moved) }"""
DECODER = "(float[1,4,8,8] z) => (float[1,3,8,8] y) { a = Conv(z, w) y = Sigmoid(a) }"
STATUSES = {
    "audio_encoder": "built",
    "broken": "failed",
    "decoder": "built",
    "old_decoder": "skipped",
    "warping": "built",
}


@pytest.fixture
def pipeline():
    open_text(AUDIO, w=noise(4, 1, 400)).save("onnx/audio_encoder.onnx")
    open_text(WARP, opset=20, w=noise(2, 2, 1, 1, 1)).save("onnx/warping.onnx")
    for name in ("decoder", "old_decoder"):
        open_text(DECODER, w=noise(3, 4, 1, 1)).save(f"onnx/{name}.onnx")
    Path("onnx/broken.onnx").write_bytes(Path("onnx/decoder.onnx").read_bytes()[:90])
    shutil.copy(SAMPLE, "build.toml")


def statuses(result):
    return {model.name: model.status for model in result.models}


def run(arguments):
    report = report_of(f"build {arguments}")
    return report["status"], report


def test_a_pipeline_is_built_and_a_rerun_resumes(pipeline):
    status, facts = run("onnx -o engines --config build.toml")
    assert (status, {model["name"]: model["status"] for model in facts["models"]}) == (1, STATUSES)
    assert "[models.absent] matches no model" in facts["findings"][0]["message"]
    names = sorted(path.name for path in Path("engines").glob("*.engine"))
    assert names == ["audio_encoder_fp32.engine", "decoder_fp16.engine", "warping_fp16.engine"]
    assert wb.Engine.open("engines/audio_encoder_fp32.engine").shapes[0]["audio"][2] == (1, 48000)
    assert halves.in_fp32(wb.load("engines/converted/warping_fp16.onnx")) == ["warp"]

    shutil.copy("onnx/decoder.onnx", "onnx/broken.onnx")
    Path("build.toml").write_text(SAMPLE.read_text().replace('["GridSample"]', '["GridSample", "Tanh"]'))
    status, facts = run("onnx -o engines --config build.toml")
    assert [model["status"] for model in facts["models"]] == ["up to date", "built", "up to date", "skipped", "built"]
    assert (status, facts["models"][2]["verdict"]) == (0, "match")


def test_a_dask_cluster_does_the_same(pipeline):
    from dask.distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        result = wb.build_folder("onnx", "engines", config="build.toml", executor=client.get_executor())
    assert statuses(result) == STATUSES
    assert "cut short" in result.models[1].findings[0].message


def test_the_panel_has_a_live_row_for_each_model(pipeline):
    panel, seen = FolderPanel("onnx", config="build.toml"), []
    panel._rows.observe(lambda change: seen.append(change.new), "value")
    press(panel, "Build all")
    assert statuses(panel.result) == STATUSES
    assert any('data-model="decoder" data-status="building"' in html and "waiting" in html for html in seen)
    assert "3 built" in text_of(panel)


def test_a_conversion_that_overflows_is_told_and_real_inputs_mend_it():
    text = "(float[2,8] x) => (float[2,8] y) <float gain = {900}> { a = Mul(x, gain) b = Mul(a, a) y = Sqrt(b) }"
    open_text(text).save("loud.onnx")
    status, facts = run("loud.onnx -o loud.engine --precision fp16 --keep-fp32 Softmax")
    assert (status, facts["models"][0]["verdict"]) == (1, "mismatch")
    assert "matches nothing" in facts["models"][0]["findings"][0]["message"]
    np.savez("x.npz", x=noise(2, 8))
    with ThreadPoolExecutor(1) as executor:
        (model,) = wb.build_folder(".", "out", precision="fp16", inputs="x.npz", executor=executor).models
    assert (model.status, model.verdict) == ("built", "match")


def test_flags_are_spelt_as_for_trtexec(chain):
    chain.save("a.onnx")
    assert run("a.onnx -o a.engine --minShapes=x:1x4 --opt-shapes x:[2,4] --max-shapes x:5x4 --no-tf32")[0] == 0
    engine = wb.Engine.open("a.engine")
    assert (engine.shapes[0]["x"][2], engine.settings["tf32"]) == ((5, 4), False)
    assert "no input" in run("a.onnx -o a.engine --shapes z:1x4")[1]["models"][0]["findings"][0]["message"]


def test_a_name_beats_a_glob_and_paths_start_at_the_config():
    (path := Path("settings/build.toml").absolute()).parent.mkdir()
    text = '[models.Net]\r\nOptimization-Level = 5\r\n\r\n[models."n*"]\r\noptimization_level = 1\r\ninputs = "x"\r\n'
    path.write_text(text, "utf-8-sig")
    rule, _ = Config.open(path, trust=False).rule_for(Path("net.onnx"), {})
    assert (rule.optimization_level, rule.inputs) == (5, path.with_name("x"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[defaults]\nprecison = "fp16"', "no key 'precison'. Did you mean 'precision'"),
        ('precision = "fp16"', r"belongs under \[defaults"),
        ('[models.a]\nprecision = "int3"', r"models.a\]: precision can't be 'int3'"),
        ("[models.a.onnx]\nskip = true", "needs quotes"),
        ("[models.a*]", "not valid TOML"),
        ('[models.a]\nshapes = "x:Nx3"', r"models.a\]: shapes can't be read"),
        ('[defaults]\nplugins = ["x.so"]', "trust=True"),
        ("", "no settings"),
        ("version = 2", "version 2"),
    ],
)
def test_a_bad_config_is_explained_before_anything_is_built(pipeline, text, cause):
    Path("build.toml").write_text(text)
    with pytest.raises(wb.InputError, match=cause):
        wb.build_folder("onnx", "engines", config="build.toml")
    assert not Path("engines").exists()


def test_a_name_that_no_model_has_and_a_missed_tolerance_are_told(chain):
    chain.save("onnx/a.onnx")
    result = wb.build_folder("onnx", "out", shapes="imput:1x4", keep_fp32="Softmx", precision="fp16", tolerance=1e-6)
    assert [finding.message.split("'")[1] for finding in result.findings] == ["imput", "Softmx"]
    assert result.summary == "1 built, 1 with the verdict mismatch"
    assert invoke("compare onnx/a.onnx out/a_fp16.engine").exit_code in (0, 3)


def test_a_converted_graph_replaces_no_file_of_the_persons(chain):
    chain.save("a.onnx")
    mine = chain.save("converted/a.onnx").read_bytes()
    (model,) = wb.build_folder("a.onnx", "a.engine", precision="fp16").models
    assert (model.status, "which is yours" in model.findings[0].message) == ("failed", True)
    assert Path("converted/a.onnx").read_bytes() == mine
