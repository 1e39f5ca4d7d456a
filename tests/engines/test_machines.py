"""Which TensorRT builds, and for which GPUs. A GPU here is a STUB driver, and classic TensorRT a STAND-IN."""

import sys
from pathlib import Path

import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text

pytestmark = needs_tensorrt

GEMM = "(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }"
DETECTOR = """(float[1,8,4] boxes, float[1,1,8] scores, float[1,2,8,8] map, float[3,4] rois, float[2,6,1] wave)
    => (int64[n,3] kept, int64[3,m] places, float[3,2,2,2] pooled, float[2,6,2] spectrum) {
    most = Constant<value_ints = [4]>()
    [suppress] kept = NonMaxSuppression(boxes, scores, most)
    [select] places = NonZero(scores)
    batch = Constant<value_ints = [0, 0, 0]>()
    [pool] pooled = RoiAlign<output_height = 2, output_width = 2>(map, rois, batch)
    [fourier] spectrum = DFT(wave)
}"""


def codes(result):
    return [finding.code for finding in result.findings if finding.code != "proposed-profile"]


def test_every_engine_says_which_gpus_it_is_for(chain):
    engine = wb.build(chain, "model.engine", builder="TensorRT-RTX")
    assert "8.6, 8.9, 12.0 and later" in engine.gpus
    assert "not T4, A100, H100" in str(wb.Engine.open("model.engine"))
    assert wb.build(chain, "model.engine").reused
    assert (
        wb.build(chain, "model.engine", targets="8.0, sm120").gpus
        == "compute capability 8.0 (A100), 12.0 (RTX 50 series)"
    )


def test_rtx_builds_for_a_gpu_that_its_default_leaves_out(chain, stand_ins):
    default = wb.build(chain, "model.engine").path.read_bytes()
    stand_ins.gpu("RTX 4090", 89)
    assert wb.build(chain, "model.engine").reused
    stand_ins.gpu("A100", 80)
    engine = wb.build(chain, "model.engine")
    assert (engine.gpus, codes(engine), engine.reused) == ("compute capability 8.0 (A100)", [], False)
    assert engine.path.read_bytes() != default
    assert "--computeCapabilities=80" in engine.command
    assert wb.build(chain, "model.engine").reused


@pytest.mark.parametrize(("name", "capability", "advice"), [("H100", 90, "pip install 'tensorrt"), ("T4", 75, "fp16")])
def test_where_it_cannot_it_says_what_to_install(stand_ins, name, capability, advice):
    stand_ins.gpu(name, capability)
    engine = wb.build(open_text(GEMM, w=noise(64, 64)), "model.engine")
    (finding,) = engine.findings
    assert (finding.code, name in finding.message, advice in finding.fix) == ("other-gpu", True, True)
    assert "8.6, 8.9, 12.0" in engine.gpus


@pytest.mark.parametrize(
    ("capability", "compatibility", "is_portable", "expected"),
    [
        (90, "auto", True, ["compatibility-cost"]),
        (87, "auto", False, []),
        (75, "auto", False, []),
        (90, "none", False, []),
    ],
)
def test_auto_is_ampere_plus_except_on_jetson(chain, stand_ins, capability, compatibility, is_portable, expected):
    stand_ins.gpu(capability=capability)
    stand_ins.classic()
    engine = wb.build(chain, "model.engine", compatibility=compatibility)
    signs = b"AMPERE_PLUS" in engine.path.read_bytes(), "ampere+" in engine.command, "Ampere on" in engine.gpus
    assert (signs, codes(engine)) == ((is_portable,) * 3, expected)
    assert "--stronglyTyped" in engine.command


def test_the_builder_can_be_chosen_in_a_call_a_flag_and_a_config(chain, stand_ins):
    stand_ins.gpu()
    stand_ins.classic()
    builders = [wb.build(chain, "a.engine", builder=name).builder.split()[0] for name in ("auto", "rtx", "tensorrt")]
    assert builders == ["TensorRT", "TensorRT-RTX", "TensorRT"]
    chain.save("onnx/a.onnx")
    Path("build.toml").write_text('[defaults]\nBuilder = "RTX"')
    assert "RTX" in wb.build_folder("onnx", "out", config="build.toml").models[0].engine.builder
    assert "RTX" in report_of("build onnx -o other --builder rtx")["models"][0]["builder"]


