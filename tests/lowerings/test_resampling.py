import numpy as np
import pytest

from support.graphs import noise, parse
from support.lowering import assert_lowered, one_node


@pytest.mark.parametrize(
    ("out", "attributes"),
    [
        ((6, 8), {"pads": [1, 1, 1, 1]}),
        ((2, 3), {"strides": [2, 2], "dilations": [1, 2], "group": 2, "offset_group": 2}),
        ((5, 6), {"pads": [1, 0, 0, 0], "offset_group": 4}),
    ],
)
@pytest.mark.parametrize("is_modulated", [False, True])
def test_deform_conv(out, attributes, is_modulated):
    taps = 6 * attributes.get("offset_group", 1)
    inputs = {
        "x": noise(2, 4, 6, 7),
        "w": noise(6, 4 // attributes.get("group", 1), 3, 2),
        "offsets": 3 * noise(2, 2 * taps, *out),
        "bias": noise(6) if is_modulated else None,
        "mask": noise(2, taps, *out) if is_modulated else None,
    }
    free = dict.fromkeys(("x", "offsets", "mask"), (0, 2, 3)) if is_modulated else None
    model, feed = one_node("DeformConv", inputs, constant=["w", "bias"], free=free, opset=19, **attributes)
    assert_lowered("deform_conv", model, feed, atol=1e-4, builds="group" in attributes)


def boxes(count, seed=0):
    """Boxes of any size, some beyond the feature map and some smaller than a pixel."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-8, 22, (count, 2))
    return np.hstack([corners, corners + np.exp(rng.uniform(-2, 4.5, (count, 2)))]).astype(np.float32)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 2), ("avg", 0), ("max", 3)])
@pytest.mark.parametrize("version", [{"opset": 11}, {}, {"coordinate_transformation_mode": "output_half_pixel"}])
def test_roi_align(mode, ratio, version):
    inputs = {"x": noise(2, 3, 11, 13), "boxes": boxes(60), "images": np.arange(60) % 2}
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode, "sampling_ratio": ratio}
    model, feed = one_node("RoiAlign", inputs, free={"x": [0, 2, 3], "boxes": [0], "images": [0]}, **options, **version)
    other = {"x": noise(1, 3, 5, 20), "boxes": boxes(4, 1), "images": np.zeros(4, np.int64)}
    assert_lowered("roi_align", model, feed, other, builds=not version and mode == "avg")


def test_roi_pool():
    inputs = {"x": noise(2, 3, 11, 13), "boxes": np.hstack([np.arange(40, dtype=np.float32)[:, None] % 2, boxes(40)])}
    model, feed = one_node("MaxRoiPool", inputs, free={"boxes": [0]}, pooled_shape=[3, 2], spatial_scale=0.5)
    assert_lowered("roi_pool", model, feed, builds=True)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[2, 1, 4, 5], [2, 1, 3, 4, 5]])
def test_affine_grid(size, align_corners):
    inputs = {"theta": noise(2, len(size) - 2, len(size) - 1), "size": np.array(size)}
    model, feed = one_node("AffineGrid", inputs, constant=["size"], opset=20, align_corners=align_corners)
    assert_lowered("affine_grid", model, feed, builds=len(size) == 4 and align_corners)


RESIZED = """(float[N,2,H,W] x, float[A,B] like) => (float[N,2,?,?] y) {{
    kept = Shape<end = 2>(x) new = Shape(like) sizes = Concat<axis = 0>(kept, new)
    [bad] y = Resize<antialias = 1, {}>(x, "", "", sizes) }}"""


@pytest.mark.parametrize("exclude", [0, 1])
@pytest.mark.parametrize("mode", ['"linear"', '"cubic"', '"cubic", cubic_coeff_a = -0.5'])
@pytest.mark.parametrize("places", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_antialiased_resize_at_free_sizes(mode, places, exclude):
    text = RESIZED.format(f'mode = {mode}, coordinate_transformation_mode = "{places}", exclude_outside = {exclude}')
    sizes = (((9, 8), (4, 5)), ((37, 5), (3, 11)), ((6, 7), (6, 2)), ((3, 4), (10, 9)))
    feeds = [{"x": noise(2, 2, *old), "like": noise(*new)} for old, new in sizes]
    builds = (mode, places, exclude) == ('"cubic"', "half_pixel", 0)
    lowered = assert_lowered("antialias", parse(text), *feeds, builds=builds)
    assert [node.op_type for node in lowered.nodes].count("MatMul") == 2


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ({"roi": None, "scales": np.float32([1.7, 0.6])}, {"coordinate_transformation_mode": "half_pixel_symmetric"}),
        ({"roi": None, "scales": None, "sizes": np.array([5, 5])}, {"keep_aspect_ratio_policy": "not_larger"}),
        ({"roi": None, "scales": None, "sizes": np.array([12, 9])}, {"keep_aspect_ratio_policy": "not_smaller"}),
        (
            {"roi": np.float32([0.13, -0.2, 1.21, 0.83]), "scales": None, "sizes": np.array([5, 6])},
            {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0},
        ),
    ],
)
def test_resize_modes_that_tensorrt_lacks(mode, inputs, attributes):
    inputs = {"x": noise(1, 2, 7, 9), **inputs}
    model, feed = one_node(
        "Resize", inputs, constant=list(inputs)[1:], free={"x": [2, 3]}, axes=[2, 3], mode=mode, opset=19, **attributes
    )
    assert_lowered("resize", model, feed, {"x": noise(1, 2, 11, 8)}, builds=mode == "linear" and "sizes" not in inputs)
