"""DecodeBoxes and DecodeScores, held to torchvision and PyTorch."""

import numpy as np
import pytest
import torch
from torchvision import ops

import workbench as wb
from support.graphs import noise, open_text, run
from workbench.edits import DecodeBoxes, DecodeScores, PrepareImage
from workbench.models.demos.scenes import draw_scene

LOGITS = "(float[N,10] x) => (float[N,10] logits) { logits = Identity(x) }"
DETR = """(float[N,3,20,30] image, float[N,50,6] a, float[N,50,4] b) => (float[N,50,6] logits, float[N,50,4] pred_boxes)
    { logits = Identity(a) pred_boxes = Sigmoid(b) }"""


def head_graph(shape):
    return open_text(f"(float[N,{shape}] x) => (float[N,{shape}] y) {{ y = Identity(x) }}")


def candidates(images, number, classes):
    rng = np.random.default_rng(number)
    places = rng.uniform([0, 0, 60, 60], [640, 640, 300, 300], (images, number, 4))
    return np.concatenate([places, rng.random((images, number, classes)) ** 20], 2).astype(np.float32)


@pytest.mark.parametrize("per_class", [True, False])
@pytest.mark.parametrize(("number", "classes"), [(8400, 80), (60, 2), (40, 1)])
def test_yolo_boxes_are_torchvisions(number, classes, per_class):
    rows = candidates(2, number, classes)
    rows[1, :, 4:] *= 0.2
    graph = head_graph(f"{4 + classes},{number}").apply(DecodeBoxes("yolo", per_class=per_class, max_items=300))
    result = run(graph, x=rows.transpose(0, 2, 1))
    boxes = ops.box_convert(torch.from_numpy(rows[0, :, :4]), "cxcywh", "xyxy")
    scores, labels = torch.from_numpy(rows[0, :, 4:]).max(1)
    order = scores.argsort(descending=True, stable=True)
    boxes, scores, labels = boxes[order], scores[order], labels[order]
    kept = ops.batched_nms(boxes, -torch.arange(number).float(), labels * per_class, 0.45)
    kept = kept[scores[kept] > 0.25][:300]
    assert result["count"].tolist() == [len(kept), 0]
    np.testing.assert_allclose(result["boxes"][0, : len(kept)], boxes[kept], atol=1e-3)
    np.testing.assert_array_equal(result["labels"][0, : len(kept)], labels[kept])
    assert not result["boxes"][0, len(kept) :].any()


def test_the_order_of_a_heads_axes_is_told_by_its_shape():
    for layout, shape, classes in [
        ("yolo", "84,84", 80),
        ("yolo", "n,84", 80),
        ("yolov5", "252,85", 80),
        ("yolo", "605,525", 601),
    ]:
        assert f"with {classes} classes" in head_graph(shape).apply(DecodeBoxes(layout)).findings[0].message
    with pytest.raises(wb.EditError, match="other way round, pass classes_first=False"):
        head_graph("8400,84").apply(DecodeBoxes("yolo"))


@pytest.mark.parametrize(
    ("layout", "shape"), [("yolo", "7,40"), ("YOLOv5", "40,8"), ("detr", ""), ("detr_sigmoid", "")]
)
def test_each_layout_gets_a_verdict_and_an_engine(layout, shape):
    session = wb.Session(head_graph(shape) if shape else open_text(DETR))
    assert session.apply(DecodeBoxes(layout, max_items=10)).verdict == "match"
    assert [tensor.shape for tensor in session.graph.outputs] == [("N", 10, 4), ("N", 10), ("N", 10), ("N",)]
    assert session.build("model.engine").path.stat().st_size


def test_detr_boxes_are_in_pixels_and_leave_out_the_last_class():
    logits = np.tile(np.float32([0, 0, 0, 0, 0, 9]), (1, 50, 1))
    logits[0, 7, 2] = 20
    feed = {"image": noise(1, 3, 20, 30), "a": logits, "b": np.zeros((1, 50, 4), np.float32)}
    result = run(open_text(DETR).apply(DecodeBoxes("detr")), **feed)
    assert (result["count"], result["labels"][0, 0], result["boxes"][0, 0].tolist()) == (1, 2, [7.5, 5, 22.5, 15])


