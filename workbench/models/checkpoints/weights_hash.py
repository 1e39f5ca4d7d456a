"""Telling models apart by their weights."""

from __future__ import annotations

import inspect

import torch
import xxhash

from workbench.logs import ignoring
from workbench.models.state_guard import model_lock


def weights_hash(module: torch.nn.Module) -> str:
    """Hash the classes of a module's parts, and the names, shapes and values of its weights."""
    digest = xxhash.xxh3_128()
    with model_lock:
        digest.update(" ".join(_describe(type(part)) for part in module.modules()).encode())
        for name, tensor in module.state_dict().items():
            digest.update(name.encode())
            outcome = f"{name} is no plain tensor, so only its name counts."
            with ignoring(AttributeError, RuntimeError, TypeError, ValueError, outcome=outcome):
                digest.update(str(tuple(tensor.shape)).encode())
                digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def _describe(cls: type[torch.nn.Module]) -> str:
    """Name a class and what its ``forward`` uses, since many people's models are all called Net."""
    code = getattr(inspect.getattr_static(cls, "forward"), "__code__", None)
    if code is None:
        return cls.__name__
    numbers = [value for value in code.co_consts if isinstance(value, int | float)]
    return f"{cls.__name__}{code.co_names}{numbers}"
