"""What is shown belongs to the current model, graph and options, and says what really happened."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from support import halves
from support.graphs import needs_tensorrt, noise, open_text, ops
from support.models import load_function
from support.widgets import cancelling_at, choose, fill, find, marks, press, settle, show, text_of
from workbench.edits import ConvertPrecision, RemoveNode
from workbench_widgets import FolderPanel, Workbench


def signed(self, x):
    return x * 2 if x.numpy().sum() > 0 else -x


def unrolled(self, x):
    return torch.stack([row * 2 for row in x])


@needs_tensorrt
def test_after_a_failed_export_the_doctor_examines_that_export():
    bench = Workbench(load_function(unrolled))
    press(show(bench, "export"), "Export to ONNX")
    press(show(bench, "doctor"), "Diagnose")
    fill(export := show(bench, "export"), Dynamic_axes="x:0=batch")
    assert "have changed since this diagnosis" in text_of(show(bench, "doctor"))
    press(show(bench, "export"), "Export to ONNX")
    doctor = show(bench, "doctor")
    assert (marks(bench)["export"], "No blocker" in text_of(doctor)) == ("✕", False)
    press(doctor, "Diagnose")
    assert ("1 blocker" in text_of(doctor), "diagnose(model, dynamic='x:0=batch')" in text_of(doctor)) == (True, True)
    fill(export, Dynamic_axes="")
    press(doctor, "Diagnose")
    assert ("No blocker" in text_of(doctor), "wb.diagnose(graph)" in text_of(doctor)) == (True, True)


@needs_tensorrt
def test_a_typo_in_the_axes_stops_the_doctor_only_while_it_is_there():
    bench = Workbench(load_function(unrolled))
    fill(export := show(bench, "export"), Dynamic_axes="imgae:0=batch")
    press(export, "Export to ONNX")
    assert "The field “Dynamic axes” of the Export step names 'imgae'" in text_of(export)
    fill(export, Dynamic_axes="")
    press(doctor := show(bench, "doctor"), "Diagnose")
    assert "No blocker" in text_of(doctor)


@needs_tensorrt
def test_the_preview_of_a_fix_that_narrows_says_where_the_graph_is_wrong():
    def forward(self, x):
        return x * len(str(int(x.abs().max() * 4)))

    bench = Workbench(load_function(forward))
    press(doctor := show(bench, "doctor"), "Diagnose")
    fill(doctor, **{"Allow fixes that narrow what the model accepts": True})
    press(doctor, "Fix all")
    assert "The graph is wrong on some of the inputs" in text_of(doctor)
    press(doctor, "Keep")
    assert "match, with limits" in text_of(bench._header)


@needs_tensorrt
def test_build_warns_of_a_mismatch_that_only_the_persons_inputs_show_and_names_the_precision():
    graph, inputs = halves.norm()
    np.savez("loud.npz", **inputs)
    bench = Workbench(wb.Session(graph))
    fill(panel := show(bench, "precision"), Inputs="loud.npz")
    press(panel, "Find precision")
    choose(panel, "square")
    press(panel, "Release")
    press(panel, "Apply")
    press(build := show(bench, "build"), "Build engine")
    assert ("doesn't match the original" in text_of(build), "Engine in fp32 and fp16" in text_of(build)) == (True, True)
    press(bench, "Take it to an engine")
    assert "The graph's verdict is mismatch" in text_of(bench._header)


def test_replay_exports_with_the_recipes_axes():
    first = wb.Session(model := load_function(lambda self, x: x.relu().neg()))
    first.export(dynamic="x:0=batch")
    first.apply(RemoveNode("Relu"))
    first.recipe.save("recipe.json")
    bench = Workbench(model, step="edit")
    assert bench.session.graph.inputs[0].shape == (2, 4)
    press(bench, "Replay")
    assert (bench.session.graph.inputs[0].shape, ops(bench.session.graph)) == (("batch", 4), ["Neg"])
    assert "exported again" in text_of(bench)
    other = wb.Session(model)
    other.export(dynamic="x:0=rows")
    with pytest.warns(UserWarning, match="made with dynamic='x:0=batch'"):
        other.replay(first.recipe)


def test_a_report_states_the_typed_tolerance_and_its_code_repeats_the_verdict(chain):
    session = wb.Session(chain.save("chain.onnx"))
    session.apply(wb.edits.ScaleWeight("gain", 1.1))
    fill(panel := show(Workbench(session), "compare"), Tolerance="0.5")
    press(panel, "Save report")
    assert "The tolerance was set to 0.5." in Path("report.html").read_text()
    exec(session.code(), scope := {})
    assert (scope["result"].verdict, session.compare().verdict) == ("match", "mismatch")


def test_the_inputs_in_the_field_are_those_of_the_verdict(chain):
    np.savez("positive.npz", x=abs(noise(3, 4)) * np.sign(chain.tensor("gain").values))
    bench = Workbench(wb.Session(chain))
    bench.session.apply(wb.edits.RenameNode("flip", "negate"))
    fill(panel := show(bench, "compare"), Inputs="positive.npz")
    assert "not for what the fields below say" in text_of(panel)
    press(panel, "Compare outputs")
    show(bench, "edit")
    bench.session.apply(RemoveNode("clip"))
    text = text_of(show(bench, "compare"))
    assert ("✓ match" in text, "inputs='positive.npz'" in text, "not for what the fields" in text) == (
        True,
        True,
        False,
    )
    assert 'data-standing="mismatch"' in text_of(bench._header)


def test_a_failed_load_does_not_stand_over_the_earlier_models_card(chain):
    bench = Workbench(chain.save("chain.onnx"))
    fill(panel := show(bench, "load"), Model="gone.onnx")
    press(panel, "Load")
    assert ("3 nodes" in text_of(panel), "chain, is still open" in text_of(panel)) == (False, True)
    assert marks(bench)["load"] == "✕"


@needs_tensorrt
def test_a_failed_build_does_not_stand_over_the_earlier_banner_and_keeps_its_options(chain):
    bench = Workbench(wb.Session(chain))
    press(panel := show(bench, "build"), "Build engine")
    assert "Profile 1" in text_of(panel)
    fill(panel, Shapes="x:3")
    press(panel, "Build engine")
    assert (panel.activity.failed, "built, not run" in text_of(panel)) == (True, False)
    bench.session.apply(RemoveNode("clip"))
    assert (find(show(bench, "build"), "Shapes").value, marks(bench)["build"]) == ("x:3", "↻")


@needs_tensorrt
def test_a_cancelled_folder_names_the_engines_that_stay(chain):
    for name in "abc":
        chain.save(f"in/{name}.onnx")
    panel = FolderPanel("in")
    with cancelling_at("Building b.onnx"):
        press(panel, "Build all")
    assert ("are kept: a." in text_of(panel), "Stopped after 1 of 3" in text_of(panel)) == (True, True)


@needs_tensorrt
def test_a_cancelled_build_leaves_no_folder(chain):
    fill(panel := show(Workbench(wb.Session(chain)), "build"), Engine_file="new/deep/model.engine")
    with cancelling_at("Handing the graph to TensorRT"):
        press(panel, "Build engine")
    assert ("Nothing was changed" in text_of(panel), Path("new").exists()) == (True, False)


def test_during_an_edit_the_other_buttons_wait_and_a_late_cancel_is_owned_up_to(chain, monkeypatch):
    bench = Workbench(wb.Session(chain))
    bench.session.apply(wb.edits.RenameNode("flip", "negate"))
    choose(panel := show(bench, "edit"), "clip")
    has_begun, may_end, apply = threading.Event(), threading.Event(), wb.Graph.apply

    def slow_apply(*arguments):
        graph = apply(*arguments)
        has_begun.set()
        may_end.wait(30)
        return graph

    monkeypatch.setattr(wb.Graph, "apply", slow_apply)
    find(panel, "Apply").click()
    has_begun.wait(30)
    assert [find(bench, label).disabled for label in ("Undo", "Save ONNX", "Save work", "Reload")] == [True] * 4
    find(panel, "Cancel").click()
    may_end.set()
    settle(bench)
    assert ("finished before it could be cancelled" in text_of(panel), len(bench.session.history)) == (True, 3)
    assert find(panel, "Apply").disabled, "the selection is gone, and no other edit takes its place"


def test_saved_work_says_that_it_lacks_the_edits_that_wait(chain):
    bench = Workbench(wb.Session(chain))
    choose(panel := show(bench, "edit"), "clip")
    fill(panel, Several_edits_as_one_step=True)
    press(panel, "Add to the step")
    press(bench, "Save work")
    assert "are not in it" in text_of(bench._footer)


def test_opened_work_is_saved_where_it_came_from_without_a_question(chain):
    wb.Session(chain).save("exp1")
    bench = Workbench("exp1")
    bench.session.apply(RemoveNode("clip"))
    settle(bench)
    press(bench, "Save work")
    assert (len(wb.Session.open("exp1").history), Path("my-work").exists()) == (2, False)


def test_work_opens_although_an_undone_steps_code_has_moved(chain):
    Path("rules.py").write_text("def nothing(model):\n    pass\n")
    session = wb.Session(chain)
    session.apply(RemoveNode("clip"))
    session.apply(wb.edits.Transform("rules.py:nothing"))
    session.undo()
    session.save("work")
    Path("rules.py").unlink()
    assert len(Workbench("work", trust=True).session.history) == 2


def test_tables_are_saved_whole_also_for_an_onnx_file(chain):
    press(show(Workbench(chain), "trace"), "Save CSV")
    assert Path("trace.csv").read_text().splitlines()[2].startswith("clip,Relu,")
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    assert '"0, 1"' in wb.trace(wb.load(module, example="1x4")).save_csv("gemms.csv").read_text()


def test_a_graph_in_bf16_is_not_blamed_for_the_runtimes_lack():
    graph = open_text("(float[4] x) => (float[4] y) { y = Tanh(x) }", opset=22).apply(ConvertPrecision("bfloat16"))
    with pytest.raises(wb.RunError, match="no fault of the model") as raised:
        wb.latency(graph)
    assert raised.value.findings[0].node is None
