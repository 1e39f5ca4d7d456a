import numpy as np
import pytest

import workbench as wb
from support.graphs import BRANCHES, assert_same, noise, open_function, open_text, ops, run
from workbench import edits

X, GAIN = noise(2, 4), np.float32([1, 2, 3, 4])


def described(graph):
    return [str(tensor) for tensor in (*graph.inputs, *graph.outputs)]


def test_inputs_and_outputs_come_and_go(chain):
    step = [edits.AddInput("gain"), edits.AddOutput("scaled", name="z"), edits.RemoveOutput("y")]
    edited = chain.apply(*step, edits.RenameTensor("x", "data"))
    assert described(edited) == ["data: float32 [N, 4]", "gain: float32 [4]", "z: float32 [N, 4]"]
    np.testing.assert_array_equal(run(edited, data=X, gain=-GAIN)["z"], -X * GAIN)
    np.testing.assert_array_equal(run(edited.apply(edits.RemoveInput("gain", values=2)), data=X)["z"], X * 2)
    for edit, cause in [
        (edits.RemoveInput("data"), "is read by scale"),
        (edits.RemoveOutput("z"), "without an output"),
    ]:
        with pytest.raises(wb.EditError, match=cause):
            edited.apply(edit)
    assert described(chain.apply(edits.AddInput("n", dtype=np.int32, shape="Nx3")))[1] == "n: int32 [N, 3]"


def test_a_part_is_cut_out_with_what_its_branches_read(chain):
    part = chain.apply(edits.Extract(inputs="scaled", outputs="positive"))
    assert (ops(part), part.weights) == (["Relu"], ())
    np.testing.assert_array_equal(run(part, scaled=X)["positive"], X.clip(0))
    part = open_text(BRANCHES).apply(edits.Extract(inputs=["hidden"]))
    assert run(part, hidden=np.float32([1, 1]), flag=np.array(True))["y"].tolist() == [2, 3]
    assert "also needs flag" in str(part.findings)
    body = open_text(BRANCHES).apply(edits.Extract(outputs=["big"]))
    assert run(body, hidden=np.float32([1, 1]))["big"].tolist() == [2, 3]
    with pytest.raises(wb.EditError, match="don't depend on positive"):
        chain.apply(edits.Extract(inputs="positive", outputs="scaled"))


def test_a_dimension_is_fixed_and_freed_with_inner_shapes_afresh():
    graph = open_text(
        """(float[N, 6] a, float[N, 6] b) => (float[N, 2, 3] y) <int64[3] s = {-1, 2, 3}> {
        total = Add(a, b) y = Reshape(total, s) }"""
    )
    fixed = graph.apply(edits.SetDimension("a", 0, 5))
    assert [fixed.tensor(name).shape[0] for name in ("a", "b", "total", "y")] == [5] * 4
    freed = fixed.apply(edits.SetDimension("a", 0, "batch"), edits.SetDimension("b", 0, "batch"))
    assert [freed.tensor(name).shape[0] for name in ("a", "b", "total", "y")] == ["batch"] * 4
    assert run(freed, a=noise(3, 6), b=noise(3, 6))["y"].shape == (3, 2, 3)


BAKED = "(float[1, 2, 2] x) => (float[1, 4] y) <int64[2] s = {1, 4}> { [flat] y = Reshape(x, s) }"


def test_freeing_an_axis_that_is_baked_in_names_the_node():
    session = wb.Session(open_text(BAKED))
    result = session.apply(edits.SetDimension("x", 0, "batch"))
    assert (result.verdict, result.findings[0].node, session.graph.findings[0].node) == ("mismatch", "flat", "flat")
    assert session.apply(edits.SetWeight("s", [-1, 4])).verdict == "match"


def test_interface_edits_get_a_fair_verdict(classifier):
    session = wb.Session(classifier)
    assert "batch=2" in session.apply(edits.SetDimension("image", 0, "batch")).trials
    session.undo()
    for edit in (
        edits.RenameTensor("image", "x"),
        edits.RenameTensor("logits", "y"),
        edits.SetInputType("x", "double"),
    ):
        assert session.apply(edit).verdict == "match"
    assert session.apply(edits.SetDimension("x", 2, 48)).verdict == "match"
    assert session.apply(edits.Extract(outputs=["block/Relu_out"])).verdict == "inconclusive"
    assert session.apply(edits.Simplify()).verdict == "match"
    assert session.apply(edits.RemoveNode("block/Relu")).verdict == "mismatch"


def test_an_inputs_type_changes_and_its_readers_do_not_notice(chain):
    edited = chain.apply(edits.SetInputType("x", "int32"))
    assert run(edited, x=np.ones((1, 4), np.int32))["y"].tolist() == [[-1, -2, -3, -4]]


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("{ y = Softmax<axis = 1>(x) }", 11, 18),
        ("{ y = Softmax<axis = 1>(x) }", 13, 11),
        ("<float[4] s = {1, 1, 1.5, 2.5}> { y = Resize(x, s) }", 10, 13),
        ("<float[4] s = {1, 1, 0.7, 0.7}> { y = Resize(x, s) }", 10, 13),
        ('<float[4] s = {1, 1, 2, 2}> { y = Upsample<mode = "linear">(x, s) }', 9, 17),
        ("{ a = ReduceMean<axes = [1]>(x) y = Mul(a, w) }", 13, 20),
        ("<int64[1] at = {1}> { a = ReduceMean(x, at) y = Mul(a, w) }", 18, 17),
    ],
)
def test_converting_the_opset_keeps_the_meaning_or_refuses(body, old, new):
    graph = open_text("(float[1, 3, 6, 6] x) => (float[?, ?, ?, ?] y)" + body, opset=old, w=noise(9, 3, 6, 6))
    try:
        converted = graph.apply(edits.ConvertOpset(new))
    except wb.EditError:
        assert new < old or "0.7" in body
    else:
        assert converted.opset == new
        assert_same(run(graph, x=noise(1, 3, 6, 6)), run(converted, x=noise(1, 3, 6, 6)), atol=1e-6)


def test_converting_keeps_origins_and_functions(classifier_graph):
    converted = classifier_graph.apply(edits.ConvertOpset(23))
    assert [(node.name, node.source) for node in converted.nodes] == [
        (n.name, n.source) for n in classifier_graph.nodes
    ]
    assert run(open_function().apply(edits.ConvertOpset(21)), x=np.float32([0, 1]))["y"].tolist() == [5, 6]
