"""Real models, with no wrapper. Each is also run at another size with none of the library in between."""

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import noise, run_file
from support.models import names

hub, zoo = pytest.mark.hub, pytest.mark.zoo


def ids(*shape):
    return np.random.default_rng(0).integers(100, 2000, shape)


TEXT = {"input_ids": ids(3, 7), "attention_mask": np.ones((3, 7), np.int64)}
SOUND = {"input_features": noise(2, 80, 3000), "decoder_input_ids": ids(2, 9)}
DETR_AXES = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}


def assert_agrees(model, graph, inputs, output, **settings):
    assert graph.comparison.verdict == "match"
    with torch.no_grad():
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        result = getattr(model.module, model.method)(**tensors, **settings)
    expected = (result if isinstance(result, torch.Tensor) else result[output]).numpy()
    actual = run_file(graph.save("model.onnx"), **inputs)[output]
    np.testing.assert_allclose(actual, expected, atol=3e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("source", "dynamic", "inputs", "output"),
    [
        pytest.param("timm:resnet18.a1_in1k", "x:0=n,2=h,3=w", {"x": noise(3, 3, 96, 130)}, "output", marks=hub),
        pytest.param("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english", True, TEXT, "logits", marks=hub),
        pytest.param("hf:distilbert/distilgpt2", True, TEXT, "logits", marks=zoo),
        pytest.param(
            "hf:google/vit-base-patch16-224", True, {"pixel_values": noise(3, 3, 224, 224)}, "logits", marks=zoo
        ),
        pytest.param("hf:openai/whisper-tiny", True, SOUND, "logits", marks=zoo),
        pytest.param(
            "hf:facebook/detr-resnet-50", DETR_AXES, {"pixel_values": noise(2, 3, 200, 310)}, "pred_boxes", marks=zoo
        ),
    ],
    ids=["resnet18", "distilbert", "distilgpt2", "vit", "whisper", "detr"],
)
def test_a_hub_model_matches_at_another_size(source, dynamic, inputs, output):
    model = wb.load(source)
    assert_agrees(model, wb.export(model, dynamic=dynamic), inputs, output)


@zoo
def test_distilgpt2_decodes_from_an_empty_cache():
    model = wb.load("hf:distilbert/distilgpt2", cache=True)
    path, tokens = wb.export(model, dynamic=True).save("model.onnx"), ids(1, 6)
    cache = {name: np.zeros((1, 12, 0, 64), np.float32) for name in names(model.inputs) if "." in name}
    for start, end in ((0, 5), (5, 6)):
        step = run_file(path, input_ids=tokens[:, start:end], attention_mask=np.ones((1, end), np.int64), **cache)
        cache = {name: step[f"present.{name.partition('.')[2]}"] for name in cache}
    expected = model.module(torch.from_numpy(tokens)).logits[:, -1:].detach()
    np.testing.assert_allclose(step["logits"], expected, atol=2e-3)


@pytest.mark.xdist_group("decoder")
@pytest.mark.parametrize("exporter", ["default", "legacy"])
def test_diffusers_decoder_matches_at_another_size(exporter, exported_decoder):
    assert_agrees(*exported_decoder(exporter), {"z": noise(2, 4, 5, 11)}, "sample")


@zoo
@pytest.mark.parametrize("exporter", ["default", "legacy"])
def test_a_model_above_two_gigabytes(exporter, tmp_path):
    model = wb.load(nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(9))), example="1x8192")
    assert_agrees(model, wb.export(model, exporter=exporter), {"input": noise(1, 8192)}, "output")
    weights = tmp_path / "model.onnx.data"
    assert weights.stat().st_size > 2**31
    weights.unlink()