def test_a_check_in_which_nothing_is_detected_is_inconclusive():
    graph = open_text("(float[1,7,40] x) => (float[1,7,40] y) { y = Sigmoid(x) }")
    result = wb.Session(graph).apply(DecodeBoxes("yolo", min_score=1))
    assert (result.verdict, "Nothing was detected" in result.reason) == ("inconclusive", True)


@pytest.fixture(scope="module")
def head():
    model = wb.load("demo:detector", method="network")
    return model, wb.export(model)


@pytest.mark.parametrize("order", [1, -1])
def test_from_a_pictures_bytes_to_its_boxes(head, order):
    model, graph = head
    graph = graph.apply(*[PrepareImage(resize="letterbox", layout="HWC"), DecodeBoxes("yolo", min_score=0.5)][::order])
    scene = draw_scene(np.random.default_rng(5), 4, 300, 200)
    result = run(graph, image=np.asarray(scene.picture))
    overlaps = ops.box_iou(torch.from_numpy(scene.boxes), torch.from_numpy(result["boxes"][0])).max(1)
    assert (result["count"], graph.outputs[0].shape) == (len(scene.boxes), (1, 100, 4))
    assert overlaps.values.min() > 0.75
    np.testing.assert_array_equal(result["labels"][0, overlaps.indices], scene.labels)
    assert wb.compare(model, graph).verdict == "match"
    scene.picture.save("scene.PNG")
    (picture,) = wb.compare(model, graph, inputs=".").detections
    assert (picture.trial, len(picture.pairs)) == ("scene.PNG", len(scene.boxes))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, lambda x: [x.softmax(1)]),
        ({"activation": "sigmoid", "top_k": 3}, lambda x: x.sigmoid().topk(3)),
        ({"activation": "none", "top_k": 1}, lambda x: x.topk(1)),
        ({"argmax": True}, lambda x: [x.argmax(1)]),
    ],
)
def test_scores(options, expected):
    session = wb.Session(open_text(LOGITS))
    assert session.apply(DecodeScores(**options)).verdict == "match"
    x = noise(3, 10)
    for ours, theirs in zip(run(session.graph, x=x).values(), expected(torch.from_numpy(x)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert session.build("model.engine").path.stat().st_size


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (DecodeScores(top_k=11), "too few classes"),
        (DecodeScores(axis=2), "no axis 2"),
        (DecodeScores(top_k=2, argmax=True), "either argmax or top_k"),
        (DecodeBoxes("yolo", outputs="a, b"), "must name the head"),
        (DecodeBoxes("detr"), "has other shapes"),
    ],
)
def test_mistakes_are_named(edit, message):
    with pytest.raises(wb.EditError, match=message):
        open_text(LOGITS).apply(edit)


def test_large_boxes_are_suppressed_in_half_precision_too():
    graph = head_graph("5,2").apply(DecodeBoxes("yolo"), wb.edits.ConvertPrecision("float16"))
    head = np.float32([[[300, 302], [300, 300], [500, 500], [500, 500], [0.9, 0.8]]])
    assert wb.runners.Simulated(graph).run({"x": head})["count"] == 1


def test_boxes_are_not_moved_through_a_part_that_resizes(head):
    halving = wb.edits.Prepend(wb.load(torch.nn.AvgPool2d(2), example="1x3x256x256"))
    graph = head[1].apply(halving, PrepareImage(), DecodeBoxes("yolo"))
    messages = " ".join(finding.message for finding in graph.findings)
    assert ("changes the picture's size" in messages, "in the head's own units" in messages) == (True, True)


def test_a_reference_gets_only_the_steps_that_it_lacks(head):
    decoding, graph = DecodeBoxes("yolo"), head[1]
    assert wb.compare(graph.apply(decoding), graph.apply(PrepareImage(resize="crop"), decoding)).verdict == "match"


def test_rows_with_a_score_and_a_label_are_moved_too():
    text = "(float[1,3,10,10] x, float[2,6] r) => (float[2,6] rows, float[1,3,10,10] y) { rows = Abs(r) y = Neg(x) }"
    graph = open_text(text).apply(PrepareImage(boxes="rows"))
    rows = np.float32([[1, 2, 3, 4, 0.5, 7], [0] * 6])
    result = run(graph, x=np.zeros((1, 20, 40, 3), np.uint8), r=rows)
    assert result["rows"].tolist() == [[4, 4, 12, 8, 0.5, 7], [0] * 6]
    assert wb.compare(open_text(text), graph).verdict == "match"
