from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from support.models import NET_SOURCE, names, same_weights, write_pipeline


def test_a_factory_in_a_package_is_named_either_way():
    Path("nets").mkdir()
    Path("nets/__init__.py").touch()
    Path("nets/core.py").write_text(NET_SOURCE)
    Path("nets/make.py").write_text("from .core import Net\ndef wide(): return Net(9)\n")
    for source in ("nets.make:wide", "nets/make.py:wide"):
        assert wb.load(source, example="2x3").module.first.out_features == 9


def test_a_factory_that_fails_leads_to_its_line():
    Path("bad.py").write_text("def make():\n    return 1 / 0\n")
    with pytest.raises(wb.LoadError) as caught:
        wb.load("bad.py:make")
    assert (str(caught.value.findings[0].source), caught.value.findings[0].source.text) == ("bad.py:2", "return 1 / 0")


WHOLE_FILES = {
    "pickle": lambda module, x: torch.save(module, "model.bin"),
    "torchscript": lambda module, x: torch.jit.trace(module, x).save("model.bin"),
    "pt2": lambda module, x: (
        torch.export.save(torch.export.export(module, (x,)), "a.pt2"),
        Path("a.pt2").rename("model.bin"),
    ),
}


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("kind", WHOLE_FILES)
def test_files_with_code_need_trust_and_then_export(kind):
    module, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()).eval(), torch.randn(2, 3)
    WHOLE_FILES[kind](module, x)
    with pytest.raises(wb.LoadError, match="trust=True"):
        wb.load("model.bin", example=(x,))
    model = wb.load("model.bin", example=None if kind == "pt2" else (x,), trust=True)
    assert wb.trace(model).flops == 2 * 2 * 3 * 4
    result = wb.compare(wb.load(module, example=(x,)), wb.export(model))
    assert result.verdict == "match"


def test_a_transformers_folder_gets_its_head_and_an_example():
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    (saved := BertForSequenceClassification(config)).save_pretrained("bert")
    model = wb.load("bert")
    assert same_weights(model.module, saved)
    assert names(model.inputs) == ["input_ids", "attention_mask", "token_type_ids"]
    assert names(model.outputs) == ["logits"]
    assert wb.load("bert", example="3x5").example["input_ids"].dtype == np.int64


def test_a_pipeline_needs_a_subfolder():
    saved = write_pipeline("pipe")
    with pytest.raises(wb.LoadError, match="pick one with subfolder=: vae"):
        wb.load("pipe")
    model = wb.load("pipe", subfolder="vae", method="decode")
    assert same_weights(model.module, saved)
    assert [str(tensor) for tensor in (*model.inputs, *model.outputs)] == [
        "z: float32 [1, 4, 8, 8]",
        "sample: float32 [1, 3, 16, 16]",
    ]


@pytest.mark.parametrize("source", ["torchvision:squeezenet1_1", "timm:test_resnet"])
def test_libraries_tell_their_input_size(source):
    model = wb.load(source, weights="random")
    assert (model.inputs[0].shape[:2], model.outputs[0].shape) == ((1, 3), (1, 1000))
    assert "untrained" in str(model.findings)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("demo:clasifier", {}, "Did you mean 'classifier'"),
        ("torchvision:resnet19", {}, "Did you mean"),
        ("https://huggingface.co/openai/whisper-tiny", {}, "write hf:openai/whisper-tiny"),
        ("demo:vae", {"method": "decoed"}, "Did you mean 'decode'"),
        ("demo:inpaint", {"outputs": ["inpaint"]}, "Did you mean 'inpainted'"),
        ("demo:vae", {"subfolder": "vae"}, "subfolder is for"),
    ],
)
def test_mistakes_are_named(source, options, cause):
    with pytest.raises(wb.LoadError, match=cause):
        wb.load(source, **options)
