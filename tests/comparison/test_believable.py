"""Graphs that are wrong in ways which a plain comparison of outputs misses."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import noise, open_text
from support.models import load_function
from support.runners import compare_arrays
from workbench.edits import ChangeOp, ConvertPrecision, InsertNode, ScaleWeight, SetDimension

HEAD = """(float[{0},16] x) => (float[{0},5] y) <float pixels = {{640}}> {{
    b = MatMul(x, box_weight) unit = Sigmoid(b) box = Mul(unit, pixels)
    s = MatMul(x, score_weight) score = Sigmoid(s) y = Concat<axis = 1>(box, score) }}"""
RATES = """(float[2,4] x, int64 sr) => (float[2,4] y) <int64 low = {8000}> {
    is_low = Equal(sr, low)
    y = If(is_low) <then_branch = a () => (float[2,4] t) { [rare] t = Relu(x) },
                    else_branch = b () => (float[2,4] e) { [usual] e = Neg(x) }> }"""
SELECTED = """(float[2,4] x, int64 sr) => (float[2,4] y) <int64 low = {8000}> {
    is_low = Equal(sr, low) [rare] t = Relu(x) [usual] e = Neg(x) y = Where(is_low, t, e) }"""


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "match"), (-1, "mismatch"), (1.5, "mismatch")])
def test_scores_beside_boxes_have_a_bound_of_their_own(rows, factor, verdict):
    graph = open_text(HEAD.format(rows), box_weight=noise(16, 4) / 4, score_weight=noise(16, 1, seed=1) / 4)
    assert wb.compare(graph, graph.apply(ScaleWeight("score_weight", factor), ConvertPrecision())).verdict == verdict


def test_a_small_channel_counts_and_one_that_is_small_by_cancellation_does_not():
    values = noise(4, 3, 8, 8) * np.float32([1, 1e-4, 1])[:, None, None]
    wrong = compare_arrays(values, values * np.float32([1, 1.2, 1])[:, None, None]).output("y")
    assert (wrong.verdict, wrong.worst_position[1]) == ("mismatch", 1)
    weight = noise(64, 3) * 5
    weight[:, 2] = np.tile([8, -8], 32) + noise(64, seed=2) / 100
    graph = open_text("(float[20,64] x) => (float[20,3] y) { y = MatMul(x, w) }", w=weight)
    inputs = {"x": np.repeat(noise(20, 32), 2, axis=1)}
    assert wb.compare(graph, graph.apply(ConvertPrecision()), inputs=inputs).verdict == "match"


def test_half_precision_loosens_only_the_outputs_that_it_reaches():
    text = "(float[8] x) => (float[8] a, float[8] b) { h = Cast<to = 10>(x) a = Cast<to = 1>(h) b = Mul(x, gain) }"
    graph = open_text(text, gain=np.float32([2]))
    result = wb.compare(graph, graph.apply(ScaleWeight("gain", 1.005)))
    assert [(output.verdict, output.tolerance) for output in result.outputs] == [("match", 2e-2), ("mismatch", 2e-4)]
    assert "a: relative 0.02; b: relative 0.0002" in wb.save_report(result, "report.html").read_text()


@pytest.mark.parametrize(
    ("shape", "output", "verdict"),
    [("1, 4, -1", "1,4,6", "mismatch"), ("1, -1", "1,24", "mismatch"), ("-1, 4, 6", "1,4,6", "match")],
)
def test_a_freed_batch_must_give_the_originals_results_stacked(shape, output, verdict):
    body = f"shape = Constant<value_ints = [{shape}]>() r = Reshape(x, shape) y = Tanh(r)"
    graph = open_text(f"(float[1,4,2,3] x) => (float[{output}] y) {{ {body} }}")
    session = wb.Session(graph)
    result = session.apply(SetDimension("x", 0, "batch"))
    assert (result.verdict, result.sizes) == (verdict, {"batch": (1, 3)})
    assert wb.compare(graph, session.graph).verdict == verdict


@pytest.mark.parametrize("text", [RATES, SELECTED], ids=["If", "Where"])
def test_an_edit_in_a_branch_that_was_not_taken_is_inconclusive(text):
    session = wb.Session(open_text(text))
    assert session.apply(InsertNode("e", "Identity")).verdict == "match"
    result = session.apply(ChangeOp("rare", "Exp"))
    assert (result.verdict, result.findings[0].code, result.findings[0].node) == (
        "inconclusive",
        "branch-not-taken",
        "rare",
    )
    assert "reaches all of rare" in str(result)
    assert session.compare(inputs={"x": noise(2, 4), "sr": 8000}).verdict == "mismatch"


@pytest.mark.parametrize(
    ("body", "verdicts"),
    [
        ("dead = Mul(x, tiny) y = Add(dead, bias) z = Identity(bias)", ["inconclusive", "inconclusive"]),
        ("dead = Mul(x, tiny) y = Add(dead, bias) z = Neg(x)", ["inconclusive", "match"]),
        ("y = Identity(bias) z = Neg(x)", ["match", "match"]),
    ],
)
def test_an_output_that_ignores_its_input_proves_nothing_unless_it_is_a_constant(body, verdicts):
    graph = open_text(f"(float[6] x) => (float[6] y, float[6] z) {{ {body} }}", bias=noise(6), tiny=np.float32([1e-9]))
    assert [output.verdict for output in wb.compare(graph, graph).outputs] == verdicts


def test_a_graph_that_only_runs_without_the_optimizer_is_a_mismatch():
    text = "(float[n,4] x) => (float[m,4] y) { a = Neg(x) b = Abs(a) c = Concat<axis = 0>(b, x) d = Neg(c) y = Abs(d) }"
    right = open_text(text)
    model = onnx.load(right.save("a.onnx"))
    del model.graph.value_info[:]
    model.graph.value_info.extend(onnx.helper.make_tensor_value_info(name, 1, ["n", 4]) for name in "abcd")
    onnx.save(model, "b.onnx")
    result = wb.compare(right, "b.onnx")
    assert result.verdict == "mismatch"


def test_figures_over_all_batches():
    graph = open_text("(float[n,3] x) => (float[n,3] logits) { logits = Mul(x, gain) }", gain=np.float32([1, 1, 1]))
    edited = graph.apply(wb.edits.SetWeight("gain", np.float32([1, 1, 2])))
    batches = [np.float32([[3, 1, 2]]), np.float32([[9, 1, 2], [1, 9, 2], [1, 2, 9]])]
    output = wb.compare(graph, edited, inputs=[{"x": x} for x in batches]).output("logits")
    assert (output.top_k_agreement(), output.top_k_agreement(overall=True)) == (0, 0.75)
    assert (output.max_error, output.overall.max_error, output.overall.mean_error) == (2, 9, 15 / 12)
    assert output.overall.relative_l2 == pytest.approx((93 / 272) ** 0.5)


@pytest.mark.parametrize(("row", "verdict"), [(1, "mismatch"), (7, "inconclusive")])
def test_a_changed_row_that_nothing_looks_up_is_not_taken_for_checked(row, verdict):
    table = noise(10, 4)
    graph = open_text("(int64[2] ids) => (float[2,4] y) { y = Gather(table, ids) }", table=table)
    edited = graph.apply(wb.edits.SetWeight("table", np.where(np.arange(10)[:, None] == row, 0, table)))
    assert wb.compare(graph, edited, inputs=[{"ids": [0, 1]}, {"ids": [2, 3]}]).verdict == verdict


class ScoresBesideBoxes(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Linear(8, 4), nn.Linear(8, 3)

    def forward(self, x):
        return torch.cat([self.boxes(x).sigmoid() * 640, (self.scores(x) - 4).sigmoid()], -1)


def test_noise_in_half_precision_excuses_no_tenth_of_a_score():
    torch.manual_seed(0)
    graph = wb.export(wb.load(ScoresBesideBoxes(), example=torch.randn(1, 50, 8)), exporter="legacy")
    weight = [node for node in graph.nodes if node.op_type == "MatMul"][1].inputs[1].name
    assert wb.compare(graph, graph.apply(wb.edits.ConvertPrecision())).verdict == "match"
    wrong = graph.apply(wb.edits.ScaleWeight(weight, 1.1), wb.edits.ConvertPrecision())
    assert wb.compare(graph, wrong).verdict == "mismatch"


class Segmenter(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).argmax(1)


def test_classes_may_flip_in_half_precision_only_as_often_as_rounding_flips_them():
    torch.manual_seed(0)
    graph = wb.export(wb.load(Segmenter(3, 20, 3), example=torch.randn(1, 3, 64, 64)), exporter="legacy")
    result = wb.compare(graph, graph.apply(wb.edits.ConvertPrecision()))
    assert result.verdict == "match"
    assert (result.outputs[0].reference != result.outputs[0].candidate).any()
    wrong = graph.apply(wb.edits.ScaleWeight("bias", 2), wb.edits.ConvertPrecision())
    assert wb.compare(graph, wrong).verdict == "mismatch"


def test_removing_a_node_that_a_where_never_chose_is_inconclusive():
    graph = wb.export(load_function(lambda self, x: torch.where(x > 1e4, x.sqrt(), x * 2)), exporter="legacy")
    root = next(node for node in graph.nodes if node.op_type == "Sqrt")
    assert wb.compare(graph, graph.apply(wb.edits.RemoveNode(root.name))).verdict == "inconclusive"


@pytest.mark.parametrize(("bound", "verdict"), [(0.5, "mismatch"), (1.5, "inconclusive"), (100.0, "match")])
def test_a_clip_that_values_nearly_reach_is_not_taken_for_checked(bound, verdict):
    graph = open_text("(float[50] x) => (float[50] y) { t = Tanh(x) y = Neg(t) }")
    assert wb.compare(graph, graph.apply(InsertNode("t", "Clip", inputs=[-bound, bound]))).verdict == verdict


def test_a_freed_batch_is_tried_at_one():
    model = load_function(lambda self, x: x * 3 if x.shape[0] == 1 else x * 2, "2x4")
    freed = wb.export(model, exporter="legacy").apply(SetDimension("x", 0, "batch"))
    assert "On batch=1" in wb.compare(model, freed).reason
