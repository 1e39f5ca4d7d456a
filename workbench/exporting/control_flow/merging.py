"""Joining the values of two paths into one, by a selection in the graph."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.control_flow.conditions import Condition, telling_apart, tests_in
from workbench.exporting.control_flow.decisions import Decisions
from workbench.exporting.control_flow.fitting import are_equal, resized
from workbench.inputs.tensors import Array
from workbench.models.state_guard import is_helper_object
from workbench.models.torch_private import SizeFormula

_PLAIN = (bool, int, float, str, bytes, torch.dtype, torch.device)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_DEEPEST = 16


class UnmergeableError(RuntimeError):
    """Two values differ in a way that no selection can express, such as in their type or their number of axes."""


class Merger:
    """Merges what two paths have computed. A selection is a Where, so NaN on the other path doesn't get through.

    Args:
        decisions: The capture's tests.
        first: One path.
        second: The other.
        is_last_chance: These are the model's outputs, so even a size that depends on the data is better than no graph.
    """

    def __init__(
        self, decisions: Decisions, first: Condition, second: Condition, *, is_last_chance: bool = False
    ) -> None:
        self._decisions = decisions
        self._paths = first, second
        self._is_last_chance = is_last_chance
        self._selector = telling_apart(first, second)
        self._is_on_sizes = decisions.is_on_sizes(self._selector)
        self._merged: dict[tuple[int, int], tuple[Any, Any, Any]] = {}  # holding both values keeps their ids unique
        self._has_selected = False

    def commit(self) -> None:
        """Note that the merged values are used."""
        if self._has_selected:
            self._decisions.note_selected(*self._paths)

    def merge(self, first: Any, second: Any, depth: int = 0) -> Any:
        """Return a value that is the first on the first path and the second on the other, or raise UnmergeableError."""
        if first is second:
            return first
        key = id(first), id(second)
        if key not in self._merged:
            with self._decisions.on(True):
                self._merged[key] = self._merge(first, second, depth + 1), first, second
        return self._merged[key][0]

    def _merge(self, first: Any, second: Any, depth: int) -> Any:
        if isinstance(first, Tensor) and isinstance(second, Tensor):
            return self._tensors(first, second)
        if isinstance(first, _SYMBOLIC) or isinstance(second, _SYMBOLIC):
            return self._number(first, second)
        if type(first) is not type(second) or depth > _DEEPEST:
            raise UnmergeableError(
                f"a value is {type(first).__name__} on one side and {type(second).__name__} on the other"
            )
        if isinstance(first, _PLAIN) and first == second:
            return first
        if isinstance(first, list | tuple) and len(first) == len(second):
            items = [self.merge(*pair, depth) for pair in zip(first, second, strict=True)]
            return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
        if isinstance(first, dict) and first.keys() == second.keys():
            merged = copy.copy(first)
            for name in first:
                merged[name] = self.merge(first[name], second[name], depth)
            return merged
        if is_helper_object(first) and not callable(first) and (dataclasses.is_dataclass(first) or vars(first)):
            merged = copy.copy(first)
            vars(merged).update(self.merge(vars(first), vars(second), depth))
            return merged
        raise UnmergeableError(f"the sides give different Python values of type {type(first).__name__}")

    def _number(self, first: Any, second: Any) -> Any:
        if not all(
            isinstance(item, int | float | torch.SymInt | torch.SymFloat | torch.SymBool) for item in (first, second)
        ):
            raise UnmergeableError("a value is a number on one side only")
        if SizeFormula(first).key == SizeFormula(second).key:
            return first
        if not self._is_on_sizes or not all(type(item) in (int, torch.SymInt) for item in (first, second)):
            raise UnmergeableError("the sides give different numbers")
        return self._size(first, second)

    def _size(self, first: Any, second: Any) -> Any:
        """Select a size. One of the two often holds on both paths, and then later formulas stay short."""
        decisions = self._decisions
        if all(map(decisions.samples.follows_from_sizes, (first, second))):
            pairs = zip((first, second), self._paths, strict=True)
            values = {value for size, path in pairs for value in self._values(size, path)}
            if len(values) == 1:
                return int(values.pop())
            choices = [(first, self._paths[1]), (second, self._paths[0])]
            for size, other_path in sorted(choices, key=lambda choice: SizeFormula(choice[0]).length):
                if not self._values(first - second, other_path).any():
                    return size
        self._has_selected = True
        if self._is_on_sizes:
            return second + (first - second) * torch.sym_ite(decisions.as_symbol(self._selector), 1, 0)
        ours, theirs = (torch.scalar_tensor(size, dtype=torch.int64) for size in (first, second))
        return torch.where(self._is_first, ours, theirs).item()

    def _values(self, size: Any, path: Condition) -> Array:
        with self._decisions.on(path):
            return self._decisions.values_here(size)

    def _tensors(self, first: Tensor, second: Tensor) -> Tensor:
        if (first.dim(), first.dtype) != (second.dim(), second.dtype):
            kinds = [f"{item.dtype} with {item.dim()} axes" for item in (first, second)]
            raise UnmergeableError(f"a tensor is {kinds[0]} on one side and {kinds[1]} on the other")
        for empty, other in ((first, second), (second, first)):
            if self._is_shortcut_for_nothing(empty, other):
                self._has_selected = True
                return other
        for axis, sizes in enumerate(zip(first.shape, second.shape, strict=True)):
            if are_equal(self._decisions, *sizes):
                continue
            # A size that is fixed on each side, as a number of channels is, mostly has to stay fixed.
            is_natural = self._is_on_sizes and not all(isinstance(size, int) for size in sizes)
            if not is_natural and not self._is_last_chance:
                raise UnmergeableError("the sides give tensors of different shapes")
            size = self._size(*sizes)
            first, second = (resized(self._decisions, item, axis, size) for item in (first, second))
        self._has_selected = True
        return selected(self._is_first.to(first.device), first, second)

    def _is_shortcut_for_nothing(self, empty: Tensor, other: Tensor) -> bool:
        """Recognize ``if boxes.numel() == 0: return empty``, where the other side would give nothing too."""
        tests = [self._decisions.tests[number].value for number in tests_in(self._selector)]
        asks_for_none = all(isinstance(test, torch.SymBool) and 0 in SizeFormula(test).numbers for test in tests)
        is_empty = isinstance(empty.numel(), int) and empty.numel() == 0
        return asks_for_none and is_empty and not self._decisions.samples.follows_from_sizes(other.numel())

    @functools.cached_property
    def _is_first(self) -> Tensor:
        return self._decisions.as_tensor(self._selector)


def selected(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Do as ``torch.where``, also for booleans, which ONNX Runtime can't select."""
    if first.dtype == torch.bool:
        return (condition & first) | (~condition & second)
    return torch.where(condition, first, second)
