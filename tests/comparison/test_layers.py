import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import long_chain, noise, open_proto, open_text
from workbench.comparison.comparison import evidence_of
from workbench.models.torch_private import write_count

E = wb.edits
STACK = """(float[4,16] x) => (float[4,16] y) {
    [first] a = MatMul(x, w0) [bend] b = Tanh(a) [second] c = MatMul(b, w1) [skip] d = Add(c, b)
    [third] y = MatMul(d, w2)
}"""


def stack(text=STACK, **scales):
    return open_text(text, **{f"w{i}": noise(16, 16, seed=i) / 4 * scales.get(f"w{i}", 1) for i in range(3)})


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.up, self.down = nn.Linear(8, 32), nn.Linear(32, 8)
        self.mix = nn.Parameter(torch.randn(8, 8))
        nn.init.uniform_(self.norm.weight, 0.8, 1.2)

    def forward(self, x):
        x = self.norm(self.conv(x)).relu_().flatten(2).transpose(1, 2)
        x = x + self.down(torch.tanh(self.up(x) * 2))
        return torch.sin(x @ self.mix) + 1


@pytest.fixture(scope="module")
def block():
    torch.manual_seed(0)
    model = wb.load(Block().eval(), example=torch.randn(2, 3, 8, 8))
    return model, wb.export(model)


def planted(graph, weight, how=lambda values: values * 1.05):
    return graph.apply(E.SetWeight(weight.name, how(weight.values)))


def readers(graph, weight):
    return list(graph.tensor(weight.name).readers)


def matrices(graph):
    return [weight for weight in graph.weights if len(weight.shape) > 1 and "float" in weight.dtype]


@pytest.mark.parametrize("inputs", [None, {"x": noise(4, 16)}])
@pytest.mark.parametrize(("weight", "node"), [("w0", "first"), ("w1", "second"), ("w2", "third")])
def test_an_error_is_pinned_to_the_node_that_introduces_it(weight, node, inputs):
    result = wb.compare(stack(), stack(**{weight: 1.05}), layers=True, inputs=inputs)
    assert (result.verdict, result.first_divergence.node) == ("mismatch", node)
    assert [layer.node for layer in result.layers if layer.status == "introduced"] == [node]
    assert result.first_divergence.relative_l2 == pytest.approx(0.05, rel=1e-3)
    assert f"First divergence: {node} (MatMul)" in str(result)


def test_later_layers_inherit_and_a_second_error_is_told_apart():
    result = wb.compare(stack(), stack(w0=1.05, w2=1.05), layers=True)
    assert [layer.status for layer in result.layers] == ["introduced", *["inherited"] * 3, "introduced"]
    assert result.first_divergence.node == "first"


def test_an_untouched_graph_has_no_divergence(block):
    model, graph = block
    for reference, candidate in [(model, graph), (graph, model), (graph, graph), (model, model)]:
        result = wb.compare(reference, candidate, layers=True)
        assert (result.verdict, result.first_divergence) == ("match", None)
        assert len(result.layers) >= 5
        assert {layer.status for layer in result.layers} == {"match"}


@pytest.mark.parametrize("how", [lambda w: w * 1.05, lambda w: -3 * w, lambda w: w * np.float32("nan")])
def test_pytorch_against_a_graph_leads_to_node_module_and_line(block, how):
    model, graph = block
    for weight in matrices(graph):
        found = wb.compare(model, planted(graph, weight, how), layers=True).first_divergence
        assert [found.node] == readers(graph, weight)
        assert found.module == graph.node(found.node).module
        assert found.source.file == __file__


def test_two_pytorch_models_diverge_at_a_module(block):
    model, _ = block
    other = Block().eval()
    other.load_state_dict(model.module.state_dict())
    other.up.weight.data *= 1.05
    result = wb.compare(model, wb.load(other, example=torch.randn(2, 3, 8, 8)), layers=True)
    assert result.first_divergence.module == "up"


def test_graphs_that_share_no_names_pair_by_structure_or_value():
    renamed = """(float[4,16] x) => (float[4,16] y) {
        [n0] d = MatMul(x, w0) [n1] c = Tanh(d) [n2] b = MatMul(c, w1) [n3] a = Add(b, c) [n4] y = MatMul(a, w2)
    }"""
    rewritten = renamed.replace("[n1] c = Tanh(d)", "e = Neg(d) f = Tanh(e) c = Neg(f)")
    for text in (renamed, rewritten):
        assert wb.compare(stack(), stack(text), layers=True).first_divergence is None
        assert wb.compare(stack(), stack(text, w1=1.05), layers=True).first_divergence.node == "n2"


def test_an_inserted_node_is_the_culprit():
    inserted = STACK.replace("[second] c = MatMul(b, w1)", "[extra] e = Abs(b) [second] c = MatMul(e, w1)")
    assert wb.compare(stack(), stack(inserted), layers=True).first_divergence.node == "extra"


