"""The options of `load`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.files import StrPath
from workbench.options.definition import option

GivenConfig = Mapping[str, Any] | StrPath | Sequence[Mapping[str, Any] | StrPath] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadOptions:
    """How to load a PyTorch model, and how to call it. The values are as the user gave them."""

    example: Any = option(
        None,
        "[NAME=]SHAPE such as 1x3x224x224, or a .npy file, a .npz file, a picture or a folder.",
        doc="A tuple of positional arguments, or a dict of keyword arguments. In place of a tensor there may be an "
        'array, a shape such as ``"1x3x224x224"``, a .npy or .npz file, a picture, or a folder of frames.',
        label="Example inputs",
        hint="1x3x224x224, or image=cat.jpg; mask=mask.npy",
        is_path=True,
        repeat="lines",
    )
    weights: Any = option(
        None,
        "A checkpoint or safetensors file, FILE:KEY, or 'random'.",
        doc='A state dict, a checkpoint or a safetensors file. ``"FILE:KEY"`` picks one of several sets of weights '
        'in a file, and ``"random"`` skips a download.',
        hint="last.ckpt, model.safetensors or random",
        is_path=True,
    )
    method: str | None = option(
        None,
        "The method or the submodule to call in place of forward, such as decode or model.encoder.",
        hint="forward, decode or model.encoder",
    )
    outputs: Sequence[str] | None = option(
        None,
        "The outputs to keep, with commas between them.",
        doc="The names of the outputs to keep.",
        label="Outputs to keep",
        hint="all, unless you name some",
        repeat="lines",
    )
    trust: bool = option(
        False,
        "Allow files that can run code.",
        doc="Allow files that can run code: pickled modules, TorchScript, .pt2, and hub models with their own code.",
        label="Trust it to run code",
    )
    config: GivenConfig = option(
        None,
        "The arguments of the function or class that makes the model: a YAML or JSON file, or KEY=VALUE.",
        doc="Keyword arguments for a factory or a library's constructor: a dict, a YAML or JSON file "
        '(``"FILE:SECTION"`` picks a part), or a list of those. By default, a config beside the checkpoint.',
        label="Arguments",
        hint="config.yaml, or width=64, depth=4",
        is_path=True,
        repeat="list",
    )
    subfolder: str | None = option(
        None, "The part of a pipeline to load, such as vae.", hint="a pipeline's part, such as vae"
    )
    cache: bool = option(False, "Give a transformers model a KV cache as inputs and outputs.", label="With a KV cache")
    allow_missing: bool = option(
        False, "Go on although the model reads weights that did not load.", label="Allow missing weights"
    )
    device: str | None = option(None, "Where PyTorch runs the model, such as cuda.", hint="cpu or cuda")
