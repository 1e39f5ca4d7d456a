import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import BRANCHES, noise, open_function, open_text, ops, run
from workbench import edits

X, GAIN = noise(2, 4), np.float32([1, 2, 3, 4])
RELU = np.maximum(X * GAIN, 0)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ([edits.InsertNode("scaled", "Add", inputs=[1])], -np.maximum(X * GAIN + 1, 0)),
        ([edits.InsertNode("y", "Reshape", inputs="[4, -1]")], -RELU.reshape(4, 2)),
        ([edits.InsertNode("x", "Clip", inputs=[None, 0.5])], -np.maximum(X.clip(max=0.5) * GAIN, 0)),
        ([edits.InsertNode("y", "Cast", attributes="to=fp16")], -RELU.astype(np.float16)),
        ([edits.ReplaceNode("clip", "LeakyRelu", attributes={"alpha": 1})], -X * GAIN),
        ([edits.ReplaceNode("*l?p", "Max", inputs=["scaled", "x"])], np.maximum(X * GAIN, X)),
        ([edits.ChangeOp("op:Mul", "Add")], -np.maximum(X + GAIN, 0)),
        ([edits.ChangeOp("clip", "LeakyRelu"), edits.SetAttribute("clip", "alpha", "1")], -X * GAIN),
        ([edits.AddNode("Sub", ["positive", "x"], "d"), edits.RewireInput("flip", 0, "d")], X - RELU),
        ([edits.ChangeOp("flip", "Sub"), edits.RewireInput("flip", 1, "x")], RELU - X),
        ([edits.RewireInput("scale", 0, "x"), edits.RewireInput("scale", 1, "gain")], -RELU),
    ],
    ids=str,
)
def test_an_edit_computes_what_it_says(chain, step, expected):
    np.testing.assert_allclose(run(chain.apply(*step), x=X)["y"], expected, rtol=1e-6, strict=True)
    np.testing.assert_array_equal(run(chain, x=X)["y"], -RELU)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: edits.ChangeOp("clip", "relu"), "Did you mean 'Relu'"),
        (lambda: edits.ChangeOp("clip", "Gelu"), "newer than this model's opset 18"),
        (lambda: edits.ChangeOp("clip", "Add"), "would break clip"),
        (lambda: edits.ChangeOp("Relu", "Abs"), "Did you mean 'op:Relu'"),
        (lambda: edits.ChangeOp("clipp", "Abs"), "Did you mean 'clip'"),
        (lambda: edits.RenameNode("op:*", "one"), "means 3 nodes"),
        (lambda: edits.RenameNode("clip", "flip"), "node named 'flip' already"),
        (lambda: edits.SetAttribute("clip", "alpha", 1), "Relu has no attribute"),
        (lambda: edits.InsertNode("x", "Softmax", attributes={"axis": 0.5}), "must be of the type INT"),
        (lambda: edits.InsertNode("x", "Add", inputs=["y"]), "cycle"),
        (lambda: edits.InsertNode("x", "Add", inputs=[[1, 2, 3]]), "would break"),
        (lambda: edits.InsertNode("clip", "Abs"), "is a node, not a tensor"),
        (lambda: edits.InsertNode("x", "Abs", reader="flip"), "flip doesn't read x"),
        (lambda: edits.RewireInput("clip", "first", "x"), "problem with index"),
    ],
)
def test_a_bad_edit_names_the_cause(chain, make, cause):
    with pytest.raises(wb.EditError, match=cause):
        chain.apply(make())


def test_nodes_are_selected_by_module_and_line_and_hand_those_on(classifier_graph):
    old = classifier_graph.node("block/Relu")
    for query in (f"source:{old.source}", "module:BLOCK", "block/*", "op:Relu"):
        assert old in classifier_graph.find(query)
    edited = classifier_graph.apply(edits.ReplaceNode(old, "Tanh"), edits.InsertNode(old.outputs[0], "Abs"))
    assert [(node.module, node.source) for node in wb.diff(classifier_graph, edited).added] == [
        ("block", old.source)
    ] * 2


def test_a_module_becomes_one_plugin_node(classifier_graph):
    plugin = edits.ReplaceNode("module:block", "Block", domain="plugins", attributes={"eps": 1e-5, "mode": "fast"})
    edited = classifier_graph.apply(plugin)
    (node,) = edited.find("Block")
    assert (node.domain, node.outputs[0].shape[0], edited.outputs) == ("plugins", 1, classifier_graph.outputs)
    edited = edited.apply(edits.SetAttribute(node, "eps", 1), edits.Simplify())
    onnx.checker.check_model(edited.save("plugin.onnx"), full_check=True)
    assert repr(wb.load("plugin.onnx").find("op:Block")[0].attributes["eps"]) == "1.0"


def test_a_plugins_result_can_be_declared(chain):
    edited = chain.apply(edits.InsertNode("y", "Top", domain="p"), edits.DeclareTensor("y", "int32", "N, 1"))
    assert str(wb.load(edited.save("p.onnx")).outputs[0]) == "y: int32 [N, 1]"


def test_edits_reach_into_bodies_and_functions():
    x = np.float32([1, -1])
    edited = open_text(BRANCHES).apply(edits.InsertNode("scaled", "Add", inputs=[1]), edits.ChangeOp("inner", "Div"))
    np.testing.assert_allclose(run(edited, x=x, flag=np.array(True))["y"], [1 + np.tanh(1) / 2, 1], rtol=1e-6)
    edited = open_function().apply(edits.InsertNode("root", "Mul", inputs=[10]), edits.ChangeOp("shift", "Sub"))
    assert run(edited, x=x)["y"].tolist() == run(edited.apply(edits.InlineFunctions()), x=x)["y"].tolist() == [-49, -51]


def test_changing_an_operator_reports_the_attributes_that_go():
    edited = open_text("(float[2] x) => (float[2] y) { [a] y = Elu<alpha = 2.0>(x) }").apply(edits.ChangeOp("a", "Abs"))
    assert (ops(edited), "lost alpha" in str(edited.findings)) == (["Abs"], True)


def test_the_choices_are_valid(chain):
    choices = edits.ChangeOp.choices(chain, "clip")
    assert ("Tanh" in choices, {"Add", "Not", "Cast", "Relu"} & set(choices)) == (True, set())
    assert ("Add" in edits.InsertNode.choices(chain, "x"), "And" in edits.InsertNode.choices(chain, "x")) == (
        True,
        False,
    )
    assert edits.SetAttribute.choices(chain.apply(edits.ChangeOp("clip", "Elu")), "clip") == ("alpha",)
