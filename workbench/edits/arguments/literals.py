"""Edits' arguments as Python and as JSON."""

from __future__ import annotations

import abc
import math
from typing import Any


class Argument(abc.ABC):
    """An argument that has no literal."""

    @abc.abstractmethod
    def python(self, arrays: dict[str, Any] | None) -> str:
        """Write it as an expression."""

    @abc.abstractmethod
    def json(self) -> Any:
        """Give it as plain data, which the edit's constructor takes too."""

    def __repr__(self) -> str:
        return self.python(None)


def python_for(value: Any, arrays: dict[str, Any] | None = None) -> str:
    """Write a value as an expression."""
    if isinstance(value, Argument):
        return value.python(arrays)
    if isinstance(value, list | tuple):
        return f"[{', '.join(python_for(item, arrays) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {python_for(item, arrays)}' for key, item in value.items())}}}"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def json_for(value: Any) -> Any:
    """Give a value as plain data. JSON has no infinity and no NaN, so those are wrapped."""
    if isinstance(value, Argument):
        return value.json()
    if isinstance(value, list | tuple):
        return [json_for(item) for item in value]
    if isinstance(value, dict):
        return {str(key): json_for(item) for key, item in value.items()}
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
