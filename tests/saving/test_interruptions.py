"""Each save of several files is stopped at each of its file operations in turn, in a forked process."""

import errno
import itertools
import json
import os
import runpy
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text
from workbench.edits import ChangeOp, ScaleWeight, SetWeight
from workbench.runners.ort import reproduce

PRODUCT = "(float[2,32] x) => (float[2,32] y) { [mix] a = MatMul(x, w) [clip] y = Relu(a) }"
OPERATIONS = ("open", "os.rename", "os.remove", "os.mkdir", "os.chmod", "os.utime", "shutil.copyfile")
FINISHED, FAILED = 0, 3
PLACE = Path("place")


def kill(_):
    os.kill(os.getpid(), signal.SIGKILL)


def press_ctrl_c(times):
    if not times:
        raise KeyboardInterrupt


def fill_disk(_):
    raise OSError(errno.ENOSPC, "No space left on device")


def run_stopped(save, stop, moment, operations=OPERATIONS):
    """Save in a child, and call `stop` at its file operations from `moment` on. Return whether it got that far."""
    child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (FINISHED, FAILED, -signal.SIGKILL)
        return status != FINISHED
    seen = []

    def listen(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in operations and not is_read and PLACE.name in str(arguments[0]):
            seen.append(event)
            if len(seen) > moment:
                stop(len(seen) - moment - 1)

    status = 1
    try:
        sys.addaudithook(listen)
        try:
            save()
        except (KeyboardInterrupt, wb.InputError):
            assert len(seen) > moment
        status = FAILED if len(seen) > moment else FINISHED
    finally:
        os._exit(status)


def session_of(version):
    graph = open_text(PRODUCT, w=noise(32, 32))
    session = wb.Session(graph.save(f"source{version}.onnx", external_data=True))
    session.apply(SetWeight("w", noise(32, 32) * version), ChangeOp("clip", ["Relu", "Tanh"][version - 1]), check=False)
    return session


def describe(graph):
    return graph.node("clip").op_type, float(graph.tensor("w").values.sum())


class Model:
    def __init__(self, version):
        self.graph = session_of(version).graph

    def save(self):
        self.graph.save(PLACE / "a.onnx", external_data=True)

    @staticmethod
    def read():
        """As another program does, which completes no save."""
        model = onnx.load(PLACE / "a.onnx")
        return model.graph.node[-1].op_type, float(onnx.numpy_helper.to_array(model.graph.initializer[0]).sum())


class Script:
    def __init__(self, version):
        self.recipe = session_of(version).recipe

    def save(self):
        self.recipe.save_script(PLACE / "fix.py")

    @staticmethod
    def read():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["fix.py", "source1.onnx", "result.onnx"])
            return describe(runpy.run_path(str(PLACE / "fix.py"))["graph"])


class Work:
    def __init__(self, version):
        self.session = wb.Session(session_of(version).graph)
        self.session.apply(ScaleWeight("w", 3 + version), check=False)

    def save(self):
        self.session.save(PLACE, overwrite=True)

    @staticmethod
    def read():
        graph = wb.Session.open(PLACE).graph
        return describe(graph), graph.findings


class Engine:
    def __init__(self, version):
        self.graph = session_of(version).graph

    def save(self):
        wb.build(self.graph, PLACE / "a.engine")

    @staticmethod
    def read():
        assert wb.Engine.open(PLACE / "a.engine").size
        return json.loads((PLACE / "a.engine.json").read_text())["model_hash"]


class Reproducer:
    def __init__(self, version):
        graph = session_of(version).graph
        self.comparison = wb.compare(graph, graph.apply(ScaleWeight("w", 2)), layers=True)

    def save(self):
        self.comparison.save_reproducer(PLACE)

    @staticmethod
    def read():
        reproduce.finish_saving(PLACE)
        recorded = np.load(PLACE / "recorded.npz")["1.npy"]
        return float(wb.load(PLACE / "part.onnx").tensor("w").values.sum()), float(recorded.sum())


