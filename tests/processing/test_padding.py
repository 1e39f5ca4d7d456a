"""Outputs whose length depends on the data: padding them, cutting before them, and checking either."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torchvision import ops as box_ops
from torchvision.models import detection

import workbench as wb
from support.graphs import noise, open_text, ops, run
from workbench.edits import CutPostprocessing, PadOutputs

POSITIVE = """(float[8] x) => (float[?] kept, float[8] whole) <float nought = {0}> {
    whole = Neg(x) is_positive = Greater(x, nought) kept = Compress(x, is_positive) }"""
SELECTIONS = {"NonZero", "NonMaxSuppression"}


@pytest.fixture(scope="module")
def detector():
    return wb.load("demo:detector")


@pytest.fixture(scope="module")
def exported(detector):
    return wb.repair(detector, builder="tensorrt").graph


def codes(result):
    return {finding.code for finding in result.findings}


def test_outputs_keep_their_names_and_order_and_get_a_count():
    graph = open_text(POSITIVE).apply(PadOutputs(3))
    assert [(tensor.name, tensor.shape) for tensor in graph.outputs] == [("kept", (3,)), ("whole", (8,)), ("count", ())]
    for positives, kept in [([], [0, 0, 0]), ([5], [5, 0, 0]), ([1, 2, 3, 4], [1, 2, 3])]:
        result = run(graph, x=np.float32([*positives, *[-1] * (8 - len(positives))]))
        assert (result["kept"].tolist(), result["count"]) == (kept, min(len(positives), 3))


def test_the_doctor_offers_both_ways_and_takes_neither_unasked(exported):
    result = wb.repair(exported)
    assert (result.applied, result.graph.outputs) == ((), exported.outputs)
    for blocker in result.remaining:
        assert "which needs max_items=100" in str(blocker)
        assert "cut_postprocessing=True" in blocker.fix


def test_the_check_covers_none_one_and_more_than_the_limit(detector):
    result = wb.repair(detector, max_items=3)
    verdict = result.applied[-1].comparison
    assert (result.remaining, verdict.verdict, SELECTIONS & set(ops(result.graph))) == ((), "match", set())
    assert {len(picture.pairs) for picture in verdict.detections} >= {0, 1, 3}
    assert "limit-reached" in codes(verdict)
    with pytest.raises(wb.InputError, match="padded to 3 already"):
        wb.repair(result.graph, max_items=5)


def test_classic_tensorrt_keeps_its_own_operators(exported):
    graph = wb.repair(exported, max_items=10, builder="tensorrt").graph
    assert (graph.outputs[0].shape, SELECTIONS & set(ops(graph))) == ((10, 4), SELECTIONS)


def test_a_cut_ends_at_the_head_and_is_checked(detector, exported):
    session = wb.Session(exported)
    result = session.repair(cut_postprocessing=True)
    assert (result.remaining, session.compare().verdict) == ((), "match")
    with torch.no_grad():
        head = detector.module.network(torch.from_numpy(detector.example["image"]))
    np.testing.assert_allclose(run(session.graph, **detector.example)["head"], head[0].T, atol=1e-3)
    decoded = session.graph.apply(wb.edits.DecodeBoxes("yolo", classes_first=False))
    assert wb.compare(exported, decoded.save("cut.onnx")).verdict == "match"
    with pytest.raises(wb.InputError, match="Compare it with the model's export"):
        wb.compare(detector, session.graph)
    assert session.apply(wb.edits.InsertNode("head", "Neg")).verdict == "mismatch"


@pytest.mark.parametrize(
    ("edit", "message"), [(PadOutputs(5), "No output has a length"), (CutPostprocessing(), "no post-proc")]
)
def test_a_graph_without_selections_is_refused(edit, message):
    with pytest.raises(wb.EditError, match=message):
        open_text("(float[2] x) => (float[2] y) { y = Neg(x) }").apply(edit)


@pytest.mark.parametrize("max_items", [0, -1, 2.5, True, "many", 10**7])
def test_a_bad_limit_is_refused_before_any_work(max_items):
    with pytest.raises(wb.InputError, match="max_items must be a whole number"):
        wb.repair("missing.onnx", max_items=max_items)


def test_fixes_stay_inconclusive_while_nothing_is_detected():
    graph = open_text("""(float[8] x) => (float[?] kept) <float two = {2}> {
        small = Sigmoid(x) is_large = Greater(small, two) kept = Compress(x, is_large) }""")
    result = wb.repair(graph, max_items=4)
    assert ({fix.comparison.verdict for fix in result.applied}, result.remaining) == ({"inconclusive"}, ())
    assert "No input gave a detection" in repr(result)


def ranked(order):
    """Four boxes in some order, with the scores in their places. The two in the middle are tied."""
    text = """(float[8] x) => (float[?] scores, float[?,4] boxes) <float low = {-99}> {
        part = Slice(x, start, end) all = Greater(part, low) grid = Mul(places, part)
        sizes = Abs(part) size = ReduceMax(sizes) scaled = Mul(ranks, size)
        scores = Compress(scaled, all) boxes = Compress<axis=0>(grid, all) }"""
    ranks = np.float32([0.9, 0.5, 0.5, 0.1])
    return open_text(text, start=np.array([0]), end=np.array([4]), places=noise(4, 4)[order], ranks=ranks)


@pytest.mark.parametrize(("order", "verdict"), [([0, 2, 1, 3], "match"), ([1, 0, 2, 3], "mismatch")])
def test_only_rows_with_equal_scores_may_swap(order, verdict):
    inputs = [{"x": noise(8, seed=seed)} for seed in (1, 2)]
    assert wb.compare(ranked([0, 1, 2, 3]), ranked(order), inputs=inputs).verdict == verdict


@pytest.mark.parametrize(("order", "verdict"), [([0, 2, 1, 3], "match"), ([0, 3, 1, 2], "mismatch")])
def test_equal_scores_may_swap_across_the_limit(order, verdict):
    reordered = ranked(order).apply(PadOutputs(2))
    assert (
        wb.compare(ranked([0, 1, 2, 3]), reordered, inputs=[{"x": noise(8, seed=n)} for n in (1, 2)]).verdict == verdict
    )


def test_missed_and_extra_boxes_are_listed_and_drawn(detector, exported):
    threshold = exported.find("op:Greater")[0].inputs[1].name
    scores = run(exported, **detector.example)["scores"]
    best = np.sort(scores)[-2:].mean()
    strict = exported.apply(wb.edits.SetWeight(threshold, best))
    for sides, kind in [((detector, strict), "missed"), ((strict, detector), "extra")]:
        result = wb.compare(*sides, inputs=detector.example)
        (picture,) = result.detections
        assert (result.verdict, len(picture.pairs), len(getattr(picture, kind))) == ("mismatch", 1, len(scores) - 1)
        assert f"{kind.capitalize()}: label" in str(result)
        figure = wb.plot_differences(result)
        assert (figure.view.kind, len(figure.axes[0].patches), len(figure.axes[0].images)) == (
            "boxes",
            len(scores) + 1,
            1,
        )


def test_the_first_format_of_steps_is_still_read():
    model = onnx.parser.parse_model(Path(__file__).parents[1].joinpath("samples/processing-1.txt").read_text())
    onnx.save(model, "processed.onnx")
    plain = open_text("(float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Neg(x) }")
    assert wb.compare(plain, "processed.onnx").verdict == "match"


class Backbone(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2)

    def forward(self, image):
        fine = self.first(image)
        return OrderedDict([("0", fine), ("1", self.second(fine.relu()))])


def small_detector(kind):
    anchors = detection.anchor_utils.AnchorGenerator(((16,), (32,)), ((1.0,),) * 2)
    sizes = {"min_size": 64, "max_size": 64}
    if kind == "retinanet":
        model = detection.RetinaNet(Backbone(), 3, anchor_generator=anchors, **sizes)
        for layer in model.head.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(model.head.classification_head.cls_logits.bias)
        return model
    return detection.MaskRCNN(
        Backbone(),
        rpn_anchor_generator=anchors,
        rpn_post_nms_top_n_test=20,
        box_roi_pool=box_ops.MultiScaleRoIAlign(["0", "1"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(72, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=8,
        mask_roi_pool=box_ops.MultiScaleRoIAlign(["0", "1"], 4, 2),
        mask_head=nn.Conv2d(8, 4, 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(4, 4, 3),
        **sizes,
    )


@pytest.mark.parametrize("kind", ["retinanet", "mask_rcnn"])
def test_torchvisions_detectors_reach_an_engine(kind):
    module = small_detector(kind).eval()
    session = wb.Session(module, example=([torch.rand(3, 48, 64)],))
    assert session.convert("out", max_items=6).remaining == ()
    assert (session.compare().verdict, Path("out/model.engine").exists()) == ("match", True)
    picture = torch.rand(3, 48, 64)
    (expected,) = module([picture])
    result = run(session.graph, **{session.graph.inputs[0].name: picture.numpy()})
    assert result["count"] == 6
    for name, values in expected.items():
        np.testing.assert_allclose(result[f"output.0.{name}"], values[:6].detach(), atol=1e-3)


@pytest.mark.parametrize("dynamic", [None, {"images.0": {1: "h", 2: "w"}}])
def test_a_side_that_python_rounds_down_is_rounded_down_in_the_graph(dynamic):
    assert int(49 * (64 / 49)) == 63
    model = wb.load(small_detector("retinanet").eval(), example=([torch.rand(3, 49, 49)],))
    assert wb.export(model, exporter="legacy", workarounds="detection", dynamic=dynamic).comparison.verdict == "match"


def test_two_pictures_of_other_sizes_each_get_their_own_count():
    model = wb.load(small_detector("mask_rcnn").eval(), example=([torch.rand(3, 48, 64), torch.rand(3, 40, 30)],))
    graph = wb.export(model, exporter="legacy", workarounds="detection")
    dense = graph.apply(PadOutputs(6), wb.edits.ApplyFix("dense"))
    assert [tensor.name for tensor in dense.outputs[-2:]] == ["output.0.count", "output.1.count"]
    assert (wb.compare(model, dense).verdict, SELECTIONS & set(ops(dense))) == ("match", set())


@pytest.mark.hub
def test_detr_with_real_weights_gives_the_librarys_boxes():
    import transformers
    from matplotlib import cbook
    from PIL import Image

    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    name, size = "facebook/detr-resnet-50", {"height": 256, "width": 224}
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    pixels = processor(images=photo, size=size, return_tensors="pt")["pixel_values"]
    model = wb.load(f"hf:{name}", example={"pixel_values": pixels}, outputs=["logits", "pred_boxes"])
    graph = wb.export(model, exporter="legacy", verify=False)
    graph = graph.apply(wb.edits.PrepareImage(), wb.edits.DecodeBoxes("detr", min_score=0.7))
    feed = {"pixel_values": np.asarray(photo)[None]}
    result = wb.compare(model, graph, inputs=feed)
    with torch.no_grad():
        (expected,) = processor.post_process_object_detection(model.module(pixels), 0.7, [photo.size[::-1]])
    order = expected["scores"].argsort(descending=True)
    found = [candidate for _, candidate, _ in result.detections[0].pairs]
    assert (result.verdict, [item.label for item in found]) == ("match", expected["labels"][order].tolist())
    assert "person" in [model.module.config.id2label[item.label] for item in found]
    inside = box_ops.clip_boxes_to_image(expected["boxes"][order], photo.size[::-1])
    np.testing.assert_allclose([item.box for item in found], inside, atol=3)
