"""Random actions on the panels. After each, what is shown is held to a record that the test keeps by itself."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from support.graphs import needs_tensorrt, noise, run
from support.widgets import cancelling_at, choose, drawn, explorers, fill, find, marks, press, settle, show, text_of
from workbench_widgets import Workbench

NET = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x @ torch.eye(4).roll(1, 0)).sin().neg() * {gain}
"""
# The nodes that can be removed, each of which changes the result.
NODES = ("Relu", "Sin", "Neg")
AXES = {"": "[2, 4]", "x:0=batch": "[batch, 4]", "x:0=rows": "[rows, 4]"}
STEPS = ("export", "doctor", "edit", "precision", "build", "compare")
FAILING_AXES = ("x:1=width", "y:0=batch")


class Walk:
    """Does to a widget what a person might, and notes what must follow."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.gain_on_disk = self.gain = 2
        Path("net.py").write_text(NET.format(gain=2))
        self.bench = Workbench("net.py:Net", example="2x4")
        self.axes = None  # of the export, if there is one
        self.typed = ""
        self.removed, self.undone = [], []
        self.saved = None
        self.engine_for = self.diagnosis_for = None
        self.done = []

    @property
    def graph(self):
        return None if self.axes is None else self.bench.session.graph

    def step(self):
        actions = [self.load, self.export, self.export, self.fail, self.change_the_code, self.reload]
        if self.graph:
            actions += [self.edit, self.edit, self.undo, self.redo, self.cancel, self.save, self.reopen]
            actions += [self.diagnose, self.build, self.save_onnx]
        action = self.random.choice(actions)
        self.done.append(action.__name__)
        action()
        settle(self.bench)
        self.check()

    def load_source(self, source, **fields):
        fill(panel := show(self.bench, "load"), Model=source, **fields)
        press(panel, "Load")
        if "Press Load again" in text_of(panel):
            press(panel, "Load")

    def load(self):
        self.load_source("net.py:Net", Example_inputs="2x4")
        self.gain, self.axes, self.removed, self.undone = self.gain_on_disk, None, [], []

    def export(self):
        self.typed = self.axes = self.random.choice(list(AXES))
        fill(panel := show(self.bench, "export"), Dynamic_axes=self.typed)
        press(panel, "Export to ONNX")
        assert not panel.activity.failed, text_of(panel.activity)
        self.undone = []

    def fail(self):
        fill(panel := show(self.bench, "export"), Dynamic_axes=self.random.choice(FAILING_AXES))
        press(panel, "Export to ONNX")
        assert panel.activity.failed
        assert ("✓ match" in text_of(panel)) == ("The earlier export is kept" in text_of(panel)) == bool(self.graph)
        self.typed = self.axes or ""
        fill(panel, Dynamic_axes=self.typed)
        if self.graph:
            press(panel, "Export to ONNX")
            self.undone = []

    def change_the_code(self):
        self.gain_on_disk += 1
        Path("net.py").write_text(NET.format(gain=self.gain_on_disk))
        self.bench._desk.look_at_files()  # as the widget does by itself once a browser shows it

    def reload(self):
        press(self.bench, "Reload")
        assert "Reloaded." in text_of(self.bench)
        assert ("1 node changed" in text_of(self.bench._header)) == bool(self.graph and self.gain != self.gain_on_disk)
        self.gain, self.undone = self.gain_on_disk, []

    def edit(self):
        left = [node for node in NODES if node not in self.removed]
        if left:
            self.removed.append(self.random.choice(left))
            choose(panel := show(self.bench, "edit"), self.removed[-1])
            press(panel, "Apply")
            self.undone = []

    def undo(self):
        if self.removed:
            press(self.bench, "Undo")
            self.undone.append(self.removed.pop())

    def redo(self):
        if self.undone:
            press(self.bench, "Redo")
            self.removed.append(self.undone.pop())

    def cancel(self):
        graph, files = self.graph, set(Path().rglob("*"))
        with cancelling_at(self.random.randint(1, 4)):
            press(self.bench, self.random.choice(["Reload", "Take it to an engine"]))
        assert "Nothing was changed" in text_of(self.bench)
        assert (self.graph, set(Path().rglob("*"))) == (graph, files)

    def save(self):
        folder = f"work-{len(self.done)}"
        fill(self.bench, Work_folder=folder)
        press(self.bench, "Save work")
        self.saved = folder, self.gain, self.axes, list(self.removed), list(self.undone)

    def reopen(self):
        if self.saved and self.saved[1] == self.gain_on_disk:
            folder, self.gain, self.axes, removed, undone = self.saved
            self.load_source(folder, Trust_it_to_run_code=True)
            self.removed, self.undone, self.typed = list(removed), list(undone), self.axes
            assert find(self.bench, "Work folder").value == folder

    def diagnose(self):
        press(show(self.bench, "doctor"), "Diagnose")
        self.diagnosis_for = self.graph

    def build(self):
        fill(panel := show(self.bench, "build"), Optimization="0", Engine_file=f"{len(self.done)}.engine")
        press(panel, "Build engine")
        self.engine_for = [*(self.engine_for or []), self.graph]

    def save_onnx(self):
        press(panel := show(self.bench, "edit"), "Save ONNX")
        assert "Saved edited" in text_of(panel)
        self.saved_onnx_for = self.graph

    def check(self):
        export = show(self.bench, "export")
        header, graph = text_of(self.bench._header), self.graph
        assert find(export, "Dynamic axes").value == self.typed
        assert ("Press Reload" in header) == (self.gain != self.gain_on_disk) == (marks(self.bench)["load"] == "↻")
        assert find(self.bench, "Undo").disabled == (not self.removed)
        assert find(self.bench, "Redo").disabled == (not self.undone)
        assert f"x: float32 {AXES[self.axes or '']}" in header
        if graph is None:
            assert "not exported yet" in header
            assert [step for step in STEPS if "data-verdict" in text_of(show(self.bench, step))] == []
            return
        verdict = "match" if self.is_right(graph) else "mismatch"
        assert verdict == ("mismatch" if self.removed else "match")
        assert f'data-standing="{verdict}"' in header
        edit = text_of(editor := show(self.bench, "edit"))
        assert set(drawn(explorers(editor)[0])) == {node.name for node in graph.nodes}
        assert re.findall(r"<span>Remove (\w+)", edit) == self.removed
        assert "Saved edited" not in edit or graph is self.saved_onnx_for
        for text in (edit, text_of(show(self.bench, "compare"))):
            assert re.findall(r'data-verdict="(\w+)"', text) == [verdict]
        build, has_engine = text_of(show(self.bench, "build")), graph in (self.engine_for or [])
        assert ("built, not run here" in build) == (marks(self.bench).get("build") == "✓") == has_engine
        assert ("doesn't match" in build) == (verdict == "mismatch")
        doctor = text_of(show(self.bench, "doctor"))
        assert ("No blocker" in doctor) == (marks(self.bench).get("doctor") == "✓") == (graph is self.diagnosis_for)

    def is_right(self, graph):
        x = noise(2, 4)
        expected = -torch.relu(torch.from_numpy(x).roll(-1, 1)).sin() * self.gain
        return np.allclose(run(graph, x=x)["output"], expected, atol=1e-5)


@needs_tensorrt
@pytest.mark.parametrize("seed", range(2))
def test_what_is_shown_belongs_to_the_current_state(seed):
    walk = Walk(seed)
    try:
        for _ in range(40):
            walk.step()
    finally:
        print(walk.done)
        walk.bench.close()
