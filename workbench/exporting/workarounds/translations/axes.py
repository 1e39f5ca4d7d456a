"""What the translations share: work along one axis, whose size may be symbolic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.errors import ExportError

Size = Any  # an int; or for a dynamic axis a SymInt, or in the legacy exporter a tensor

_MOST_PAIRS = 2**28  # a gigabyte of float32
_BITS_OF_A_SIZE = 31  # TensorRT takes no larger tensor


def is_traced(x: Tensor) -> bool:
    """Return whether the legacy exporter is recording, where every size is a tensor."""
    return x.dim() > 0 and isinstance(x.shape[0], Tensor)


def per_axis(value: Any, axes: int) -> list[Any]:
    """Spell out an argument that has one value for all axes, or one for each."""
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * axes if len(values) == 1 else values


def along(vector: Tensor, x: Tensor, dim: int) -> Tensor:
    """Shape a vector so that it broadcasts along an axis of ``x``."""
    return vector.reshape([-1] + [1] * (x.dim() - 1 - dim % x.dim()))


def positions(x: Tensor, dim: int) -> Tensor:
    """Return 0, 1, 2 and so on, shaped to broadcast along an axis."""
    return along(torch.arange(x.shape[dim], device=x.device), x, dim)


def picked(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    """Index one axis with a matrix of positions, whose two axes take its place."""
    return x.index_select(dim, indices.flatten()).unflatten(dim, indices.shape)


def padded(x: Tensor, dim: int, before: Size, after: Size) -> Tensor:
    """Add zeros at the ends of one axis."""
    return functional.pad(x, [0, 0] * (x.dim() - 1 - dim % x.dim()) + [before, after])


def with_length(x: Tensor, dim: int, length: Size) -> Tensor:
    """Cut an axis to a length, or fill it up with zeros. Symbolic sizes aren't compared, which would fix the choice."""
    size = x.shape[dim]
    if isinstance(size, int) and isinstance(length, int):
        return padded(x, dim, 0, length - size) if length > size else x.narrow(dim, 0, length)
    return padded(x, dim, 0, length).narrow(dim, 0, length)


def bits_of(size: Size) -> int:
    """Return how many halvings take a size to zero. For a symbolic size, that is enough for any."""
    return size.bit_length() if isinstance(size, int) else _BITS_OF_A_SIZE


def as_float(x: Tensor) -> Tensor:
    """Convert integers as PyTorch's float functions do."""
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def check_pairs(op: str, *sizes: Size) -> None:
    """Refuse a translation whose table of all pairs is too large. A dynamic axis counts with the example's size."""
    count = math.prod(int(size.node.hint or 1) if isinstance(size, torch.SymInt) else int(size) for size in sizes)
    if count > _MOST_PAIRS:
        message = f"The translation of {op} needs a table of {count:,} elements, past the limit of {_MOST_PAIRS:,}."
        raise ExportError(message, code="past-limit")
