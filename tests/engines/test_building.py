import contextlib
import shlex
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, open_text

pytestmark = needs_tensorrt

# A creator that makes nothing, with the table of methods that C++ would give an IPluginCreatorV3One.
PLUGIN = """
typedef struct { const char* kind; int major, minor; } Info;
static Info info(void) { return (Info){"PLUGIN CREATOR_V3ONE", 1, 0}; }
static void* nothing(void) { return 0; }
static void* fields(void) { static long none[2]; return none; }
static const char* name(void) { return "NeverUsed"; }
static const char* version(void) { return "1"; }
static const char* space(void) { return ""; }
static void* methods[] = {nothing, info, nothing, nothing, nothing, fields, name, version, space};
static void *creator = methods, *creators[] = {&creator};
void setLoggerFinder(void* finder) {}
void** getCreators(int* count) { *count = 1; return creators; }
"""
# It has no getCreators, and registers a creator while it loads, as REGISTER_TENSORRT_PLUGIN does.
STATIC_PLUGIN = """
int PyGILState_Ensure(void), PyRun_SimpleStringFlags(const char*, void*);
void PyGILState_Release(int);
__attribute__((constructor)) static void enter(void) {
    int state = PyGILState_Ensure();
    PyRun_SimpleStringFlags("import tensorrt_rtx as t; t.get_plugin_registry().load_library('./plugin.so')", 0);
    PyGILState_Release(state);
}
"""
HANGING = """import os, pathlib, signal, threading
pathlib.Path("pid").write_text(str(os.getpid()))
os.kill(os.getppid(), signal.SIGTERM)
threading.Event().wait()
"""


def command_line(process):
    """Give nothing for a process that has ended, whether or not it was waited for."""
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def workers():
    return [child for child in psutil.Process().children(recursive=True) if "engines.worker" in command_line(child)]


def assert_ends(pid):
    """Wait for an orphan's end. Where nothing reaps it, it stays a zombie."""
    deadline = time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
                pytest.fail("The child outlived its parent.")
            time.sleep(0.05)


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
    Path("model.engine").write_bytes(b"vtrt old")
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
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"model.engine": b"vtrt old"}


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


def test_a_time_limit_and_an_interrupt_leave_nothing(classifier_graph, tmp_path, monkeypatch):
    with pytest.raises(wb.BuildError, match="time limit"):
        wb.build(classifier_graph, "model.engine", timeout=0.05)

    def interrupt(activity, done=None):
        if activity == "Building the engine":
            assert workers()
            raise KeyboardInterrupt

    monkeypatch.setattr("workbench.jobs.report", interrupt)
    with pytest.raises(KeyboardInterrupt):
        wb.build(classifier_graph, "model.engine")
    assert (workers(), list(tmp_path.iterdir())) == ([], [])


