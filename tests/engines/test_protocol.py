"""What the parent and the worker say to each other."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from workbench.engines import worker_process
from workbench.engines.worker import protocol
from workbench.options.build import BuildSettings


@pytest.mark.parametrize(
    "event",
    [
        protocol.Started("tensorrt", "10.1", protocol.Device("A GPU", 86)),
        protocol.Started("tensorrt_rtx", "1.1", None),
        protocol.Parsed([protocol.ParsedTensor("x", "FLOAT", [-1, 3])], []),
        protocol.Logged("two\nlines", is_error=True),
        protocol.Built(["a.so"], ignores_gpu=False),
    ],
)
def test_an_event_takes_one_line_and_comes_back_equal(event):
    (line,) = protocol.encode_event(event).splitlines()
    assert protocol.decode_event(line) == event


def test_reading_a_build_request_imports_nothing_slow():
    settings = BuildSettings(tf32=False, workspace="1GiB", timing_cache="times", shapes="x:1x8")
    task = protocol.BuildTask(["tensorrt"], Path("a"), Path("b"), Path("c"), settings, settings.shapes)
    script = """import sys
from workbench.engines.worker import protocol, server
settings = protocol.decode_request(sys.stdin.buffer.readline()).settings
print(settings.tf32, settings.workspace, *{"pydantic", "numpy", "onnx", "onnx_ir", "torch"} & sys.modules.keys())"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=protocol.encode_request(task), text=True)
    assert printed.split() == ["False", str(2**30)]


def test_a_dead_pipe_is_no_error_even_as_windows_reports_it(monkeypatch):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    with worker_process.WorkerProcess(protocol.ProbeTask([])) as worker:
        assert worker.transcript().exit_status == 0
        monkeypatch.setattr(worker_process, "encode_request", refuse)
        worker.send(protocol.ProbeTask([]))
        assert worker.wait_for(protocol.Started) is None


def test_no_thread_of_the_worker_waits_on_the_standard_input(stand_ins):
    """On Windows, NumPy's first import would then hang."""
    stand_ins.gpu()
    stand_ins.classic("import os; __version__ = f'10.{os.path.samestat(os.fstat(0), os.stat(os.devnull))}'")
    with worker_process.WorkerProcess(protocol.ProbeTask(["tensorrt"])) as worker:
        assert worker.wait_for(protocol.Started).version == "10.True"
