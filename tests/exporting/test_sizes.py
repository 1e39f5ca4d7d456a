"""The sizes that an export is checked at, and the limits that the user can put on them."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim

import workbench as wb
from support.graphs import needs_tensorrt, noise
from support.models import line_of, load_function

EXPORTERS = ["default", "legacy"]
SIDES = "x:2=h,3=w"


def pads_to_a_window(self, x):
    h, w = x.shape[2:]
    if h % 7 or w % 7:
        x = nn.functional.pad(x, (0, 7 - w % 7, 0, 7 - h % 7))
    return x * 2


def has_a_special_batch(self, x):
    if x.shape[0] == 23:
        return x * 3
    return x * 2


def treats_squares_apart(self, x):
    if x.shape[2] == x.shape[3]:
        return x * 3
    return x * 2


def branches_after_a_stride(self, x):
    x = nn.functional.avg_pool2d(x, 4)
    if x.shape[3] % 11 == 0:
        return x * 3
    return x * 2


def branches_on_the_area(self, x):
    if x.shape[2] * x.shape[3] > 40_000:
        return x * 3
    return x * 2


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("forward", "dynamic"),
    [
        (pads_to_a_window, SIDES),
        (has_a_special_batch, "x:0=batch"),
        (treats_squares_apart, SIDES),
        (branches_after_a_stride, SIDES),
        (branches_on_the_area, SIDES),
    ],
)
def test_a_branch_on_sizes_is_caught_at_its_line(forward, dynamic, exporter):
    with pytest.raises(wb.ExportError, match="doesn't compute") as caught:
        wb.export(load_function(forward, "2x1x10x24"), dynamic=dynamic, exporter=exporter)
    suspects = [str(item.source) for item in caught.value.findings if item.code == "suspect-size-branch"]
    assert line_of(forward, "if ") in suspects


LIMIT = 70


@pytest.mark.parametrize(
    ("forward", "trial"),
    [
        (lambda self, x: x * 3 if len(x) == 23 else x * 2, "n=23"),
        (lambda self, x: x * 3 if len(x) > 100 else x * 2, "n=101"),
        (lambda self, x: x * 3 if int(x.shape[0]) > LIMIT else x * 2, "n=71"),
        (lambda self, x: torch.cat([x[at : at + 300] for at in range(0, x.shape[0], 300)]), "n=(301|600)"),
        (lambda self, x: x * math.ceil(x.shape[0] / 1000), "n=10"),
        (lambda self, x: x * 3 if x.numel() > 2000 else x * 2, "n=5"),
    ],
)
def test_a_size_that_became_a_python_number_is_caught(forward, trial):
    with pytest.raises(wb.ExportError, match=f"On {trial}"):
        wb.export(load_function(forward, "2x4"), dynamic="x:0=n", exporter="legacy")


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x * 3 if x.shape[2:] == (24, 40) else x * 2,
        lambda self, x: x * 3 if x.shape[0] == 1 and x.shape[2] % 2 else x * 2,
    ],
)
def test_a_guard_behind_another_is_broken_too(forward, exporter):
    with pytest.raises(wb.ExportError, match="doesn't compute"):
        wb.export(load_function(forward, "2x1x8x8"), dynamic="x:0=batch,2=h,3=w", exporter=exporter)


def test_a_size_too_large_to_try_is_named():
    graph = wb.export(load_function(lambda self, x: x * (3 if x.shape[1] > 9000 else 2), "1x16"), dynamic="x:1=n")
    assert (graph.comparison.verdict, graph.comparison.findings[0].code) == ("match", "size-not-tried")
    assert "n=9001" in str(graph.comparison)


@pytest.mark.parametrize(
    "attend", [lambda x: nn.functional.scaled_dot_product_attention(x, x, x), lambda x: x @ x.mT @ x]
)
def test_a_size_at_which_attention_would_fill_the_memory_is_named_and_not_tried(attend):
    model = load_function(lambda self, x: attend(x.flatten(2)[..., None]), "1x1x4x4")
    graph = wb.export(model, dynamic="x:2=h[2..400],3=w[2..200]")
    assert (graph.comparison.verdict, graph.comparison.findings[0].code) == ("match", "size-not-tried")
    assert "h=400, w=200" in graph.comparison.findings[0].message
    assert "h=400" in graph.comparison.trials


def test_an_empty_cache_is_tried():
    def forward(self, x, cache):
        return torch.cat([cache, x], 1).sum(1) / cache.shape[1] if int(cache.shape[1]) else x.sum(1)

    with pytest.raises(wb.ExportError, match="On past=0"):
        wb.export(load_function(forward, "2x3", "2x5"), dynamic="cache:1=past", exporter="legacy")


@pytest.mark.parametrize(
    "dynamic",
    [
        "x:0=batch[1..5],2=7*h[14..70],3=7*w",
        {"x": {0: Dim("batch", min=1, max=5), 2: 7 * Dim("h", min=2, max=10), 3: 7 * Dim("w")}},
        {"x": (Dim("batch", min=1, max=5), Dim.STATIC, 7 * Dim("h", min=2, max=10), 7 * Dim("w"))},
    ],
    ids=["text", "dict of Dims", "tuple of Dims"],
)
def test_trials_keep_to_steps_and_bounds_and_reach_the_ends(dynamic):
    session = wb.Session(load_function(pads_to_a_window, "2x1x21x28"))
    sizes = session.export(dynamic=dynamic).comparison.sizes
    assert [(tried[0], tried[-1]) for tried in (sizes["batch"], sizes["7*h"])] == [(1, 5), (14, 70)]
    assert {size % 7 for size in (*sizes["7*h"], *sizes["7*w"])} == {0}
    again = wb.Session(session.model)
    assert again.replay(wb.Recipe.open(session.recipe.save("recipe.json"))).sizes == sizes


@needs_tensorrt
def test_limits_travel_with_the_file_into_checks_and_profiles():
    model = load_function(lambda self, x, y: x[:, ::8] + y, "2x32", "2x4")
    wb.export(model, dynamic="x:0=batch[2..3],1=8*n[16..80]; y:0=batch,1=n").save("a.onnx")
    sizes = wb.compare("a.onnx", "a.onnx").sizes
    assert (set(sizes["batch"]), sizes["8*n"]) == ({2, 3}, tuple(8 * size for size in sizes["n"]))
    engine = wb.build("a.onnx", "a.engine")
    assert [engine.shapes[0][name][::2] for name in "xy"] == [((2, 16), (3, 80)), ((2, 2), (3, 10))]
    assert "meant only for the sizes 8*n[16..80]" in str(engine.findings)


@pytest.mark.parametrize(
    ("dynamic", "cause"),
    [
        ("x:1=8*n", "rules out"),
        ("x:1=n[5..]", "rules out"),
        ("x:1=n[a..b]", "can't be read"),
        ("x:0=2*n,1=n", "else"),
        ("x:1=n[1-16]", "can't be read"),
        ("x:1=n[1:16]", "can't be read"),
        ("x:1=n[9..2]", "smallest size first"),
        ("x:1=n[5,9]", "rules out"),
    ],
)
def test_limits_that_the_example_breaks_are_refused(dynamic, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.export(load_function(lambda self, x: x * 2, "2x4"), dynamic=dynamic)


def test_a_dynamic_fourier_graph_runs_in_a_default_session():
    def forward(self, x):
        spectrum = torch.fft.rfftn(x, dim=(-2, -1), norm="ortho")
        return torch.fft.irfftn(spectrum * 2, s=x.shape[-2:], dim=(-2, -1), norm="ortho") + x

    graph = wb.export(load_function(forward, "1x2x16x16"), dynamic=SIDES)
    x = noise(1, 2, 12, 20)
    for path in (graph.save("a.onnx"), graph.apply(wb.edits.Simplify()).save("b.onnx")):
        np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], 3 * x, atol=1e-4)


def shrinks(self, x):
    return nn.functional.interpolate(x, scale_factor=0.7, mode="linear")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_scaled_size_is_tried_where_python_rounds_it_down(exporter):
    with pytest.raises(wb.ExportError, match=r"n=90.*63\], not .*62\]") as error:
        wb.export(load_function(shrinks, "1x2x12"), dynamic="x:2=n", exporter=exporter)
    assert line_of(shrinks, "interpolate") in str(error.value)


def test_a_translated_resize_has_the_size_that_python_gives():
    model = load_function(shrinks, "1x2x12")
    graph = wb.export(model, dynamic="x:2=n", workarounds="translations")
    with wb.runners.OnnxRuntime(graph) as runner:
        lengths = range(10, 6000, 10)
        found = [runner.run({"x": noise(1, 2, length)})["output"].shape[2] for length in lengths]
    assert found == [int(length * 0.7) for length in lengths]