def check_every_moment(kind, stop, operations=OPERATIONS):
    old, new = kind(1), kind(2)
    new.save()
    expected = [kind.read()]
    old.save()
    expected.insert(0, kind.read())
    assert expected[0] != expected[1]
    names = sorted(PLACE.iterdir())
    shutil.copytree(PLACE, "old")
    outcomes = []
    for moment in itertools.count():
        shutil.rmtree(PLACE)
        shutil.copytree("old", PLACE, copy_function=shutil.copy)
        was_stopped = run_stopped(new.save, stop, moment, operations)
        outcomes.append(expected.index(kind.read()))
        wb.Recipe().save(PLACE / "next.json").unlink()
        assert sorted(PLACE.iterdir()) == names
        assert expected.index(kind.read()) >= outcomes[-1]
        if not was_stopped:
            break
    return outcomes


@pytest.mark.parametrize("stop", [kill, press_ctrl_c, fill_disk])
@pytest.mark.parametrize("kind", [Model, Script, Work])
def test_the_place_is_old_or_new_and_the_next_save_clears_up(kind, stop):
    outcomes = check_every_moment(kind, stop)
    assert (outcomes[0], outcomes[-1]) == (0, 1)
    assert len(outcomes) > 15


@pytest.mark.parametrize("kind", [Reproducer, pytest.param(Engine, marks=needs_tensorrt)])
def test_slower_saves_survive_a_kill_at_each_rename(kind):
    assert len(check_every_moment(kind, kill, ["os.rename"])) > 2


def test_a_killed_save_does_not_replace_what_the_person_put_there_later():
    Model(1).save()
    assert run_stopped(Model(2).save, kill, 1, ["os.rename"])
    open_text("(float[2] x) => (float[2] y) { y = Abs(x) }").save("mine.onnx").replace(PLACE / "a.onnx")
    assert [node.op_type for node in wb.load(PLACE / "a.onnx").nodes] == ["Abs"]


def test_a_journal_moves_nothing_out_of_its_folder():
    Model(1).save()
    (PLACE / ".0123456789ab.0.partial").write_text("import os")
    (PLACE / ".0123456789ab.journal.partial").write_text('[[".0123456789ab.0.partial", "../outside.py", null]]')
    wb.load(PLACE / "a.onnx")
    assert not Path("outside.py").exists()


@pytest.mark.parametrize("kind", [Model, Work])
def test_a_reader_beside_two_saving_processes_sees_only_whole_saves(kind):
    versions, whole = [kind(1), kind(2)], []
    read = kind.read if kind is Work else lambda: describe(wb.load(PLACE / "a.onnx"))
    for version in versions:
        version.save()
        whole.append(read())
    children = []
    for version in versions:
        child = os.fork()
        if not child:
            status = 1
            try:
                for _ in range(25):
                    version.save()
                status = 0
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(status)
        children.append(child)
    try:
        assert all(read() in whole for _ in range(40))
    finally:
        statuses = [os.waitpid(child, 0)[1] for child in children]
    assert (statuses, read() in whole) == ([0, 0], True)
    assert not list(PLACE.glob(".*"))


def test_a_save_that_is_going_on_keeps_its_files_and_is_checked_again_at_its_end(monkeypatch):
    from workbench.graphs.io import writer

    real = writer.write_single_file

    def write_and_let_another_save(*arguments):
        real(*arguments)
        other = threading.Thread(target=wb.Recipe().save, args=[name])
        other.start()
        other.join()

    graph = session_of(1).graph
    monkeypatch.setattr(writer, "write_single_file", write_and_let_another_save)
    name = "other.json"
    assert wb.load(graph.save("a.onnx", external_data=False)).nodes
    name = "b.onnx"
    with pytest.raises(wb.InputError, match="not an ONNX file"):
        graph.save("b.onnx", external_data=False)
