import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import noise, open_proto, parse
from support.lowering import assert_lowered, one_node
from workbench.edits import ApplyFix


def scatter_fix(reduction):
    return "scatter_sum" if reduction == "add" else "scatter_reduce"


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(("axis", "dtype"), [(0, np.float32), (-2, np.int32)])
def test_scatter_elements_into_a_corner_with_repeats(reduction, axis, dtype):
    places = np.random.default_rng(0).integers(-4, 4, (3, 4, 2))
    inputs = {"x": (3 * noise(4, 4, 3)).astype(dtype), "at": places, "new": (3 * noise(3, 4, 2, seed=1)).astype(dtype)}
    free = dict.fromkeys(inputs, (0, 1))
    model, feed = one_node("ScatterElements", inputs, free=free, axis=axis, reduction=reduction)
    assert_lowered(scatter_fix(reduction), model, feed, builds=reduction == "max" and not axis)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_scatter_nd(reduction, depth):
    shape = (3, 4, 3)
    places = np.random.default_rng(0).integers(-3, 3, (2, 5, depth))
    inputs = {"x": noise(*shape), "at": places, "new": noise(2, 5, *shape[depth:], seed=1)}
    model, feed = one_node("ScatterND", inputs, free={"x": [0], "at": [1], "new": [1]}, reduction=reduction)
    assert_lowered(scatter_fix(reduction), model, feed, builds=reduction == "add" and depth == 2)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_unique(axis, is_sorted):
    values = np.random.default_rng(0).integers(-1, 2, (3, 2, 12))
    model, feed = one_node("Unique", {"x": values}, free={"x": [0, 2]}, outputs=4, sorted=is_sorted, **axis)
    assert_lowered("unique", model, feed, {"x": np.concatenate([values, values, -values])}, {"x": values[:1, :, :1]})


def test_unique_builds_where_only_the_inverse_is_used():
    text = "(float[N] x) => (int64[N] y) { [bad] values, first, y = Unique(x) }"
    assert_lowered("unique", parse(text), {"x": noise(20).round()}, {"x": noise(3)}, builds=True)


@pytest.mark.parametrize("largest", [0, 1])
def test_a_long_sort_keeps_equal_values_in_order(largest):
    text = f"""(float[N,2] x) => (float[N,2] y, int64[N,2] at) {{
        k = Shape<end = 1>(x) [bad] y, at = TopK<axis = 0, largest = {largest}>(x, k) }}"""
    feeds = [{"x": (9 * noise(length, 2)).round()} for length in (5000, 1, 2, 3, 64, 65)]
    assert_lowered("sorting", parse(text), *feeds, builds=largest)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize(("most", "least"), [(2**63 - 1, None), (3, 0.5), (0, None), (50, 9.0)])
def test_suppression(center_point_box, most, least):
    def draw(images, count):
        rng = np.random.default_rng(count)
        return {
            "boxes": rng.uniform(0, 9, (images, count, 4)).astype(np.float32),
            "scores": noise(images, 3, count).round(1),
        }

    limits = {"most": np.array([most]), "overlap": np.float32([0.3]), "least": least and np.float32([least])}
    free = {"boxes": [0, 1], "scores": [0, 2]}
    model, feed = one_node(
        "NonMaxSuppression", draw(2, 40) | limits, constant=limits, free=free, center_point_box=center_point_box
    )
    open_proto(model).apply(wb.edits.PadOutputs(700)).save("padded.onnx")
    assert_lowered("dense", onnx.load("padded.onnx"), feed, draw(1, 1), draw(3, 200), draw(1, 0))


@pytest.mark.parametrize(
    ("fix", "text"),
    [
        ("unique", "(float[9000] x) => (float[?] y) { [bad] y = Unique(x) }"),
        ("dft", "(float[1,9000,1] x) => (float[1,9000,2] y) { [bad] y = DFT(x) }"),
        ("determinant", "(float[40,40] x) => (float y) { [bad] y = Det(x) }"),
        (
            "scatter_reduce",
            '(float[9000] x, int64[9000] i) => (float[?] y) { [bad] y = ScatterElements<reduction = "max">(x, i, x) }',
        ),
    ],
)
def test_a_quadratic_lowering_is_refused_past_its_limit(fix, text):
    with pytest.raises(wb.EditError, match="the limit is") as caught:
        open_proto(parse(text)).apply(ApplyFix(fix))
    assert (caught.value.findings[0].code, caught.value.findings[0].node) == ("past-limit", "bad")


@pytest.mark.parametrize(("mode", "starts"), [("linear", None), ("linear", [0, 3]), ("circular", [4, 7])])
def test_a_cache_update(mode, starts):
    inputs = {"cache": noise(2, 5, 3), "new": noise(2, 2, 3, seed=1), "starts": starts and np.array(starts)}
    model, feed = one_node("TensorScatter", inputs, free={"new": [1]}, opset=24, mode=mode)
    assert_lowered("cache_update", model, feed, builds=mode == "circular")
