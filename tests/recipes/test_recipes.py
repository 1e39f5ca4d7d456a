import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import torch
from onnxscript.rewriter.rules.common import fuse_batchnorm_into_conv_rule

import workbench as wb
from support.graphs import assert_same, noise, open_text, ops, run, run_file
from workbench import edits

SAMPLES = Path(__file__).parents[1] / "samples"
X, SLOPE = noise(2, 4), 0.5


def negated_relu(op, x):
    return op.Neg(op.Relu(x))


def leaky(op, x):
    return op.LeakyRelu(x, alpha=SLOPE)


def double_gain(model: ir.Model):
    model.graph.initializers["gain"].const_value.numpy()[:] *= np.float32(2)


def recorded(graph, *steps):
    session = wb.Session(graph)
    for step in steps:
        session.apply(*step if isinstance(step, list) else [step], check=False)
    return session


def run_script(path, graph, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(path), str(graph.save("in.onnx")), "out.onnx"])
    runpy.run_path(str(path))
    return wb.load("out.onnx")


def test_own_code_is_an_edit_that_needs_trust_to_come_back(chain, monkeypatch):
    session = recorded(chain, edits.Rewrite(negated_relu, replacement=leaky), edits.Transform(double_gain))
    assert (ops(session.graph), chain.tensor("gain").values.tolist()) == (["Mul", "LeakyRelu"], [1, 2, 3, 4])
    expected = run(session.graph, x=X)
    np.testing.assert_allclose(expected["y"], np.maximum(X, X / 2) * [2, 4, 6, 8], rtol=1e-6)
    with pytest.raises(wb.LoadError, match=r"Step 1 of r\.json .* only with trust=True"):
        wb.Recipe.open(session.recipe.save("r.json"))
    assert_same(expected, run(wb.Recipe.open("r.json", trust=True).replay(chain), x=X))
    assert_same(expected, run(run_script(session.recipe.save_script("r.py"), chain, monkeypatch), x=X))


def test_a_librarys_rule_is_found_again_and_its_nodes_keep_their_line(classifier_graph):
    session = recorded(classifier_graph, edits.Rewrite(fuse_batchnorm_into_conv_rule))
    replayed = wb.Recipe.open(session.recipe.save("r.json"), trust=True).replay(classifier_graph)
    assert ("BatchNormalization" in ops(replayed), all(node.source for node in replayed.nodes)) == (False, True)
    assert session.compare().verdict == "match"


def test_own_code_that_fails_leads_to_its_line_and_changes_nothing(chain):
    Path("bad.py").write_text(
        "def dangle(model):\n    model.graph.remove(model.graph[1])\ndef fail(model):\n    1 / 0\n"
    )
    with pytest.raises(wb.EditError, match=r"(?s)division by zero.*bad\.py:4"):
        chain.apply(edits.Transform("bad.py:fail"))
    with pytest.raises(wb.EditError, match="left positive in use"):
        chain.apply(edits.Transform("bad.py:dangle"))
    with pytest.raises(wb.EditError, match="matches nowhere"):
        chain.apply(edits.Rewrite(fuse_batchnorm_into_conv_rule))
    assert ops(chain) == ["Mul", "Relu", "Neg"]


def test_arrays_odd_numbers_and_hostile_names_come_back(chain, monkeypatch):
    name = "'); import os; os.mkdir('ran') #\n\"\"\""
    big = noise(100, 4)
    session = recorded(
        chain,
        edits.RenameNode("clip", name),
        [edits.ChangeOp(name, "Clip"), edits.AddWeight("low", -np.inf), edits.RewireInput(name, 1, "low")],
        edits.InsertNode("x", "Concat", inputs=[big], attributes={"axis": 0}),
        edits.SetWeight("gain", np.float16([np.inf, 1, 2, 3])),
    )
    reopened = wb.Recipe.open(session.recipe.save("r.json"))
    assert reopened == session.recipe
    json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)
    for graph in (reopened.replay(chain), run_script(reopened.save_script("r.py"), chain, monkeypatch)):
        assert not wb.diff(session.graph, graph)
    assert not Path("ran").exists()