def test_settings_reach_tensorrt_and_ignored_ones_are_told(classifier_graph):
    plain = wb.build(classifier_graph, "plain.engine")
    options = {"optimization_level": 1, "workspace": "1 GiB", "tf32": False, "timing_cache": "times"}
    engine = wb.build(classifier_graph, "it's.engine", targets="8.6, SM_89", compatibility="Ampere+", **options)
    assert (plain.findings, plain.log) == ((), "")
    assert engine.path.read_bytes() != plain.path.read_bytes()
    assert [finding.message.split()[5] for finding in engine.findings] == ["timing_cache:", "compatibility:"]
    words = shlex.split(engine.command)
    assert {"--saveEngine=it's.engine", "--noTF32", "--memPoolSize=workspace:1024"} < set(words)
    assert {"--computeCapabilities=86,89", "--builderOptimizationLevel=1"} < set(words)
    with pytest.raises(wb.BuildError, match=r"this Gemm: Cannot compile .*Turing"):
        wb.build(classifier_graph, "model.engine", targets="sm75")
    with pytest.raises(wb.BuildError, match=r"no target sm90; it has .*sm86"):
        wb.build(classifier_graph, "model.engine", targets=[90])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimization_level": 6}, "optimization_level can't be '6'"),
        ({"workspace": 2048}, "give a unit"),
        ({"targets": "ampere"}, "no compute capability"),
        ({"plugins": "absent.so"}, "no plugin library"),
    ],
)
def test_bad_settings_are_named(chain, options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.build(chain, "model.engine", **options)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_plugin_library_goes_into_the_engine(chain):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "plugin.so"], input=PLUGIN, text=True, check=True)
    engine = wb.build(chain, "model.engine", plugins="plugin.so")
    assert b"NeverUsed" in engine.path.read_bytes()
    with pytest.raises(wb.InputError, match="trust=True"):
        wb.runners.TensorRT(engine)
    Path("plugin.so").write_text("no library")
    with pytest.raises(wb.BuildError, match=r"can't load .*plugin.so"):
        wb.build(chain, "model.engine", plugins="plugin.so")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_library_that_registers_itself_is_taken_and_must_travel_beside_the_engine(chain):
    for name, code in {"plugin.so": PLUGIN, "static.so": STATIC_PLUGIN, "other.so": "int unrelated;"}.items():
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", name], input=code, text=True, check=True)
    engine = wb.build(chain, "out/model.engine", plugins="static.so", shapes="x:1x4")
    assert [finding.code for finding in engine.findings] == ["plugin-not-embedded"]
    assert f"--staticPlugins={Path.cwd()}/static.so" in engine.command
    shutil.copy("other.so", "out/static.so")
    with pytest.raises(wb.InputError, match="library that it was built with"):
        wb.runners.TensorRT(engine, trust=True).run({"x": np.ones((1, 4))})
    with pytest.raises(wb.BuildError, match="registers no plugin"):
        wb.build(chain, "model.engine", plugins="other.so")


def test_what_tensorrt_changes_is_told():
    text = "(double[4] x, float[2] idle, double[4] w) => (double[4] y) { [scale] y = Mul(x, w) }"
    engine = wb.build(open_text(text, w=np.ones(4)), "model.engine")
    told = " ".join(finding.message for finding in engine.findings)
    for words in ("input x float32", "output y float32", "optional input w", "Nothing reads the input idle", "float64"):
        assert words in told
    assert [str(tensor) for tensor in engine.inputs] == ["x: float32 [4]", "idle: float32 [2]"]


def test_without_a_gpu_an_engine_says_how_to_run_it_elsewhere(chain):
    engine = wb.build(chain, "model.engine")
    if engine._record.builder.gpu:
        pytest.skip("this machine has a GPU")
    result = wb.compare(chain, "model.engine")
    assert (result.verdict, result.outputs) == ("inconclusive", ())
    assert "not run here" in result.candidate
    with pytest.raises(wb.RunError, match=r"(?s)no NVIDIA GPU.*save_outputs"):
        wb.runners.TensorRT(engine).run({"x": np.ones((1, 4))})
    assert not workers()


@pytest.mark.hub
def test_published_models_build():
    from huggingface_hub import hf_hub_download

    assert wb.build(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "a.engine").size > 80e6
    model = wb.load("hf:distilbert/distilbert-base-uncased")
    graph = wb.export(model, dynamic={name: {0: "batch", 1: "length"} for name in model.example})
    engine = wb.build(graph, "b.engine", shapes={"input_ids": ("1x8", "4x64", "8x256")})
    assert engine.shapes[0]["attention_mask"] == ((1, 8), (4, 64), (8, 256))


def test_the_child_ends_when_its_parent_is_killed(classifier_graph):
    classifier_graph.save("model.onnx")
    script = """import os, psutil, workbench as wb
def die(activity, _):
    if activity == "Building the engine":
        print(psutil.Process().children()[0].pid, flush=True)
        os._exit(1)
wb.Job(lambda: wb.build(wb.load("model.onnx"), "model.engine"), on_progress=die).result()"""
    assert_ends(int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).stdout))
    assert not Path("model.engine").exists()


def test_a_child_that_hangs_ends_with_its_parent_too(chain):
    """A real build of this size would end by itself, so here TensorRT's import kills the parent and never returns."""
    chain.save("model.onnx")
    for module in ("tensorrt", "tensorrt_rtx"):
        Path(f"{module}.py").write_text(HANGING)
    script = "import workbench as wb; wb.build('model.onnx', 'model.engine')"
    subprocess.run([sys.executable, "-c", script], check=False)
    assert_ends(int(Path("pid").read_text()))
