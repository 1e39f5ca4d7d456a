"""Trading some time for memory, in work that holds a large model while it exports and runs parts of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_is_scarce = ContextVar("memory_is_scarce", default=False)


@contextlib.contextmanager
def sparing_memory() -> Iterator[None]:
    """Inside this block, an export keeps its weights on disk, and ONNX Runtime reads them from there."""
    token = _is_scarce.set(True)
    try:
        yield
    finally:
        _is_scarce.reset(token)


def is_memory_spared() -> bool:
    """Return whether this code runs inside `sparing_memory`."""
    return _is_scarce.get()
