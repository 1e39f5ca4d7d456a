"""`quantize`, judged by plain ONNX Runtime and by TensorRT's plan."""

import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text, ops, run_file

# The second product reads one huge channel among small ones, and changes with the row, so no smoothing cures it.
SENSITIVE = """(float[N,64] x) => (float[N,64] y) {
    [first] a = MatMul(x, w1) [bias] b = Add(a, b1) spiky = Pow(b, nine) [spiky] c = MatMul(spiky, w2)
    calm = Tanh(c) [last] y = Gemm<transB=1>(calm, w3) }"""


def sensitive():
    weights = {f"w{n}": noise(64, 64, seed=n) / 8 for n in (1, 2, 3)}
    return open_text(SENSITIVE, **weights, b1=noise(64) / 9, nine=np.float32(5))


def batches(number, *shape, first=0):
    return [{"x": noise(*shape, seed=100 + seed)} for seed in range(first, first + number)]


def error_on(original, quantized, data):
    files = original.save("a.onnx"), quantized.save("b.onnx")
    pairs = [[next(iter(run_file(file, **batch).values())) for file in files] for batch in data]
    return max(np.linalg.norm(second - first) / np.linalg.norm(first) for first, second in pairs)


def codes(result):
    return {finding.code for finding in result.findings}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.conv, self.norm = (
            nn.Conv2d(16, 32, 3, padding=1),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.BatchNorm2d(32),
        )
        self.depthwise, self.up = nn.Conv2d(32, 32, 3, groups=32, bias=False), nn.ConvTranspose2d(32, 16, 2, 2)
        self.head = nn.Linear(64, 32, bias=False)

    def forward(self, x):
        x = self.stem(x).relu()
        x = (self.norm(self.conv(x)) + x).relu()
        return self.head(self.up(self.depthwise(x)).flatten(2)[..., :64])


@pytest.fixture(scope="module")
def residual():
    torch.manual_seed(0)
    return wb.export(wb.load(Residual().eval(), example="2x16x8x8"))


@pytest.mark.parametrize(("dtype", "tolerance"), [("int8", 0.05), ("FP8", 0.1), ("int4", 0.15)])
def test_each_format_keeps_its_tolerance_on_unseen_inputs(residual, dtype, tolerance):
    result = wb.quantize(residual, batches(8, 2, 16, 8, 8), dtype=dtype, tolerance=tolerance)
    assert (result.verdict, result.graph.inputs, result.graph.outputs) == ("match", residual.inputs, residual.outputs)
    assert len(result.converted) == (1 if dtype == "int4" else 5)
    assert error_on(residual, result.graph, batches(8, 2, 16, 8, 8)) == pytest.approx(result.error, rel=0.25)
    assert 1e-3 < error_on(residual, result.graph, batches(8, 2, 16, 8, 8, first=50)) <= 1.1 * tolerance
    assert dtype.lower() in wb.compare(residual, result.graph, inputs=batches(1, 2, 16, 8, 8)).candidate


@needs_tensorrt
@pytest.mark.parametrize("dtype", ["int8", "fp8", "int4"])
def test_a_layer_is_quantized_in_the_plan_or_a_finding_says_why_not(residual, dtype):
    result = wb.quantize(residual, batches(2, 2, 16, 8, 8), dtype=dtype, tolerance=1)
    engine = wb.build(result.graph, "model.engine")
    planned = {name for layer in engine.layers if layer.precision == dtype for name in layer.nodes}
    excuses = " ".join(finding.message for finding in engine.findings if finding.code == "not-quantized-in-engine")
    assert "conv/Conv" in planned or dtype == "int4"
    assert [name for name in result.converted if (name in planned) == (name in excuses)] == []
    assert ("8.6" in engine.gpus) == (dtype != "fp8")


def test_the_residual_shares_its_scale_with_the_convolution(residual):
    graph = wb.quantize(residual, batches(2, 2, 16, 8, 8), tolerance=1).graph
    rounded = graph.node("conv/Conv").inputs[0].name
    assert {graph.node(name).op_type for name in graph.tensor(rounded).readers} == {"Conv", "Add"}
    assert graph.node(graph.tensor(rounded).producer).op_type == "DequantizeLinear"


def test_only_the_sensitive_layer_is_left_out():
    result = wb.quantize(sensitive(), batches(8, 64, 64), tolerance=0.12)
    assert (result.verdict, result.pinned, result.share) == ("match", ("spiky",), pytest.approx(2 / 3))
    assert max(result.sensitivity.values(), key=lambda item: item.error).node == "spiky"
    assert result.held_back_error <= result.error <= 0.12
    assert result.release("spiky").verdict == "mismatch"
    assert result.pin("last").error < result.error
    assert len(wb.plot_sensitivity(result, node="spiky").axes[0].patches) == 3


