from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import workbench as wb
from support.models import module_of, same_weights, write_net


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def load(weights, **options):
    return wb.load("net.py:Net", weights=weights, example="2x3", **options)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def trained(state):
    return {name: value for name, value in state.items() if name.endswith(("weight", "bias"))}


def spoilt(state):
    return state | {name: value + 1 for name, value in trained(state).items()}


LAYOUTS = {
    "plain": lambda state: state,
    "lightning": lambda state: {"state_dict": prefixed("net.", state), "epoch": 3},
    "data parallel": lambda state: {"model": prefixed("module.", state), "best": np.float64(0.9), "at": np.int64(2)},
    "compiled": lambda state: prefixed("_orig_mod.", state),
    "both wrappers": lambda state: {"model": prefixed("module._orig_mod.", state), "losses": np.zeros(3)},
    "ema-pytorch": lambda state: {"ema": prefixed("ema_model.", state) | prefixed("online_model.", spoilt(state))},
    "torch_ema": lambda state: {"model": spoilt(state), "ema": {"shadow_params": list(trained(state).values())}},
    "mmcv": lambda state: spoilt(state) | {f"ema_{k.replace('.', '_')}": v for k, v in trained(state).items()},
    "stable diffusion": lambda state: (
        prefixed("model.unet.", spoilt(state))
        | {f"model_ema.unet{name.replace('.', '')}": value for name, value in trained(state).items()}
    ),
    "ema": lambda state: {"model": {name: value * 0 for name, value in state.items()}, "state_dict_ema": state},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_checkpoints_load_however_they_are_nested(layout):
    net = write_net()
    torch.save(LAYOUTS[layout](net.state_dict()), "last.ckpt")
    model = load("last.ckpt")
    assert same_weights(model.module, net)
    assert "Loaded 11 of 11 weights" in str(model.findings)


def test_safetensors_and_the_old_format_are_told_by_content():
    net = write_net()
    safetensors.torch.save_file(net.state_dict(), "weights.pt")
    torch.save(net.state_dict(), "old.bin", _use_new_zipfile_serialization=False)
    assert same_weights(load("weights.pt").module, net)
    assert same_weights(load("old.bin").module, net)


def test_two_sets_that_fit_are_ambiguous_until_one_is_picked():
    student, teacher = write_net(), write_net()
    torch.save({"student": student.state_dict(), "teacher": teacher.state_dict()}, "both.pt")
    with pytest.raises(wb.LoadError, match="several sets"):
        load("both.pt")
    assert same_weights(load("both.pt:teacher").module, teacher)


def without(prefix):
    return {name: value for name, value in write_net().state_dict().items() if not name.startswith(prefix)}


def test_missing_weights_that_eval_reads_are_an_error_unless_allowed():
    with pytest.raises(wb.LoadError, match=r"reads 2 weights that did not load: last\.weight"):
        load(without("last"))
    assert "keep their initial values" in str(load(without("last"), allow_missing=True).findings)


@pytest.mark.parametrize("prefix", ["auxiliary", "norm.num_batches"])
def test_missing_weights_that_only_training_reads_are_no_error(prefix):
    assert "Loaded" in str(load(without(prefix)).findings)


def test_a_failed_load_leaves_the_persons_weights():
    net, before = write_net(), write_net()
    before.load_state_dict(net.state_dict())
    with pytest.raises(wb.LoadError):
        wb.load(net, weights=without("last"), example="2x3")
    assert same_weights(net, before)


def test_tied_weights_that_are_stored_once_count_as_loaded():
    net = module_of(lambda self, x: self.b(self.a(x)), a=nn.Linear(2, 2, bias=False), b=nn.Linear(2, 2, bias=False))
    net.b.weight = net.a.weight
    assert "Loaded 2 of 2" in str(wb.load(net, weights={"a.weight": torch.eye(2)}, example="1x2").findings)


def test_weights_of_another_model_or_size_name_the_cause():
    wide = write_net(width=8).state_dict()
    with pytest.raises(wb.LoadError, match=r"first.weight is \[8, 3\] there and \[4, 3\] in the model"):
        load(wide)
    with pytest.raises(wb.LoadError, match="No weight in the state dict belongs"):
        load({"encoder.kernel": torch.ones(1)}, allow_missing=True)


def test_a_pickle_runs_only_with_trust():
    torch.save({"model": write_net().state_dict(), "extra": Payload()}, "sly.pt")
    for attempt in (lambda: load("sly.pt"), lambda: wb.load("sly.pt")):
        with pytest.raises(wb.LoadError, match="trust=True"):
            attempt()
    assert not Path("ran").exists()
    load("sly.pt", trust=True)
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"", "is empty"),
        (b"PK\x03\x04 and no more", "cut short"),
    ],
)
def test_files_that_are_no_weights_are_named(content, cause):
    write_net()
    Path("weights.pt").write_bytes(content)
    with pytest.raises(wb.LoadError, match=cause):
        load("weights.pt")


def test_quantized_weights_are_not_taken_for_floats():
    state = write_net().state_dict()
    with pytest.raises(wb.LoadError, match="quantized"):
        load(state | {"first.weight": state["first.weight"].to(torch.int8)})