def test_a_harmless_difference_is_passed_over():
    text = """(float[4,16] x) => (float[4,16] y) <float low = {LOW}, float zero = {0}> {
        keep = Greater(x, zero) [mask] m = Where(keep, zero, low)
        [first] a = MatMul(x, w0) s = Add(a, m) y = Softmax(s)
    }"""
    reference = stack(text.replace("LOW", "-1e9"))
    same = wb.compare(reference, stack(text.replace("LOW", "-1e4")), layers=True)
    assert (same.verdict, same.first_divergence, same.layer("mask").status) == ("match", None, "introduced")
    assert "fades" in str(same)
    assert (
        wb.compare(reference, stack(text.replace("LOW", "-1e4"), w0=1.05), layers=True).first_divergence.node == "first"
    )


def test_an_error_that_a_class_hides_is_found():
    text = "(float[4,16] x) => (int64[4,1] y) { [first] a = MatMul(x, w0) y = ArgMax<axis=1>(a) }"
    result = wb.compare(stack(text), stack(text, w0=1.05), layers=True)
    assert (result.verdict, result.first_divergence.node) == ("match", "first")


def test_rounding_that_adds_up_leads_to_the_node_that_magnifies_it(tmp_path):
    text = """(float[4,16] x) => (float[4,16] y) <float big = {1000}> {
        a = MatMul(x, w0) b = Mul(a, big) [wave] c = Sin(b) y = Neg(c)
    }"""
    result = wb.compare(stack(text), stack(text, w0=1.00002), layers=True)
    found = result.first_divergence
    assert found.node == "wave"
    assert "magnifies" in found.reason
    assert reproduce(result, tmp_path / "bug") == 1


def reproduce(result, folder, **options):
    """Save a reproducer, and return the exit status of its script."""
    folder = result.save_reproducer(folder, **options)
    return runpy.run_path(str(folder / "reproduce.py"))["main"](folder)


def test_an_error_within_the_tolerance_is_found_when_later_layers_make_it_matter(tmp_path):
    model = wb.load("demo:overflow")
    graph = wb.export(model)
    wrong = graph.apply(E.ScaleWeight("amplify.bias", 1.5))
    for reference, candidate in [(model, wrong), (graph, wrong), (wrong, graph)]:
        result = wb.compare(reference, candidate, layers=True)
        assert [layer.node for layer in result.layers if layer.status == "introduced"] == ["amplify/Gemm"]
        assert (result.verdict, result.first_divergence.node) == ("mismatch", "amplify/Gemm")
        assert reproduce(result, tmp_path / "bug") == 1
    assert reproduce(result, tmp_path / "bug", layer="head") == 0
    other = wb.load("demo:overflow")
    other.module.amplify.bias.data *= 1.5
    assert wb.compare(model, other, layers=True).first_divergence.module == "amplify"


@pytest.mark.parametrize("rows", [1, 16])
def test_an_error_in_one_small_channel_is_found(rows, tmp_path):
    text = f"""(float[{rows},16] x) => (float[{rows},16] y) {{
        [first] a = MatMul(x, w0) b = Neg(a) [restore] c = Div(b, w1) y = MatMul(c, w2)
    }}"""
    sizes, off = np.ones((2, 16), np.float32)
    sizes[3], off[3] = 1e-5, 1.2
    good, bad = (open_text(text, w0=noise(16, 16) * sizes * by, w1=sizes, w2=noise(16, 16)) for by in (1, off))
    result = wb.compare(good, bad, layers=True)
    assert (result.first_divergence.node, reproduce(result, tmp_path / "bug")) == ("first", 1)


def test_a_harmless_difference_does_not_hide_a_faint_error():
    text = """(float[4,16] x) => (float[4,16] y) <float low = {LOW}, float zero = {0}, float sharp = {8}> {
        keep = Greater(x, zero) [mask] m = Where(keep, zero, low)
        [first] a = MatMul(x, w0) b = Mul(a, sharp) s = Add(b, m) y = Exp(s)
    }"""
    result = wb.compare(stack(text.replace("LOW", "-1e9")), stack(text.replace("LOW", "-1e4"), w0=1.0001), layers=True)
    assert (result.verdict, result.first_divergence.node) == ("mismatch", "first")


def test_half_precision_elsewhere_does_not_widen_a_layers_tolerance():
    text = """(float[4,16] x) => (float[4,16] y) {
        [first] a = MatMul(x, w0) [round] h = Cast<to=10>(a) y = Cast<to=1>(h)
    }"""
    result = wb.compare(stack(text), stack(text, w0=1.005), layers=True)
    assert [(layer.status, layer.tolerance) for layer in result.layers] == [
        ("introduced", 2e-4),
        *[("match", 2e-2)] * 2,
    ]


def test_an_overflow_has_one_culprit_whatever_the_reference_and_its_reproducer_shows_it(tmp_path, capsys):
    model = wb.load("demo:overflow")
    graph = wb.export(model)
    half = graph.apply(E.ConvertPrecision())
    for reference in (graph, model):
        result = wb.compare(reference, half, layers=True)
        assert result.first_divergence.node == "norm/Mul"
        assert reproduce(result, tmp_path / "bug") == 1
        assert "Simulated half precision" in capsys.readouterr().out
        assert reproduce(result, tmp_path / "bug", layer="amplify") == 0


