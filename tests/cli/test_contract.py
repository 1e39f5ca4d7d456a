"""Whatever goes wrong, --json gives one object, and status 1 is kept for a mismatch or a blocker."""

import json
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
NOISY = """import atexit, ctypes, os, torch
os.system("echo from a child")
ctypes.CDLL(None).puts(b"from C")
atexit.register(print, "at the exit")
def make():
    return torch.nn.Linear(3, 4)
"""


def start(line, **options):
    command = [sys.executable, "-m", "workbench", *line.split(), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def outcome_of(process):
    output, errors = process.communicate(timeout=120)
    report = json.loads(output)
    assert (report["status"], "Traceback" in errors) == (process.returncode, False)
    return report


@pytest.mark.parametrize(
    "line",
    [
        "compare a.onnx",
        "compare a.onnx a.onnx --no-such-flag",
        "no-such-command",
        "convert a.onnx",
        "convert a.onnx -o out --opset many",
        "compare a.onnx a.onnx --inputs damaged.npz",
        "compare a.onnx a.onnx --csv notes.txt",
        "compare a.onnx a.onnx --report notes.txt/a.html",
        "inspect notes.txt",
        "replay notes.txt a.onnx -o b.onnx",
        "replay other.json a.onnx -o b.onnx",
        "inspect quits.py:Net --example 1x3",
        pytest.param("build notes.txt -o a.engine", marks=needs_tensorrt),
        pytest.param("build a.onnx -o a.engine --shapes q:1x2", marks=needs_tensorrt),
    ],
)
def test_bad_input_has_status_2_and_an_error(chain, line):
    chain.save("a.onnx")
    Path("notes.txt").write_text("mine")
    Path("quits.py").write_text("import torch\nclass Net(torch.nn.Module):\n    def forward(self, x): raise SystemExit")
    np.savez_compressed("damaged.npz", x=noise(64))
    data = bytearray(Path("damaged.npz").read_bytes())
    data[55] = 0xFF
    Path("damaged.npz").write_bytes(data)
    other = wb.Session(open_text("(float[2] x) => (float[2] y) { [last] y = Abs(x) }"))
    other.apply(wb.edits.RenameNode("last", "end"), check=False)
    other.recipe.save("other.json")
    report = report_of(line)
    assert (report["status"], bool(report["error"])) == (2, True)


def test_a_tilde_that_is_no_home_is_a_plain_name(chain):
    chain.save("a.onnx")
    assert report_of("compare a.onnx a.onnx --csv ~results/a.csv")["status"] == 0
    assert Path("~results/a.csv").is_file()


def test_what_a_model_prints_stays_out_of_the_json():
    Path("net.py").write_text(NOISY)
    assert outcome_of(start("inspect net.py:make --example 1x3"))["status"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "(float[30000,30000] x) => (float[30000,30000] y) { y = Relu(x) }",
        "(float[1] x) => (float[2] y) { s = Constant<value_ints = [2, 900000000]>() a = Expand(x, s) "
        "axes = Constant<value_ints = [1]>() y = ReduceMax<keepdims = 0>(a, axes) }",
    ],
    ids=["the inputs", "an inner tensor"],
)
def test_too_little_memory_is_no_mismatch(text):
    open_text(text).save("large.onnx")
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))  # noqa: E731
    report = outcome_of(start("compare large.onnx large.onnx", preexec_fn=limit))
    assert (report["status"], report["findings"][-1]["code"]) == (2, "out-of-memory")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_prints_its_object(sent):
    Path("net.py").write_text("import pathlib, time\npathlib.Path('started').touch()\ntime.sleep(120)\n")
    process = start("inspect net.py:make", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not Path("started").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(sent)
    report = outcome_of(process)
    assert (report["status"], report["findings"][0]["code"]) == (130, "cancelled")


def test_convert_keeps_its_input_and_files_that_are_not_its_own(chain):
    chain.save("model.onnx")
    Path("report.html").write_text("mine")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    report = report_of("convert model.onnx --fp16 -o .")
    assert report["status"] == 2
    assert [finding["message"].split()[0] for finding in report["findings"]] == ["model.onnx", "report.html"]
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    assert report_of("convert model.onnx -o . --overwrite")["status"] == 0
    assert "being converted" in report_of("convert ./model.onnx -o .")["error"]
    chain.save("other/model.onnx")
    assert "earlier conversion" in report_of("convert model.onnx -o other")["error"]
    assert report_of("convert other/model.onnx -o .")["status"] == 0


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("b.onnx", "inspect b.onnx"),
        ("a.onnx.data", "inspect a.onnx"),
        ("x.npz", "compare a.onnx a.onnx --inputs x.npz"),
        ("x.npz", "compare a.onnx x.npz"),
        ("a.engine", "compare a.onnx a.engine"),
        ("r.json", "replay r.json a.onnx -o b.onnx"),
        ("b.toml", "build a.onnx -o out --config b.toml"),
        ("w.pt", "inspect net.py:make --weights w.pt"),
        ("c.yaml", "inspect net.py:make --config c.yaml"),
        ("x.npy", "inspect net.py:make --example x.npy"),
        ("x.png", "inspect net.py:make --example x.png"),
        ("net.py", "inspect net.py:make"),
        ("config.json", "inspect ."),
    ],
)
def test_a_git_lfs_pointer_is_named_as_one(name, line):
    graph = open_text("(float[2,32] x) => (float[2,32] y) { y = MatMul(x, w) }", w=noise(32, 32))
    graph.save("a.onnx", external_data=True)
    Path("net.py").write_text("import torch\ndef make(width=3): return torch.nn.Linear(width, 4)\n")
    Path(name).write_text(POINTER)
    report = report_of(line)
    assert (report["status"], f"{name} is a Git LFS pointer" in report["error"]) == (2, True)
