"""Files that hold a whole model, code included."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from workbench.errors import LoadError
from workbench.file_kinds import FileKind
from workbench.findings import mention
from workbench.models.checkpoints.reader import read_checkpoint
from workbench.models.load_errors import load_errors
from workbench.models.signature import Arguments
from workbench.models.sources.source import Loaded, Usage


def load_model_file(path: Path, kind: FileKind, *, trust: bool) -> Loaded:
    """Load a pickled module, a TorchScript file or an exported program."""
    if kind in (FileKind.CHECKPOINT, FileKind.SAFETENSORS):
        return Loaded(_module_in(read_checkpoint(path, trust=trust), path), path.stem)
    if not trust:
        raise LoadError(
            f"{path.name} is {kind.value}, which can run code, so it loads only with {mention('trust', True)}.",
            code="needs-trust",
        )
    with load_errors(f"Can't load {path.name}", code="library-failed"), path.open("rb") as file:
        if kind is FileKind.TORCHSCRIPT:
            return Loaded(torch.jit.load(file, map_location="cpu"), path.stem)
        program = torch.export.load(file)
        module = program.module()
    if program.example_inputs is None:
        return Loaded(module, path.stem)
    arguments = Arguments.bind(module.forward, *program.example_inputs)
    usage = Usage(arguments.positional | arguments.keywords, positional=tuple(arguments.positional))
    return Loaded(module, path.stem, usage)


def _module_in(content: Any, path: Path) -> torch.nn.Module:
    if isinstance(content, torch.nn.Module):
        return content
    items = content.items() if isinstance(content, dict) else ()
    modules = {str(key): value for key, value in items if isinstance(value, torch.nn.Module)}
    if "model" in modules:
        return modules["model"]
    if len(modules) == 1:
        return next(iter(modules.values()))
    if modules:
        raise LoadError(
            f"{path.name} holds several modules ({', '.join(modules)}); pass one of them to load.",
            code="ambiguous-choice",
        )
    raise LoadError(
        f"{path.name} holds only weights, so name the model's code too: "
        f"load 'net.py:Net' with {mention('weights', path.name)}.",
        code="wrong-file-kind",
    )