def test_a_bf16_reproducer_runs(tmp_path):
    result = wb.compare(stack(), stack(w1=2).apply(E.ConvertPrecision("bf16")), layers=True)
    assert [reproduce(result, tmp_path / "bug", layer=layer) for layer in ("first", "second")] == [0, 1]


def test_a_node_that_fails_is_the_divergence(tmp_path):
    text = "(float[N] x) => (float[?] y) <int64[1] s = {SIZE}> { a = Relu(x) [bad] b = Reshape(a, s) y = Neg(b) }"
    good, bad = (open_text(text.replace("SIZE", size)) for size in ("-1", "7"))
    result = wb.compare(good, bad, layers=True, inputs={"x": noise(3)})
    assert (result.verdict, result.first_divergence.node) == ("mismatch", "bad")
    folder = result.save_reproducer(tmp_path / "bug")
    done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True, check=False)
    assert "cannot be reshaped" in done.stderr


def test_random_values_are_left_out():
    text = "(float[8] x) => (float[8] y) { a = Relu(x) r = RandomNormalLike(a) y = Add(a, r) }"
    result = wb.compare(open_text(text), open_text(text), layers=True)
    assert (result.verdict, [layer.name for layer in result.layers]) == ("inconclusive", ["a"])


def test_a_layers_values_are_fetched_on_demand():
    x = noise(4, 16)
    values = wb.compare(stack(), stack(w0=2), layers=True, inputs={"x": x}).values("first")
    np.testing.assert_allclose(values.reference, x @ noise(16, 16) / 4, atol=1e-5)
    np.testing.assert_allclose(values.candidate, 2 * values.reference)


def test_a_reproducer_holds_the_failing_part_and_fails_alone(block, tmp_path):
    model, graph = block
    weight = next(weight for weight in matrices(graph) if 32 in weight.shape)
    result = wb.compare(model, planted(graph, weight), layers=True)
    folder = result.save_reproducer(tmp_path / "bug")
    onnx.checker.check_model(folder / "part.onnx", full_check=True)
    assert [node.op_type for node in wb.load(folder / "part.onnx").nodes] == ["MatMul", "Add"]
    assert wb.compare(folder / "recorded.npz", folder / "part.onnx").verdict == "mismatch"
    sound = result.save_reproducer(tmp_path / "sound", layer=result.layers[-1].name)
    assert wb.compare(sound / "recorded.npz", sound / "part.onnx").verdict == "match"
    for place, status in ((folder, 1), (sound, 0)):
        done = subprocess.run([sys.executable, place / "reproduce.py"], capture_output=True, text=True, check=False)
        assert (done.returncode, "off by up to" in done.stdout) == (status, True)


def test_saved_layers_lead_to_the_node(block, tmp_path):
    model, graph = block
    weight = matrices(graph)[1]
    wrong = planted(graph, weight)
    pairs = [(wb.save_outputs(model, tmp_path / "a.npz", layers=True), wrong)]
    pairs.append((graph, wb.save_outputs(wrong, tmp_path / "b.npz", layers=True)))
    for reference, candidate in pairs:
        assert [wb.compare(reference, candidate, layers=True).first_divergence.node] == readers(graph, weight)


def test_layers_that_were_not_saved_or_asked_for_are_explained(tmp_path):
    result = wb.compare(wb.save_outputs(stack(), tmp_path / "a.npz"), stack(), layers=True)
    assert "No layers were compared" in result.findings[-1].message
    with pytest.raises(wb.InputError, match="layers=True"):
        wb.compare(stack(), stack()).save_reproducer(tmp_path)


def test_a_long_graph_is_scanned_whole():
    graph = open_proto(long_chain(1500))
    assert len(wb.compare(graph, graph, layers=True).layers) == 1500


def test_torch_still_counts_writes_in_place():
    tensor = torch.zeros(2)
    before = write_count(tensor)
    tensor.add_(1)
    assert write_count(tensor) != before


@pytest.mark.hub
@pytest.mark.parametrize("step", [19, pytest.param(1, marks=pytest.mark.zoo)])
@pytest.mark.parametrize("source", ["timm:resnet18.a1_in1k", "hf:distilbert/distilbert-base-uncased"])
def test_five_percent_in_any_weight_of_a_real_model(source, step):
    graph = wb.export(model := wb.load(source))
    inputs = evidence_of(graph.comparison).runs[0][0].batch.arrays
    assert wb.compare(model, graph, layers=True).first_divergence is None
    for index, weight in enumerate(matrices(graph)[::step]):
        blur = 1 + 0.05 * (noise(*weight.shape) if index % 2 else 1)
        wrong = planted(graph, weight, lambda values, blur=blur: values * blur)
        for reference in (model, graph):
            found = wb.compare(reference, wrong, layers=True, inputs=inputs).first_divergence
            assert found.node in readers(graph, weight), weight.name
