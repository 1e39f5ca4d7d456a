from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import workbench as wb
from support.graphs import noise
from support.models import module_of


def example_from(example, function=lambda self, x: x * 2, **children):
    return wb.load(module_of(function, **children), example=example).example


SPELLINGS = [("", "x", ""), ("", "X", " "), (" ", " × ", ""), ("", ",", ""), ("[", ", ", "]"), ("x=(", ",", ")\r\n")]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.sampled_from(SPELLINGS))
def test_a_shape_may_be_typed_in_any_usual_way(shape, spelling):
    start, between, end = spelling
    assert list(example_from(start + between.join(map(str, shape)) + end)["x"].shape) == shape


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Nx3x8", "not a shape"),
        ("-1x3", "real sizes"),
        ("99999x99999", "limit"),
        ("2x2:floot", "no type"),
        ("cat", "neither"),
    ],
)
def test_a_bad_shape_names_the_cause(text, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        example_from(text)


def test_a_shape_for_an_embedding_becomes_valid_indices():
    words = example_from("2x9", lambda self, words: self.table(words), table=nn.Embedding(7, 2))["words"]
    assert (words.dtype, words.max() < 7, len(np.unique(words)) > 1) == (np.int64, True, True)


def test_arrays_come_from_npy_and_npz():
    a, b = noise(2, 3), noise(2, 3, seed=1)
    np.save("a.npy", a.astype(np.float64))
    np.savez("both.npz", b=b, a=a)
    for example in ("both.npz", Path("both.npz"), "a=a.npy; b=both.npz", ("a.npy", b)):
        found = example_from(example, lambda self, a, b: a - b)
        np.testing.assert_array_equal(found["a"], a, strict=True)
        np.testing.assert_array_equal(found["b"], b, strict=True)


def test_a_pickle_in_an_array_file_is_refused():
    np.save("objects.npy", np.array([{}]))
    with pytest.raises(wb.LoadError, match="could run code"):
        example_from("objects.npy")


def test_a_picture_is_prepared_as_the_model_expects():
    Image.new("RGBA", (50, 90), (255, 0, 0, 255)).save("red.PNG")
    image = wb.load("torchvision:squeezenet1_1", weights="random", example="red.PNG").example["x"]
    assert image.shape == (1, 3, 224, 224)
    np.testing.assert_allclose(image[0, :, 9, 9], [(1 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225], rtol=1e-5)


def test_a_folder_of_frames_stacks_in_the_order_of_their_numbers():
    Path("clip").mkdir()
    for number in (10, 2, 1):
        Image.new("RGB", (40, 30), (number,) * 3).save(f"clip/frame{number}.png")
    Path("clip/.DS_Store").touch()
    frames = wb.load("demo:multiview", example="clip").example["images"]
    assert frames.shape == (1, 3, 3, 16, 24)
    np.testing.assert_allclose(frames[0, :, 0, 0, 0] * 255, [1, 2, 10], rtol=1e-5)


def test_an_example_that_fails_says_what_was_given():
    with pytest.raises(wb.LoadError, match=r"(?s)classifier\.py:\d+.*image: float32 \[1, 5, 8, 8\]"):
        wb.load("demo:classifier", example="1x5x8x8")


def test_a_pil_image_and_a_saved_tensor_are_examples():
    torch.save(torch.arange(3.0), "x.pt")
    assert example_from("x.pt")["x"].tolist() == [0, 1, 2]
    assert wb.load("demo:classifier", example=Image.new("RGB", (9, 9))).inputs[0].shape == (1, 3, 32, 32)


def test_a_misnamed_input_is_pointed_out():
    with pytest.raises(wb.LoadError, match="no argument 'img'"):
        example_from("img=1x3")
