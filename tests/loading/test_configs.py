from pathlib import Path

import pytest
import torch

import workbench as wb
from support.models import write_net


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.yaml", b"width: 8\nscale: 1e-1\n"),
        ("CONFIG.YML", b"\xef\xbb\xbfWidth: 8\r\n\r\nSCALE: 0.1\r\n"),
        ("config.yaml", "width: 8\nscale: 0.1\n".encode("utf-16")),
        ("last.json", b'\xef\xbb\xbf{"width": 8, "scale": 0.1, "lr": 3}'),
        ("hparams.yaml", b"size: 8\ntrain: {lr: 3}\nmodel:\n  width: ${size}\n  scale: 0.1\n"),
    ],
)
def test_a_config_beside_the_checkpoint_is_used(name, content):
    torch.save(write_net(width=8).state_dict(), "last.ckpt")
    Path(name).write_bytes(content)
    model = wb.load("net.py:Net", weights="last.ckpt", example="2x3")
    assert (model.module.first.out_features, model.module.scale) == (8, 0.1)
    assert name in model.findings[0].message


def test_typed_arguments_win_over_a_file():
    write_net()
    Path("a.yaml").write_text("width: 8\nscale: 2\n")
    module = wb.load("net.py:Net", config=["a.yaml", "scale=3"]).module
    assert (module.first.out_features, module.scale) == (8, 3)


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("width: 8\nwidth: 9", "width is given twice"),
        ("width: [8", "can't be read"),
        ("a: {width: 8}\nb: {width: 9}", "Several sections"),
        ("lr: 3", "none of the arguments"),
        ("scale: 0,5", "neither a number"),
        ("width: !!python/object/apply:os.mkdir [ran]", "can't be read"),
        pytest.param(LAUGHS, "past the limit", id="aliases"),
    ],
)
def test_a_bad_config_names_the_cause(content, cause):
    write_net()
    Path("a.yaml").write_text(content)
    with pytest.raises(wb.LoadError, match=cause):
        wb.load("net.py:Net", config="a.yaml")
    assert not Path("ran").exists()


def test_a_misspelt_argument_suggests_the_right_one():
    with pytest.raises(wb.LoadError, match="Did you mean 'width'"):
        write_net(widht=3)


@pytest.mark.parametrize(
    "content", ["model: {name: net}\naugment: {scale: 0.5}", "data: {width: 640, scale: 0.5}\nx: {_target_: net.Net}"]
)
def test_other_sections_of_a_training_config_are_not_the_models(content):
    torch.save(write_net().state_dict(), "last.ckpt")
    Path("config.yaml").write_text(content)
    assert wb.load("net.py:Net", weights="last.ckpt").module.scale == 1


def test_lightnings_hyper_parameters_are_used():
    torch.save({"state_dict": write_net(width=8).state_dict(), "hyper_parameters": {"width": 8, "scale": 3}}, "a.ckpt")
    assert wb.load("net.py:Net", weights="a.ckpt").module.scale == 3


def test_a_factory_may_take_the_whole_config():
    Path("a.json").write_text('{"sizes": {"width": 5}}')
    model = wb.load(lambda cfg: torch.nn.Linear(cfg.sizes.width, cfg["sizes"]["width"]), config="a.json")
    assert model.module.weight.shape == (5, 5)
