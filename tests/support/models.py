"""Small PyTorch models."""

import inspect
from pathlib import Path

import pytest
import torch
from torch import nn

import workbench as wb

NET_SOURCE = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width=4, scale=1.0):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2)
        self.auxiliary, self.scale = nn.Linear(width, 2), scale

    def forward(self, x):
        hidden = self.norm(self.first(x)).tanh() * self.scale
        return self.last(hidden) + (self.auxiliary(hidden) if self.training else 0)
"""


def write_net(**arguments):
    """Write net.py, and give a model of it with random weights."""
    Path("net.py").write_text(NET_SOURCE)
    return wb.load("net.py:Net", config=arguments).module.eval()


def module_of(function, **children):
    """Make a module whose forward is ``function(self, ...)``."""
    module = type("Tiny", (nn.Module,), {"forward": function})()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def load_function(function, *example, **children):
    return wb.load(module_of(function, **children), example=example or ("2x4",))


def line_of(function, text):
    """Give ``file.py:LINE`` of the line of a function that holds some text."""
    lines, start = inspect.getsourcelines(function)
    offset = next(index for index, line in enumerate(lines) if text in line)
    return f"{Path(inspect.getfile(function)).name}:{start + offset}"


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def names(tensors):
    return [tensor.name for tensor in tensors]


def write_pipeline(folder):
    """Write a diffusers pipeline that holds a small VAE, and give that."""
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = AutoencoderKL(block_out_channels=(16, 32), norm_num_groups=4, sample_size=16, **blocks)
    vae.save_pretrained(Path(folder, "vae"))
    Path(folder, "model_index.json").write_text('{"vae": ["diffusers", "AutoencoderKL"]}')
    return vae


def needs_torch_2_13(reason):
    return pytest.mark.skipif(torch.__version__ < "2.13.0a0", reason=reason)
