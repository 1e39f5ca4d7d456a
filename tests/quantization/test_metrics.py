"""Accuracy in a task's terms, for `compare`, `find_precision` and `quantize`."""

import numpy as np
import pytest

import workbench as wb
from support.graphs import noise, open_text
from workbench.models.demos.scenes import draw_scene


def adding(*shape, offset=0):
    """A graph that returns its input plus an offset."""
    sizes = ",".join(map(str, shape))
    return open_text(f"(float[{sizes}] x) => (float[{sizes}] y) {{ y = Add(x, c) }}", c=np.float32(offset))


SCORES = np.float32([[3, 1], [3, 2.5], [1, 3], [2.9, 3]])
LEANING = adding("N", 2, offset=[0, 1])  # which changes the second row's class


def test_top_1_agreement_decides_the_verdict_and_counts_its_samples():
    result = wb.compare(
        adding("N", 2), LEANING, inputs=[{"x": SCORES}, {"x": SCORES[:1]}], metric="Top-1", tolerance=0.2
    )
    assert (result.verdict, result.metric.candidate, result.metric.samples) == ("match", 0.8, 5)
    assert ("on 5 samples" in result.reason, result.findings[-1].code) == (True, "few-inputs")
    assert result.with_tolerance(0.1).verdict == "mismatch"


@pytest.mark.parametrize(("labels", "drop"), [([0, 0, 1, 1], 0.25), ([0, 1, 1, 1], -0.25), ([0, -100, 1, 0], 0)])
def test_accuracy_is_measured_against_labels(labels, drop):
    for inputs in ([(SCORES, np.array(labels))], {"x": SCORES, "labels": labels}):
        assert wb.compare(adding("N", 2), LEANING, inputs=inputs, metric="accuracy").metric.drop == drop


def test_cosine_and_mask_iou():
    turned = wb.compare(adding(1, 2), adding(1, 2, offset=[0, 1]), inputs={"x": [[1, 0]]}, metric="cosine:y")
    assert turned.metric.candidate == pytest.approx(0.5**0.5)
    logits = np.float32([[[[2, 2], [-0.5, -9]]]])
    grown = wb.compare(adding(1, 1, 2, 2), adding(1, 1, 2, 2, offset=1), inputs={"x": logits}, metric="mask_iou")
    assert grown.metric.candidate == pytest.approx(2 / 3)


def test_detection_agreement_survives_quantization():
    model = wb.load("demo:detector", method="network")
    graph = wb.export(model).apply(wb.edits.PrepareImage(), wb.edits.DecodeBoxes("yolo", min_score=0.5))
    pictures = [draw_scene(np.random.default_rng(seed), 5, 128, 128).picture for seed in range(12)]
    result = wb.quantize(graph, pictures, metric="detections", tolerance=0.05)
    assert (result.verdict, result.share, result.metric.samples > 40) == ("match", 1, True)


@pytest.mark.parametrize(
    "metric",
    [
        lambda expected, actual: np.abs(expected["y"] - actual["y"]).max(),
        lambda expected, actual: 1 - np.abs(expected["y"] - actual["y"]).max(1),
        lambda outputs, labels: -outputs["y"][:, 1],
    ],
)
def test_a_function_may_be_a_distance_a_similarity_or_use_labels(metric):
    result = wb.compare(adding("N", 2), LEANING, inputs=[(SCORES, [0] * 4)], metric=metric)
    assert (result.verdict, result.metric.drop, result.metric.samples) == ("mismatch", pytest.approx(1), 4)


def test_a_function_that_fails_is_named_with_its_line():
    with pytest.raises(wb.InputError, match="The metric fails: 'z'") as caught:
        wb.compare(LEANING, LEANING, metric=lambda expected, actual: actual["z"])
    assert "actual" in caught.value.findings[0].source.text


@pytest.mark.parametrize("search", [wb.quantize, wb.find_precision])
def test_a_search_can_aim_at_a_metric(search):
    graph = open_text("(float[N,32] x) => (float[N,4] y) { y = MatMul(x, w) }", w=noise(32, 4))
    data = [{"x": noise(200, 32, seed=seed)} for seed in range(8)]
    result = search(graph, data, metric="top1", tolerance=0.03)
    assert (result.verdict, len(result.converted), result.metric.samples) == ("match", 1, 1600)
    assert search(graph, data, metric=lambda a, b: (a["y"] == b["y"]).mean(), tolerance=0).converted == ()


def test_labels_that_the_reference_never_meets_prove_nothing(chain):
    x = np.float32([[1, 5, 5, 5]] * 4)  # the chain's best class for these is 0
    assert wb.compare(chain, chain, inputs={"x": x, "labels": [2] * 4}, metric="accuracy").verdict == "inconclusive"
    with pytest.raises(wb.InputError, match="classes are 0 to 3"):
        wb.compare(chain, chain, inputs={"x": x, "labels": [4] * 4}, metric="accuracy")


def test_an_output_that_the_metric_does_not_read_is_mentioned():
    text = "(float[8,4] x) => (float[8,4] y, float[8,4] z) {{ y = Abs(x) z = {}(x) }}"
    result = wb.compare(open_text(text.format("Tanh")), open_text(text.format("Neg")), metric="top1")
    assert (result.verdict, "By its values, z" in str(result)) == ("match", True)
