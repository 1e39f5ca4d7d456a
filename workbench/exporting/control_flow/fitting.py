"""Keeping the side of a branch that is not taken from failing on sizes that it was not written for.

The graph computes both sides at every size. So operands are padded or cut until they suit their operation. That changes
nothing where the side is taken, and elsewhere its result is thrown away.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workbench.exporting.control_flow.decisions import Decisions

_BROADCASTING = re.compile(
    r"[ri]?(add|sub|mul|div|truediv|pow|and|or|xor)|eq|ne|lt|le|gt|ge|where|masked_fill|maximum|minimum|lerp|copy"
    r"|logical_(and|or|xor)|addcmul|atan2|expand_as"
)
_FILLING = ("zeros", "ones", "empty", "full", "new_zeros", "new_ones", "new_empty", "new_full", "expand", "repeat")
_WINDOWED = re.compile(r"(conv|avg_pool|max_pool)[123]d(_with_indices)?")


def resized(decisions: Decisions, tensor: Tensor, axis: int, size: Any) -> Tensor:
    """Pad an axis with zeros at its end, or cut it, to a size that may be symbolic."""
    own = tensor.shape[axis]
    if are_equal(decisions, own, size):
        return tensor
    later_axes = [0, 0] * (tensor.dim() - 1 - axis % tensor.dim())
    if _holds_everywhere(decisions, np.greater_equal, size, own):
        return functional.pad(tensor, [*later_axes, 0, size - own])
    if not _holds_everywhere(decisions, np.greater_equal, own, size):
        tensor = functional.pad(tensor, [*later_axes, 0, torch.sym_max(size - own, 0)])
    return tensor.narrow(axis, 0, size)


def are_equal(decisions: Decisions, first: Any, second: Any) -> bool:
    """Return whether two sizes are the same for all inputs."""
    return _holds_everywhere(decisions, np.equal, first, second)


def _holds_everywhere(decisions: Decisions, relation: Callable[..., Any], first: Any, second: Any) -> bool:
    samples = decisions.samples
    if not samples.follows_from_sizes(first - second):
        return False
    return bool(relation(samples.values_of(first - second), 0)[decisions.where(True)].all())


class Fitter:
    """Fits the arguments of the operations on one path."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._here = decisions.where(decisions.path)

    def call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call an operation with arguments that suit it at every size."""
        name = getattr(func, "__name__", "").strip("_")
        first, *rest = args or [None]
        if name in ("cat", "concat", "concatenate", "stack"):
            axis = rest[0] if rest else kwargs.get("dim", kwargs.get("axis", 0))
            return func(self._alike(first, but=None if name == "stack" else axis), *rest, **kwargs)
        if name in _FILLING:
            return func(*map(self._not_negative, args), **kwargs)
        if not isinstance(first, Tensor):
            return func(*args, **kwargs)
        if name in ("view", "reshape") and rest and not isinstance(rest[0], torch.dtype):
            return self._reshaped(first, rest[0] if isinstance(rest[0], Sequence) else rest)
        if _BROADCASTING.fullmatch(name):
            first, *rest = self._alike(args)
        elif name == "setitem":
            rest[1] = self._alike([first[rest[0]], rest[1]])[1]
        elif name == "linear" and rest:
            first = self._like(first, -1, rest[0].shape[-1])
        elif name in ("matmul", "mm", "bmm") and rest:
            first = self._like(first, -1, rest[0].shape[-min(rest[0].dim(), 2)])
        elif name == "squeeze" and rest and isinstance(rest[0], int):
            first = self._like(first, rest[0], 1)
        elif name == "getitem":
            first = self._long_enough(first, _sizes_for_indices(rest[0]))
        else:
            first = self._long_enough(first, _sizes_for_windows(name, first, rest, kwargs))
        return func(first, *rest, **kwargs)

    def _values(self, size: Any) -> Any:
        samples = self._decisions.samples
        return samples.values_of(size)[self._here] if samples.follows_from_sizes(size) else np.array([np.nan])

    def _like(self, tensor: Tensor, axis: int, size: Any) -> Tensor:
        """Give an axis a size, if it has that size anyway wherever this path is taken."""
        if self._values(tensor.shape[axis] - size).any():
            return tensor
        return resized(self._decisions, tensor, axis, size)

    def _alike(self, items: Sequence[Any], but: int | None = None) -> list[Any]:
        """Fit each tensor's axes to those of the tensors before it, or to 1 if it is broadcast along them."""
        sizes: dict[int, Any] = {}
        fitted: list[Any] = []
        for item in items:
            for axis in range(-item.dim() if isinstance(item, Tensor) else 0, 0):
                if but is not None and axis % item.dim() == but % item.dim():
                    continue
                if axis in sizes:
                    item = self._like(item, axis, sizes[axis])
                if (self._values(item.shape[axis]) == 1).all() and not self._is_same(item.shape[axis], sizes.get(axis)):
                    item = self._like(item, axis, 1) if fitted else item
                if axis not in sizes or are_equal(self._decisions, sizes[axis], 1):
                    sizes[axis] = item.shape[axis]
            fitted.append(item)
        return fitted

    def _is_same(self, size: Any, other: Any) -> bool:
        return other is not None and are_equal(self._decisions, size, other)

    def _reshaped(self, tensor: Tensor, shape: Sequence[Any]) -> Tensor:
        is_open = [isinstance(size, int) and size == -1 for size in shape]
        known = math.prod(size for size, is_free in zip(shape, is_open, strict=True) if not is_free)
        count = tensor.numel()
        sizes = [count // known if is_free else size for size, is_free in zip(shape, is_open, strict=True)]
        if self._values(count - math.prod(sizes)).any() or are_equal(self._decisions, count, math.prod(sizes)):
            return tensor.reshape(shape)
        sizes = [self._at_least(size, 1) for size in sizes]
        return resized(self._decisions, tensor.reshape(-1), 0, math.prod(sizes)).reshape(sizes)

    def _at_least(self, size: Any, least: int) -> Any:
        """Raise a size to a minimum, but not above what it can be on this path."""
        values = self._values(size)
        if np.isnan(values).any():
            return size
        least = int(values.min(initial=least))
        return size if _holds_everywhere(self._decisions, np.greater_equal, size, least) else torch.sym_max(size, least)

    def _not_negative(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [self._not_negative(size) for size in item]
        return self._at_least(item, 0) if isinstance(item, torch.SymInt) else item

    def _long_enough(self, tensor: Tensor, least_sizes: dict[int, int]) -> Tensor:
        for axis, least in least_sizes.items():
            tensor = resized(self._decisions, tensor, axis, self._at_least(tensor.shape[axis], least))
        return tensor


def _sizes_for_indices(index: Any) -> dict[int, int]:
    """Return the least size of each axis for an index made of numbers and slices. A slice is to stay non-empty."""
    given = index if isinstance(index, tuple) else [index]
    items = [item for item in given if item is not None]
    if not all(isinstance(item, int | slice) or item is Ellipsis for item in items):
        return {}
    ellipsis = next((place for place, item in enumerate(items) if item is Ellipsis), len(items))
    sizes = {}
    for place, item in enumerate(items):
        start = item.start if isinstance(item, slice) else item
        if isinstance(start, int) and (start > 0 or not isinstance(item, slice)):
            sizes[place if place < ellipsis else place - len(items)] = start + 1 if start >= 0 else -start
    return sizes


def _sizes_for_windows(name: str, tensor: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int, int]:
    """Return sizes that are enough for a convolution, a pooling, a reflection, a shrinking or a top-k."""
    needs: Any = ()
    axes: Sequence[int] = range(2, tensor.dim())
    if name.startswith("conv") and _WINDOWED.fullmatch(name):
        dilation = args[4] if len(args) > 4 else kwargs.get("dilation", 1)
        needs = np.multiply(args[0].shape[2:], dilation)
    elif _WINDOWED.fullmatch(name):
        needs = args[0] if args else kwargs["kernel_size"]
    elif name == "interpolate" and kwargs.get("scale_factor") is not None:
        needs = [math.ceil(1 / factor) for factor in np.ravel(kwargs["scale_factor"]) if isinstance(factor, float)]
    elif name == "pad" and kwargs.get("mode") == "reflect":
        widths = args[0] if args else kwargs["pad"]
        needs = [width + 1 for width in widths if isinstance(width, int)]
    elif name == "topk":
        needs, axes = args[0] if args else kwargs["k"], [args[1] if len(args) > 1 else kwargs.get("dim", -1)]
    numbers = [int(need) for need in np.ravel(np.array(needs, object)) if isinstance(need, int | np.integer)]
    return dict.fromkeys(axes, max(numbers)) if numbers else {}
