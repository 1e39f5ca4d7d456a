"""The forms of the argument ``inputs``: loaders, and pictures, sounds and text through a model's own processor."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import workbench as wb
from support.graphs import noise, open_text
from workbench.runners.selection import runner_for
from workbench.sampling.batches import given_batches

LINES = ["The cat sleeps.", "Überall liegt Schnee, and it is cold outside today.", "Go."]


def read(inputs, subject):
    return given_batches(inputs, runner_for(subject), runner_for(subject))


def negating(shape):
    return open_text(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}")


@pytest.mark.parametrize(("size", "rows"), [("N", [4, 4, 2]), (1, [1] * 10), (3, [3] * 3)])
def test_a_loader_is_regrouped_to_a_fixed_batch_size(size, rows):
    values = noise(10, 5)
    loader = DataLoader(TensorDataset(torch.from_numpy(values), torch.arange(10)), batch_size=4)
    batches = read(loader, negating(f"{size},5"))
    assert [len(batch.arrays["x"]) for batch in batches] == rows
    np.testing.assert_array_equal(np.concatenate([batch.arrays["x"] for batch in batches]), values[: sum(rows)])
    assert np.concatenate([batch.labels.ravel() for batch in batches]).tolist() == list(range(sum(rows)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (iter(()), "used up"),
        (3, "must be a dict"),
        ([3], "must be a dict"),
        (["a line"], "no model of transformers"),
        (Image.new("RGB", (4, 4)), "PrepareImage"),
    ],
)
def test_what_cannot_be_used_is_named(inputs, message):
    with pytest.raises(wb.InputError, match=message):
        read(inputs, negating("1,3,4,4"))


def test_pictures_are_prepared_as_their_library_does_and_labelled_by_their_folder():
    for number, name in enumerate(["7/a.PNG", "7/b.png", "12/a.png"]):
        Path("photos", name).parent.mkdir(exist_ok=True, parents=True)
        blotches = np.random.default_rng(number).integers(0, 256, (5, 7, 3), np.uint8)
        Image.fromarray(blotches).resize((300, 200), Image.Resampling.BICUBIC).save(Path("photos", name))
    model = wb.load("timm:test_resnet", weights="random", example="photos/12/a.png")
    graph = wb.export(model, dynamic="x:0=batch", exporter="legacy", verify=False)
    for subject, atol in [(graph, 0), (graph.save("model.onnx"), 0.02)]:
        (batch,) = read("photos", subject)
        assert batch.labels.tolist() == [12, 7, 7]
        np.testing.assert_allclose(batch.arrays["x"][:1], model.example["x"], atol=atol)


@pytest.mark.hub
@pytest.mark.parametrize("ending", ["\n", "\r\n\r\n"])
def test_lines_of_text_go_through_the_tokenizer(ending):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    Path("lines.txt").write_bytes(ending.join(LINES).encode("utf-8-sig"))
    expected = transformers.AutoTokenizer.from_pretrained(name)(LINES, padding=True, return_tensors="np")
    for subject, inputs in [
        (wb.load(f"hf:{name}"), "lines.txt"),
        ("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", LINES),
    ]:
        (batch,) = read(inputs, subject)
        for key in ("input_ids", "attention_mask"):
            np.testing.assert_array_equal(batch.arrays[key], expected[key])


@pytest.mark.hub
def test_sounds_are_mixed_down_and_resampled():
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write("tone.wav", np.stack([tone(44100)] * 2, 1), 44100, "FLOAT")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    expected = extractor(tone(16000), sampling_rate=16000, return_tensors="np")["input_features"]
    (batch,) = read("tone.wav", wb.load("hf:openai/whisper-tiny"))
    np.testing.assert_allclose(batch.arrays["input_features"][..., 5:90], expected[..., 5:90], atol=0.02)
