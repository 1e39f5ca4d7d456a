"""PrepareImage, held to PyTorch's resizing and to the libraries' own transforms."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import workbench as wb
from support.graphs import open_text, run
from workbench.edits import PrepareImage, RenameTensor

PLAIN = "(float[N,3,16,24] x) => (float[N,3,16,24] y) { y = Identity(x) }"
MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.4])


def pictures(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def interpolated(picture, size, **how):
    pixels = torch.from_numpy(picture).permute(0, 3, 1, 2).double()
    return functional.interpolate(pixels, size, **how).clamp(0, 255).numpy()


@pytest.mark.parametrize(
    ("interpolation", "antialias"),
    [("nearest", False), *((m, a) for m in ("bilinear", "bicubic") for a in (False, True))],
)
def test_stretching_gives_pytorchs_values_at_any_size(interpolation, antialias):
    edit = PrepareImage(interpolation=interpolation, antialias=antialias, mean=MEAN, std=STD, bgr=True)
    graph = open_text(PLAIN).apply(edit)
    mode = "nearest-exact" if interpolation == "nearest" else interpolation
    for shape in [(2, 37, 51, 3), (1, 7, 9, 3), (1, 16, 24, 3), (1, 1, 1, 3), (1, 9, 2001, 3)]:
        picture = pictures(*shape)
        expected = interpolated(picture[..., ::-1].copy(), (16, 24), mode=mode, antialias=antialias)
        np.testing.assert_allclose(
            run(graph, x=picture)["y"], (expected / 255 - MEAN[:, None, None]) / STD[:, None, None], atol=1e-4
        )


def test_letterbox_keeps_the_proportions_and_centres_the_picture():
    graph = open_text(PLAIN).apply(PrepareImage(resize="Letterbox", scale=1, fill=7, layout="hwc"))
    tall, wide = pictures(1, 32, 18, 3), pictures(1, 10, 48, 3)
    for picture, size, bars in [(tall, (16, 9), [(0, 0), (7, 8)]), (wide, (5, 24), [(5, 6), (0, 0)])]:
        expected = np.pad(interpolated(picture, size, mode="bilinear"), [(0, 0), (0, 0), *bars], constant_values=7)
        np.testing.assert_allclose(run(graph, x=picture[0])["y"], expected, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resize": "letterbox", "layout": "NCHW", "dtype": "float32"},
        {"resize": "crop", "antialias": True, "interpolation": "bicubic"},
        {"resize": "none", "bgr": True, "mean": "0.1, 0.2, 0.3", "scale": "1/127.5"},
        {"picture_size": "40x30", "layout": "CHW", "interpolation": "nearest", "resize": "letterbox"},
    ],
)
def test_each_way_gets_a_verdict_and_an_engine(options):
    session = wb.Session(open_text(PLAIN))
    assert session.apply(PrepareImage(**options)).verdict == "match"
    assert session.build("model.engine").path.stat().st_size


def test_a_wrong_number_in_the_graph_is_a_mismatch():
    session = wb.Session(open_text(PLAIN))
    session.apply(PrepareImage(mean=MEAN))
    mean = next(item for item in session.graph.weights if item.shape == (1, 3, 1, 1))
    assert session.apply(wb.edits.ScaleWeight(mean.name, 1.01)).verdict == "mismatch"


def test_the_verdict_survives_renaming_and_saving(classifier, classifier_graph):
    name = classifier_graph.inputs[0].name
    graph = classifier_graph.apply(
        RenameTensor(name, "pixels"), PrepareImage(resize="crop"), RenameTensor("pixels", "p")
    )
    assert wb.compare(classifier, graph, layers=True).verdict == "match"
    classifier_graph.apply(PrepareImage(resize="letterbox")).save("a.onnx")
    assert wb.compare(classifier, "a.onnx").verdict == "match"
    assert wb.compare("a.onnx", classifier_graph).verdict == "match"


def test_free_sizes_stay_free_unless_a_size_is_chosen():
    graph = open_text("(float[1,h,w,1] x) => (float[1,h,w,1] y) { y = Neg(x) }")
    assert graph.apply(PrepareImage()).inputs[0].shape == (1, "h", "w", 1)
    assert graph.apply(PrepareImage(size=12)).outputs[0].shape == (1, 12, 12, 1)
    with pytest.raises(wb.EditError, match="choose one with size"):
        graph.apply(PrepareImage(resize="crop"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN, {"mean": [1, 2]}, "one number each, or 3"),
        (PLAIN, {"std": 0}, "above 0"),
        (PLAIN, {"size": 20}, "doesn't take a side of 20"),
        (PLAIN, {"input": "z"}, "No input is named 'z'"),
        (PLAIN, {"boxes": "y"}, "begin with four corners"),
        (PLAIN, {"scale": "1/0"}, "problem with scale"),
        ("(float[2,7] x) => (float[2,7] y) { y = Neg(x) }", {}, "is no image"),
    ],
)
def test_mistakes_are_named(text, options, message):
    with pytest.raises(wb.EditError, match=message):
        open_text(text).apply(PrepareImage(**options))


def test_pictures_are_prepared_only_once():
    with pytest.raises(wb.EditError, match="takes pictures already"):
        open_text(PLAIN).apply(PrepareImage(), PrepareImage())


@pytest.mark.parametrize(
    "source",
    ["timm:test_resnet", "torchvision:squeezenet1_1", pytest.param("hf:microsoft/resnet-50", marks=pytest.mark.hub)],
)
def test_a_librarys_own_values_are_filled_in(source):
    Image.fromarray(pictures(6, 8, 3)).resize((333, 270), Image.Resampling.BICUBIC).save("photo.png")
    model = wb.load(source, weights=None if source.startswith("hf") else "random", example="photo.png")
    wb.export(model, verify=False, exporter="legacy").save("model.onnx")
    graph = wb.load("model.onnx").apply(PrepareImage())
    assert "comes from the model's library" in graph.findings[0].message
    prepared = next(node for node in graph.nodes if node.op_type == "Conv").inputs[0].name
    ours = run(
        graph.apply(wb.edits.Extract(outputs=[prepared])),
        **{graph.inputs[0].name: np.asarray(Image.open("photo.png"))[None]},
    )
    np.testing.assert_allclose(ours[prepared], next(iter(model.example.values())), atol=0.03)
