"""The editor's forms, with no browser."""

import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from support.graphs import BRANCHES, long_chain, open_function, open_proto, open_text, ops, run
from support.widgets import choose, drawn, explorers, fill, find, press, settle, show, text_of
from workbench.edits.edit import EDITS
from workbench.exploring import GraphMap
from workbench_widgets import Workbench
from workbench_widgets.views.edit_forms import forms_for


def editor(graph):
    return show(Workbench(wb.Session(graph)), "edit")


def test_every_edit_has_a_form_whose_fields_are_its_arguments(classifier_graph):
    graph = classifier_graph.apply(
        wb.edits.InsertNode(classifier_graph.nodes[0].outputs[0], "Own", domain="trt", name="own"),
        wb.edits.AddOutput(classifier_graph.nodes[2].outputs[0]),
    )
    tensors = [*graph.inputs, *graph.weights, *(item for node in graph.nodes for item in node.outputs)]
    selections = [("node", node.name) for node in graph.nodes] + [("tensor", item.name) for item in tensors]
    forms = [
        form for selection in [*selections, ("query", "op:Conv")] for form in forms_for(GraphMap(graph), selection)
    ]
    assert {form.edit for form in forms} == set(EDITS.values()) - {wb.edits.Quantize}  # made by the Precision step
    for form in forms:
        assert {*form.fixed, *(field.argument for field in form.fields({}))} <= form.edit.__dataclass_fields__.keys()


@pytest.mark.parametrize(
    ("query", "fields", "code"),
    [
        ("clip", {"Edit": "Change the operator", "Operator": "Abs"}, "ChangeOp('clip', 'Abs')"),
        ("scale", {"Edit": "Rewire an input", "Input": "1: x"}, None),
        ("gain", {"Edit": "Set the values", "Values": "[4, 3, 2, 1]"}, "SetWeight('gain', [4, 3, 2, 1])"),
        ("x", {"Axis": "0 (now N)", "Size": " 3 "}, "SetDimension('x', 0, 3)"),
        ("scaled", {"Operator": "Add", "More_inputs": "0.5"}, "InsertNode('scaled', 'Add', inputs=[0.5])"),
        ("op:*e*", {}, "RemoveNode('op:*e*')"),
    ],
)
def test_a_form_makes_its_edit(chain, query, fields, code):
    panel = editor(chain)
    choose(panel, query)
    fill(panel, **fields)
    press(panel, "Apply")
    assert (f"wb.edits.{code})" if code else "Fill in the field “Read from”") in text_of(panel)


def test_several_edits_go_in_as_one_step_and_a_refused_step_can_be_mended(chain):
    panel = editor(chain)
    choose(panel, "clip")
    find(panel, "Several edits as one step").value = True
    fill(panel, Edit="Change the operator", Operator="Max")
    press(panel, "Add to the step")
    fill(panel, Edit="Rewire an input", Read_from="floor")
    press(panel, "Add to the step")
    press(panel, "Apply all")
    assert "floor" in text_of(panel.activity)
    press(panel, "Drop the last")
    fill(panel, Edit="Graph: add a weight", Name="floor", Values="[[1, 1, 1, 1]]")
    press(panel, "Add to the step")
    fill(panel, Edit="Rewire an input", Read_from="floor")
    press(panel, "Add to the step")
    press(panel, "Apply all")
    assert [len(step.edits) for step in panel.desk.session.history] == [0, 3]
    assert run(panel.desk.session.graph, x=np.zeros((1, 4), "f"))["y"].tolist() == [[-1] * 4]


def test_every_step_gets_its_verdict_and_the_last_its_changes(chain):
    session = wb.Session(chain)
    session.apply(wb.edits.RenameNode("flip", "negate"), check=False)
    session.apply(wb.edits.RemoveNode("clip"), check=False)
    panel = show(Workbench(session), "edit")
    settle(panel)
    assert [step.comparison.verdict for step in session.history[1:]] == ["match", "mismatch"]
    assert "removed clip (Relu)" in text_of(panel)


@pytest.mark.parametrize(
    ("make", "node", "part"),
    [(lambda: open_text(BRANCHES), "clip", "choose/then_branch"), (open_function, "shift", "local.Shift()")],
)
def test_the_view_follows_the_selection_into_a_body(make, node, part):
    panel = editor(make())
    choose(panel, f"name:{node}")
    assert explorers(panel)[0].graph_map.root.block(part).nodes.count(node) == 1
    assert node in drawn(explorers(panel)[0])
    press(panel, "Apply")
    assert node not in [item.name for item in panel.desk.session.graph.bodies[part]]


def test_a_large_graph_stays_unfolded_around_a_node_that_is_removed():
    panel = editor(open_proto(long_chain(700)))
    choose(panel, "n400")
    press(panel, "Apply")
    boxes = drawn(explorers(panel)[0])
    assert boxes["n401"]["tints"] == ["changed"]
    assert len(boxes) < 120


def test_a_recipe_is_saved_replayed_and_written_as_a_script(chain):
    panel = editor(chain)
    panel.desk.session.apply(wb.edits.RemoveNode("clip"))
    press(panel, "Save recipe")
    press(panel, "Save script")
    other = editor(chain)
    press(other, "Replay")
    subprocess.run([sys.executable, "recipe.py", chain.save("in.onnx"), "out.onnx"], check=True)
    assert ops(other.desk.session.graph) == ops(wb.load("out.onnx")) == ["Mul", "Neg"]
