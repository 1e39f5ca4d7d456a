import numpy as np
import pytest

from support.graphs import noise, parse
from support.lowering import assert_lowered, one_node

POOLS = [
    ("MaxPool", (7, 7), {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    ("MaxPool", (9,), {"kernel_shape": [3], "strides": [2], "dilations": [2], "pads": [2, 1]}),
    ("MaxPool", (5, 6, 7), {"kernel_shape": [2, 3, 2], "strides": [2, 2, 3], "ceil_mode": 1}),
    ("MaxPool", (8, 7), {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ("AveragePool", (7, 8), {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    (
        "AveragePool",
        (6, 7),
        {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1},
    ),
    ("AveragePool", (9, 8), {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 0, 0, 2]}),
    ("AveragePool", (9,), {"kernel_shape": [4], "strides": [2], "auto_pad": "SAME_UPPER"}),
    ("AveragePool", (7, 6), {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1}),
    ("LpPool", (6, 7), {"kernel_shape": [2, 3], "p": 3, "pads": [1, 1, 0, 0]}),
    ("LpPool", (5, 6, 7), {"kernel_shape": [2, 2, 2], "dilations": [2, 1, 2]}),
]


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(("op_type", "sizes", "attributes"), POOLS)
def test_pooling(op_type, sizes, attributes, is_free):
    free = {"x": [0, *range(2, len(sizes) + 2)]} if is_free else None
    model, feed = one_node(op_type, {"x": noise(2, 3, *sizes)}, free=free, opset=19, **attributes)
    others = [{"x": noise(1, 3, *(size + more for size in sizes))} for more in (1, 2, 3) if is_free]
    assert_lowered("pooling", model, feed, *others, builds=is_free and sizes in ((7, 7), (7, 6)))


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize(("op_type", "sizes", "attributes"), POOLS[:4])
def test_max_pooling_gives_the_index_of_the_first_maximum(op_type, sizes, attributes, storage_order):
    ties = noise(2, 3, *sizes).round()
    model, feed = one_node(
        op_type, {"x": ties}, free={"x": [0, 2]}, outputs=2, storage_order=storage_order, **attributes
    )
    other = {"x": noise(1, 3, sizes[0] + 3, *sizes[1:])}
    assert_lowered("pooling", model, feed, other, builds=sizes == (7, 7) and not storage_order)


@pytest.mark.parametrize("shape", [None, np.array([2, 1, 5, 7])])
def test_unpooling(shape):
    places = np.random.default_rng(0).permutation(48)[:12].reshape(2, 1, 2, 3)
    inputs = {"x": noise(2, 1, 2, 3), "at": places, "shape": shape}
    model, feed = one_node(
        "MaxUnpool",
        inputs,
        constant=["shape"],
        free={"x": [0], "at": [0]},
        kernel_shape=[2, 2],
        strides=[2, 2],
        opset=11,
    )
    assert_lowered("unpooling", model, feed, builds=shape is None)


@pytest.mark.parametrize(
    ("image", "block", "windows", "attributes"),
    [
        ([8, 10], [3, 3], 20, {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ([9, 7], [2, 3], 14, {"dilations": [3, 2], "strides": [1, 2], "pads": [1, 0, 0, 1]}),
        ([11], [2], 4, {"strides": [3]}),
        ([4, 5, 4], [2, 2, 4], 12, {}),
    ],
)
def test_col2im(image, block, windows, attributes):
    inputs = {"x": noise(2, 3 * np.prod(block), windows), "image": np.array(image), "block": np.array(block)}
    model, feed = one_node("Col2Im", inputs, constant=["image", "block"], free={"x": [0]}, **attributes)
    assert_lowered("col2im", model, feed, {"x": feed["x"][:1]}, builds=len(image) == 3)


def test_col2im_to_a_computed_size():
    text = """(float[N,8,L] x, float[H,W] like) => (float[N,2,H,W] y) <int64[2] block = {2, 2}> {
        size = Shape(like) [bad] y = Col2Im(x, size, block) }"""
    feeds = [{"x": noise(2, 8, (h - 1) * (w - 1)), "like": noise(h, w)} for h, w in ((4, 5), (3, 3), (7, 6))]
    assert_lowered("col2im", parse(text), *feeds, builds=True)