def test_outlier_channels_are_smoothed_into_the_weights():
    sizes = np.where(np.arange(64) < 3, 300, 1).astype(np.float32)
    graph = open_text("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=noise(64, 64) / sizes[:, None])
    data = [{"x": batch["x"] * sizes} for batch in batches(12, 64, 64)]
    result = wb.quantize(graph, data[:8], tolerance=0.03)
    assert (result.share, error_on(graph, result.graph, data[8:]) < 0.033) == (1, True)


def test_boxes_do_not_hide_the_error_of_the_scores_beside_them():
    text = """(float[1,N,64] x) => (float[1,N,68] y) { [places] a = MatMul(x, w1) boxes = Add(a, far)
        spiky = Pow(x, five) [scores] b = MatMul(spiky, w2) scores = Sigmoid(b) y = Concat<axis=2>(boxes, scores) }"""
    graph = open_text(text, w1=noise(64, 4), w2=noise(64, 64) / 8, far=np.float32(300), five=np.float32(7))
    assert wb.quantize(graph, batches(8, 1, 64, 64), tolerance=0.02).pinned == ("scores",)


def test_a_tolerance_that_cannot_be_met_says_so():
    result = wb.quantize(sensitive(), batches(8, 64, 64), tolerance=1e-6)
    assert (result.verdict, result.share, "can't be met" in result.reason) == ("inconclusive", 0, True)
    assert ("little-gain" in codes(result), "QuantizeLinear" in ops(result.graph)) == (True, False)


@pytest.mark.parametrize(
    ("inputs", "warns"),
    [(None, True), (batches(3, 8, 64), True), (batches(1, 8, 64) * 9, True), (batches(8, 8, 64), False)],
)
def test_made_up_or_few_inputs_give_a_warning(inputs, warns):
    assert ("few-inputs" in codes(wb.quantize(sensitive(), inputs, tolerance=9))) == warns


def test_memory_does_not_grow_with_the_number_of_batches():
    def peak(number):
        gc.collect()
        tracemalloc.start()
        wb.quantize(sensitive(), ({"x": noise(4096, 64, seed=seed)} for seed in range(number)), tolerance=9)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(36) < 1.2 * peak(12)


def test_the_recipe_holds_the_scales_and_notices_other_weights():
    graph, data = sensitive(), batches(8, 64, 64)
    session = wb.Session(graph)
    assert session.apply_precision(session.quantize(iter(data), tolerance=0.12)).verdict == "match"
    assert session.compare().verdict == "match"
    recipe = wb.Recipe.open(session.recipe.save("recipe.json"))
    session.recipe.save_script("script.py")
    subprocess.run([sys.executable, "script.py", graph.save("in.onnx"), "out.onnx"], check=True)
    for again in (recipe.replay(graph), wb.load("out.onnx"), wb.Session.open(session.save("work")).graph):
        assert (error_on(session.graph, again, data[:1]), "stale-scales" in codes(again)) == (0, False)
    assert "stale-scales" in codes(recipe.replay(graph.apply(wb.edits.ScaleWeight("w1", 2))))
    with pytest.raises(wb.EditError, match="don't fit this graph"):
        graph.apply(wb.edits.RenameNode("last", "other"), recipe.steps[0].edits[0])


def test_the_rest_goes_to_fp16_and_another_choice_replaces_both(residual):
    data, session = batches(8, 2, 16, 8, 8), wb.Session(residual)
    session.apply_precision(session.quantize(data, keep=["module:head"]), check=False)
    mixed = session.find_precision(data)
    assert "head/MatMul" in mixed.converted
    result = session.apply_precision(mixed)
    assert (result.verdict, "simulated int8 and fp32 and fp16" in result.candidate) == ("match", True)
    session.apply_precision(session.quantize(data, dtype="int4"), check=False)
    assert [str(step.edits[0]) for step in session.history[1:]] == ["Quantize to int4"]


@pytest.mark.parametrize(("scale", "verdict"), [(0.035, "match"), (0.004, "mismatch")])
def test_a_graph_that_was_quantized_elsewhere_is_labelled_and_judged_as_that(scale, verdict):
    plain = open_text("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=noise(64, 64))
    text = """(float[N,64] x) => (float[N,64] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w) }"""
    quantized = open_text(text, w=noise(64, 64), s=np.float32(scale), z=np.int8(0))
    result = wb.compare(plain, quantized)
    assert (result.verdict, "int8 and fp32" in result.candidate, "relative L2" in result.reason) == (
        verdict,
        True,
        True,
    )
    assert wb.compare(quantized, quantized.apply(wb.edits.ScaleWeight("w", 1.01))).verdict == "mismatch"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "fp16"}, "use find_precision"),
        ({"tolerance": -1}, "from 0 up"),
        ({"metric": "f1"}, "one of top1"),
        ({"metric": "accuracy"}, "needs labels"),
        ({"keep": ["bias"]}, "no convolution or matrix product"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.quantize(sensitive(), batches(2, 4, 64), **options)


def test_a_graph_is_quantized_only_once():
    with pytest.raises(wb.EditError, match="quantized to int8 already"):
        wb.quantize(wb.quantize(sensitive(), tolerance=9).graph)


def test_logits_with_a_large_offset_get_a_warning_that_is_printed():
    text = "(float[N,64] x) => (float[N,200] y) { a = MatMul(x, w) y = Add(a, offset) }"
    plain, shifted = (open_text(text, w=noise(64, 200) / 8, offset=np.float32(offset)) for offset in (0, -60))
    assert "offset" not in str(wb.quantize(plain, batches(8, 16, 64)))
    assert "an offset of" in str(wb.quantize(shifted, batches(8, 16, 64)))


@pytest.mark.parametrize(("scale", "verdict"), [(1, "match"), (0.05, "inconclusive")])
def test_a_replay_is_not_blamed_for_inputs_unlike_its_own(classifier, classifier_graph, scale, verdict):
    session, image = wb.Session(classifier_graph), classifier.example["image"]
    data = [{"image": scale * np.roll(image, shift, -1)} for shift in range(8)]
    session.apply_precision(session.quantize(data), check=False)
    replayed = wb.Session(classifier)
    assert replayed.replay(wb.Recipe.open(session.recipe.save("recipe.json"))).verdict == verdict
    assert replayed.compare(inputs=data).verdict == "match"
