"""`load`: one door for every source."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench import jobs
from workbench.errors import LoadError, listing
from workbench.file_kinds import FileKind, kind_of
from workbench.loading.addresses import parse_address

if TYPE_CHECKING:
    from workbench.graphs.graph import Graph
    from workbench.models.configs import GivenConfig
    from workbench.models.model import Model


def load(
    source: Any,
    *,
    example: Any = None,
    weights: Any = None,
    method: str | None = None,
    outputs: Sequence[str] | None = None,
    trust: bool = False,
    config: GivenConfig = None,
    subfolder: str | None = None,
    cache: bool = False,
    allow_missing: bool = False,
    device: str | None = None,
) -> Model | Graph:
    """Load a PyTorch model, or open an ONNX file.

    Args:
        source: An ``nn.Module``, a file, a ``from_pretrained`` folder, a factory (``"pkg.module:factory"``,
            ``"file.py:factory"`` or the callable itself), ``"hf:ID"``, ``"timm:NAME"``, ``"torchvision:NAME"`` or
            ``"demo:NAME"``. Naming a factory is consent to run it.
        example: A tuple of positional arguments, or a dict of keyword arguments. In place of a tensor there may be an
            array, a shape such as ``"1x3x224x224"``, a .npy or .npz file, a picture, or a folder of frames.
        weights: A state dict, a checkpoint or a safetensors file. ``"FILE:KEY"`` picks one of several sets in a file,
            and ``"random"`` skips a download.
        method: The method to call in place of ``forward``.
        outputs: The names of the outputs to keep.
        trust: Allow files that can run code: pickled modules, TorchScript, .pt2, and hub models with their own code.
        config: Keyword arguments for a factory or a library's constructor: a dict, a YAML or JSON file
            (``"FILE:SECTION"`` picks a part), or a list of those. By default, a config beside the checkpoint.
        subfolder: The part of a pipeline to load, such as ``"vae"``.
        cache: Give a transformers model a KV cache as inputs and outputs.
        allow_missing: Go on although the model reads weights that did not load.
        device: Move the model there, such as to ``"cuda"``.

    Returns:
        A Graph for an ONNX file, and a Model for all else.

    Raises:
        LoadError: With the cause in one sentence.
    """
    options = {name: value for name, value in locals().items() if name != "source"}
    given = [name for name, value in options.items() if name != "trust" and value is not None and value is not False]
    jobs.report("Loading")
    if isinstance(source, str | os.PathLike):
        source = parse_address(source)
        if source.kind == "file" and kind_of(Path(source.place)) is FileKind.ONNX:
            from workbench.loading.onnx_file import open_graph

            source = open_graph(Path(source.place))
    if _is_a(source, "workbench.graphs.graph", "Graph") or _is_a(source, "workbench.models.model", "Model"):
        if given:
            state = "ONNX" if hasattr(source, "nodes") else "loaded"
            raise LoadError(
                f"{source.name} is {state} already, so {listing(given)} can't apply.", code="inapplicable-option"
            )
        return source  # type: ignore[no-any-return]

    from workbench.loading.pytorch import load_pytorch

    return load_pytorch(source, **options)


def _is_a(value: object, module: str, cls: str) -> bool:
    """Do isinstance without importing torch for an ONNX file, or onnx for a PyTorch model."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], cls, ()))
