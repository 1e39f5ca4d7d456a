"""`load`: the entry point for every kind of source."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench import jobs
from workbench.errors import LoadError, listing
from workbench.file_kinds import FileKind, kind_of
from workbench.loading.addresses import parse_address
from workbench.options.definition import options_of, takes_keywords
from workbench.options.load import LoadOptions

if TYPE_CHECKING:
    from workbench.graphs.graph import Graph
    from workbench.models.model import Model


@takes_keywords(LoadOptions)
def load(source: Any, options: LoadOptions) -> Model | Graph:
    """Load a PyTorch model, or open an ONNX file.

    Args:
        source: An ``nn.Module``, a file, a ``from_pretrained`` folder, a factory (``"pkg.module:factory"``,
            ``"file.py:factory"`` or the callable itself), ``"hf:ID"``, ``"hf:ID/path/file.onnx"``, ``"timm:NAME"``,
            ``"torchvision:NAME"`` or ``"demo:NAME"``. A factory's code is run without ``trust``.
        options: See `LoadOptions`.

    Returns:
        A Graph for an ONNX file, and a Model for any other source.

    Raises:
        LoadError: With the cause in one sentence.
    """
    jobs.report("Loading")
    if isinstance(source, str | os.PathLike):
        source = parse_address(source)
        if source.kind == "file" and kind_of(Path(source.place)) is FileKind.ONNX:
            from workbench.loading.onnx_file import open_graph

            source = open_graph(Path(source.place))
        elif source.kind == "hf-onnx":
            from workbench.loading.hub_onnx import open_hub_graph

            _refuse_options(options, f"hf:{source.place} is ONNX already")  # before a slow download
            source = open_hub_graph(source.place)
    is_graph = _is_a(source, "workbench.graphs.graph", "Graph")
    if is_graph or _is_a(source, "workbench.models.model", "Model"):
        state = "ONNX" if is_graph else "loaded"
        _refuse_options(options, f"{source.name} is {state} already")
        return source  # type: ignore[no-any-return]

    from workbench.loading.pytorch import load_pytorch

    return load_pytorch(source, options)


def _refuse_options(options: LoadOptions, reason: str) -> None:
    """Raise LoadError if options were set. ``trust`` only gives permission, so it is fine with any source."""
    defaults = {name: item.default for name, item in options_of(LoadOptions).items() if name != "trust"}
    given = [name for name, default in defaults.items() if not _is_unset(getattr(options, name), default)]
    if given:
        raise LoadError(f"{reason}, so {listing(given)} can't apply.", code="inapplicable-option")


def _is_unset(value: object, default: object) -> bool:
    return value is None or value is False or value is default


def _is_a(value: object, module: str, cls: str) -> bool:
    """Do isinstance without importing torch for an ONNX file, or onnx for a PyTorch model."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], cls, ()))
