"""Tensors inside nested arguments and results: dicts, lists, dataclasses, ModelOutput, caches and plain objects."""

from __future__ import annotations

import copy
import dataclasses
import enum
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch

from workbench.errors import InputError

TreePath = tuple[str | int, ...]

_MAX_DEPTH = 32
_OPAQUE = (torch.Tensor, torch.nn.Module, type, enum.Enum, types.ModuleType, types.FunctionType, types.MethodType)


def _branches(tree: Any) -> list[tuple[Any, Any]]:
    if isinstance(tree, Mapping):
        return list(tree.items())
    if isinstance(tree, tuple | list):
        return list(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    if isinstance(tree, _OPAQUE):
        return []
    if dataclasses.is_dataclass(tree):
        return [(field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree)]
    return [(name, value) for name, value in getattr(tree, "__dict__", {}).items() if not name.startswith("_")]


def leaves(tree: Any, kinds: Any = torch.Tensor, path: TreePath = ()) -> Iterator[tuple[TreePath, Any]]:
    """Yield each leaf of the given kinds, with the keys that lead to it."""
    if isinstance(tree, kinds):
        yield path, tree
    else:
        _check_depth(path)
        for key, branch in _branches(tree):
            yield from leaves(branch, kinds, (*path, key))


def map_leaves(
    tree: Any, replace: Callable[[TreePath, Any], Any], kinds: Any = torch.Tensor, path: TreePath = ()
) -> Any:
    """Copy a tree with its leaves replaced. Containers are new, so a model may write into them."""
    if isinstance(tree, kinds):
        return replace(path, tree)
    _check_depth(path)
    old = _branches(tree)
    new = {key: map_leaves(branch, replace, kinds, (*path, key)) for key, branch in old}
    if isinstance(tree, list):
        return list(new.values())
    if isinstance(tree, Mapping):
        return _refilled(tree, new)
    if all(new[key] is branch for key, branch in old):
        return tree
    if isinstance(tree, tuple):
        return type(tree)(*new.values()) if hasattr(tree, "_fields") else tuple(new.values())
    copied = copy.copy(tree)
    for name, value in new.items():
        object.__setattr__(copied, name, value)  # also for frozen dataclasses
    return copied


def _refilled(mapping: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(mapping, MutableMapping):
        return items
    copied = copy.copy(mapping)
    for key, value in items.items():
        copied[key] = value
    return copied


def _check_depth(path: TreePath) -> None:
    if len(path) > _MAX_DEPTH:
        start = ".".join(map(str, path[:4]))
        raise InputError(f"{start}... is nested more than {_MAX_DEPTH} deep, or contains itself.", code="past-limit")
