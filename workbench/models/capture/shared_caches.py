"""Keeping fake tensors out of caches that live outside a model: in its classes, globals and ``lru_cache`` functions."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch

from workbench.models.state_guard import Snapshot, is_helper_object, is_own_class, refill

_LRU_CACHE: Any = type(functools.cache(len))
_ABSENT = object()


@contextlib.contextmanager
def shared_caches_kept_real(module: torch.nn.Module) -> Iterator[None]:
    """Afterwards, undo each change to the model's classes and their modules that left a fake tensor behind.

    Other changes stay: a notebook's globals may be changed by the user in the meantime.
    """
    owners = _owners(module)
    before = [dict(vars(owner)) for owner in owners]
    snapshot = Snapshot()
    memoized = {}
    for attributes in before:
        for name, value in attributes.items():
            function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
            if isinstance(function, _LRU_CACHE):
                memoized[function] = function.cache_info().misses
            elif not name.startswith("__"):
                snapshot.add(value, depth=3)
    try:
        yield
    finally:
        for function, misses in memoized.items():
            if function.cache_info().misses != misses:
                function.cache_clear()
        for container, held in snapshot.copies.values():
            if _holds_fake(container):
                refill(container, held)
        for owner, attributes in zip(owners, before, strict=True):
            _remove_fake_attributes(owner, attributes)


def _remove_fake_attributes(owner: Any, before: dict[str, Any]) -> None:
    for name, value in list(vars(owner).items()):
        if value is before.get(name, _ABSENT) or not _holds_fake(value):
            continue
        if name in before:
            setattr(owner, name, before[name])
        else:
            delattr(owner, name)


def _owners(module: torch.nn.Module) -> list[Any]:
    """List the classes of a model's own code, and the Python modules that define them."""
    parts = list(module.modules())
    helpers = [value for part in parts for value in vars(part).values() if is_helper_object(value)]
    classes = {cls for kind in set(map(type, (*parts, *helpers))) for cls in kind.__mro__ if is_own_class(cls)}
    return [*classes, *{sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules}]


def _holds_fake(value: Any, depth: int = 2) -> bool:
    if isinstance(value, torch.Tensor):
        return type(value).__name__ in ("FakeTensor", "FunctionalTensor")
    if depth and isinstance(value, dict | list | tuple | set):
        items = dict.values(value) if isinstance(value, dict) else value
        return any(_holds_fake(item, depth - 1) for item in list(items))
    return False
