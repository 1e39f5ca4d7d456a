import onnx

import workbench as wb
from support.graphs import BRANCHES, noise, open_text
from workbench import edits


def test_each_kind_of_change_is_told(chain):
    step = [edits.ScaleWeight("gain", 2), edits.ChangeOp("clip", "Elu"), edits.SetAttribute("clip", "alpha", 0.1)]
    edited = chain.apply(*step, edits.ReplaceNode("flip", "Abs"), edits.SetDimension("x", 0, 3))
    assert str(wb.diff(chain, edited)).splitlines() == [
        "1 node added, 1 node removed, 2 nodes changed, 2 interface changes",
        "! input x is float32 [3, 4], was float32 [N, 4]",
        "! output y is float32 [3, 4], was float32 [N, 4]",
        "+ Abs (Abs)",
        "- flip (Neg)",
        "~ scale: input 0 (gain) is [2. 4. 6. 8.], was [1. 2. 3. 4.]",
        "~ clip: Relu became Elu; alpha is 0.1, was not set",
    ]


def test_a_change_inside_a_body_is_seen():
    graph = open_text(BRANCHES)
    assert [item.after.name for item in wb.diff(graph, graph.apply(edits.ChangeOp("negate", "Abs"))).changed] == [
        "negate"
    ]


def counted(operators):
    body = " ".join(f"[n{at}] v{at + 1} = {op}(v{at})" for at, op in enumerate(operators))
    return open_text(f"(float[2] v0) => (float[2] y) {{ {body} y = Neg(v{len(operators)}) }}")


def test_two_files_whose_counters_have_shifted_differ_by_one_node():
    operators = ["Relu", "Tanh", "Abs"] * 5
    result = wb.diff(counted(operators).save("a.onnx"), counted([*operators[:2], "Exp", *operators[2:]]).save("b.onnx"))
    assert ([node.op_type for node in result.added], result.removed, len(result.changed)) == (["Exp"], (), 1)


def test_one_element_of_a_large_weight_counts():
    text, weight = "(float[900] x) => (float[900] y) { y = Add(x, w) }", noise(900)
    first = open_text(text, w=weight)
    assert not wb.diff(first, open_text(text, w=weight))
    weight[500] += 1e-3
    assert "has other values" in str(wb.diff(first, open_text(text, w=weight)))


def test_a_part_is_previewed_with_its_edges_as_inputs_and_outputs():
    graph = counted(["Relu"] * 600)
    part = onnx.load_from_string(graph.preview(graph.around("n300", limit=5))).graph
    assert [node.name for node in part.node] == [f"n{at}" for at in range(298, 303)]
    assert ([item.name for item in part.input], [item.name for item in part.output]) == (["v298"], ["v303"])


def test_a_cut_removes_nodes_and_their_reads(chain):
    cut = chain.apply(wb.edits.Extract(outputs=["scaled"]))
    assert [node.name for node in wb.diff(chain, cut).removed] == ["clip", "flip"]
    assert cut.tensor("scaled").readers == ()


def test_a_rename_is_one_change(chain):
    renamed = chain.apply(wb.edits.RenameTensor("y", "z"), wb.edits.RenameTensor("x", "input"))
    assert wb.diff(chain, renamed).interface == ("input x was renamed to input", "output y was renamed to z")
    assert wb.diff(renamed, chain).interface == ("input input was renamed to x", "output z was renamed to y")
