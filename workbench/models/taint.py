"""Taint tracking: finding which results of a real run depend on the contents of certain tensors."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from workbench.models.torch_private import TorchDispatchMode

TO_NUMPY = {"numpy", "__array__"}
TO_PYTHON = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "equal", "allclose", "is_nonzero"}


class Taint(TorchDispatchMode):
    """Marks each tensor that is computed from the given ones, while the mode is active.

    It tracks storages, so views and in-place writes are followed too. Random numbers count as tainted.
    """

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet(tensor.untyped_storage() for tensor in inputs)

    def touches(self, items: Any) -> bool:
        """Return whether a tensor, or any tensor in nested lists and tuples, is tainted."""
        return any(tensor.untyped_storage() in self._storages for tensor in tensors_in(items))

    def mark(self, items: Any) -> None:
        """Taint a tensor, or each tensor in nested lists and tuples."""
        self._storages.update(tensor.untyped_storage() for tensor in tensors_in(items))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = func.__name__.partition(".")[0]
        reads_contents = not (name.endswith("_like") or name.startswith("new_"))
        is_random = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()) and "attention" not in name
        if is_random or (reads_contents and self.touches([args, list(kwargs.values())])):
            self.mark(result)
        return result


def tensors_in(item: Any) -> list[torch.Tensor]:
    """List the dense tensors in nested lists and tuples."""
    if isinstance(item, list | tuple):
        return [tensor for part in item for tensor in tensors_in(part)]
    return [item] if isinstance(item, torch.Tensor) and item.layout == torch.strided else []