@pytest.mark.parametrize(("code", "cause"), [("__version__ = '8.6.1'", "version 8.6.1"), ("import nothing", "nothing")])
def test_an_old_or_broken_classic_is_passed_over(chain, stand_ins, code, cause):
    stand_ins.gpu()
    stand_ins.classic(code)
    engine = wb.build(chain, "model.engine")
    assert (engine.builder.split()[0], codes(engine)) == ("TensorRT-RTX", ["builder-passed-over"])
    with pytest.raises(wb.BuildError, match=cause) as caught:
        wb.build(chain, "model.engine", builder="tensorrt")
    assert codes(caught.value) == ["no-tensorrt"]
    assert cause in {item.name: item for item in wb.environment().abilities}["Build with classic TensorRT"].detail


def test_a_plain_folder_is_no_tensorrt_and_classic_needs_a_gpu(chain, stand_ins):
    Path(sys.path[0], "tensorrt").mkdir()
    assert "Classic TensorRT is not installed" in wb.why_no_tensorrt(builder="tensorrt")
    stand_ins.classic()
    with pytest.raises(wb.BuildError, match="needs a GPU"):
        wb.build(chain, "model.engine", builder="tensorrt")
    assert codes(wb.build(chain, "model.engine")) == []


@pytest.mark.parametrize(
    ("errors", "code", "words"),
    [
        ("API Usage Error (CUDA initialization failure with error: 35.)", "device-unavailable", "CUDA 12.4"),
        ("Cuda Runtime (out of memory)\nCould not find any implementation for node clip.", "out-of-memory", "Stub GPU"),
        ("Error Code 1: Cuda Runtime (an illegal memory access)", "device-unavailable", "illegal memory access"),
    ],
)
def test_a_cuda_error_is_kept_and_blames_no_node(chain, stand_ins, errors, code, words):
    stand_ins.gpu(cuda=12040)
    stand_ins.classic(errors=errors)
    with pytest.raises(wb.BuildError, match=words) as caught:
        wb.build(chain, "model.engine")
    assert [(finding.code, finding.node) for finding in caught.value.findings] == [(code, None)]


def test_the_doctor_separates_what_only_rtx_refuses():
    graph = open_text(DETECTOR)
    refused = {finding.node: finding.message for finding in wb.diagnose(graph, builder="rtx").findings}
    assert [node for node, message in refused.items() if "TensorRT-RTX" not in message] == ["fourier"]
    assert len(refused) == 4
    diagnosis = wb.diagnose(graph, builder="tensorrt")
    assert [finding.node for finding in diagnosis.findings] == ["fourier"]
    for words in ("stood in", "NonMaxSuppression (suppress)", "NonZero (select)", "RoiAlign (pool)"):
        assert words in " ".join(diagnosis.skipped)


def test_converting_for_classic_repairs_the_rest_and_leaves_the_engine_to_a_kit():
    open_text(DETECTOR).save("model.onnx")
    report = report_of("convert model.onnx -o out --builder tensorrt")
    assert (report["status"], report["engine"], len(report["applied"])) == (0, None, 1)
    assert "workbench bundle" in report["skipped"][-1]
    assert wb.load("out/model.onnx").find("RoiAlign")


def test_env_says_what_works_and_what_to_install(stand_ins):
    def abilities():
        report = report_of("env")
        return report["gpu"], {item["name"]: item["works"] or item["fix"] for item in report["abilities"]}

    gpu, found = abilities()
    assert gpu.startswith("none")
    assert found["Export PyTorch models"] is found["Build with TensorRT-RTX"] is True
    assert "bundle" in found["Run engines"]
    stand_ins.gpu("H100", 90)
    gpu, found = abilities()
    assert gpu == "H100, of compute capability 9.0, with a driver for CUDA 13.0"
    assert found["Run engines"] == found["Build with classic TensorRT"] == "pip install 'tensorrt>=10,<12'"
    stand_ins.classic()
    assert abilities()[1]["Run engines"] is True


def test_an_overwritten_onnxruntime_gpu_gets_the_command_that_mends_it(chain, stand_ins):
    (info := Path(sys.path[0], "onnxruntime_gpu-1.31.1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.31.1\n")
    command = "pip install --force-reinstall --no-deps onnxruntime-gpu==1.31.1"
    assert command in repr(wb.environment())
    with pytest.raises(wb.RunError, match=command):
        wb.runners.OnnxRuntime(chain, provider="CUDA")