@pytest.mark.parametrize("exporter", ["default", "legacy"])
def test_a_recipe_fits_a_re_export_with_new_weights(exporter):
    session = wb.Session("demo:vae")
    session.export(exporter=exporter, dynamic={"latent": {0: "batch"}})
    key = session.graph.find("attention.key/MatMul")[0]
    session.apply(edits.ScaleWeight("attention.key.bias", 0), edits.RenameNode(key, "key"), edits.SimplifyAttention())
    retrained = wb.Session("demo:vae")
    for weight in retrained.model.module.parameters():
        weight.data += torch.randn_like(weight) / 20
    # A key's bias shifts all scores of a row alike, so the results stay.
    assert retrained.replay(wb.Recipe.open(session.recipe.save("r.json"))).verdict == "match"
    assert (ops(retrained.graph), retrained.graph.inputs[0].shape[0]) == (ops(session.graph), "batch")


def two_products(first, second, names=("p", "q")):
    text = f"""(float[4, 4] x) => (float[4, 4] y) {{ [{names[0]}] a = MatMul(x, {first})
        [{names[1]}] b = MatMul(x, {second})
        t = Transpose(b) y = MatMul(a, t) }}"""
    return open_text(text, **{first: noise(4, 4), second: noise(4, 4, seed=1)})


@pytest.mark.parametrize(
    ("edit", "other", "cause"),
    [
        (edits.ScaleWeight("val_2", 2), ("val_2", "val_3"), "val_2 is now a different tensor"),
        (edits.ScaleWeight("val_2", 2), ("val_7", "val_8"), "The tensor val_2 is gone"),
        (edits.ChangeOp("q", "Add"), ("val_1", "val_2", ("q", "p")), "q is now a different node"),
    ],
)
def test_a_replay_stops_where_a_name_has_passed_to_something_else(edit, other, cause):
    recipe = recorded(two_products("val_1", "val_2"), edits.RenameTensor("y", "z"), edit).recipe
    session = wb.Session(two_products(*other))
    with pytest.raises(wb.EditError, match=rf"Step 2 \(.*\) doesn't fit this graph\. {cause}"):
        session.replay(wb.Recipe.open(recipe.save("r.json")))
    assert len(session.history) == 1


def test_version_1_opens_whole_and_holds_every_edit():
    recipe = wb.Recipe.open(SAMPLES / "recipe-1.json", trust=True)
    steps = [step for file in SAMPLES.glob("recipe-1*.json") for step in wb.Recipe.open(file, trust=True).steps]
    assert {type(edit).__name__ for step in steps for edit in step.edits} == set(edits.__all__) - {"Edit"}
    assert recipe.export == {"dynamic": {"x": {0: "N"}}}
    graph = recipe.replay(open_text((SAMPLES / "recipe-1-model.txt").read_text()))
    np.testing.assert_allclose(
        run_file(graph.save("a.onnx"), data=np.float16([[1, 2, 3, -4]]))["y"], [[5, 17, 37, -31]]
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "", "can't be read"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: "{}", "is no recipe"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "needs a newer"),
        (lambda text: text.replace("RemoveNode", "RemoveNod"), "Step 1 .* Did you mean 'RemoveNode'"),
        (lambda text: text.replace('"node": "clip"', '"node": "clip", "node": "a"'), "node is given twice"),
        (lambda text: text.replace('"node": "clip"', '"nod": "clip"'), "Step 1 .* argument 'nod'"),
        (lambda text: text.replace('"targets"', '"target"'), "steps.0.target"),
    ],
)
def test_a_bad_recipe_names_the_cause(chain, change, cause):
    path = recorded(chain, edits.RemoveNode("clip")).recipe.save("r.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(wb.LoadError, match=cause):
        wb.Recipe.open(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_that_an_editor_saved_is_the_same(chain, encoding):
    recipe = recorded(chain, edits.RemoveNode("clip")).recipe
    path = recipe.save("r.json")
    path.write_text(path.read_text() + "\n\n", encoding, newline="\r\n")
    assert wb.Recipe.open(path) == recipe
