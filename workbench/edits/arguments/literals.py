"""Writing the arguments of edits as Python and as JSON."""

from __future__ import annotations

import abc
import math
from typing import Any


class Argument(abc.ABC):
    """An argument that can't be written as a Python literal, such as an array or a function."""

    @abc.abstractmethod
    def python(self, arrays: dict[str, Any] | None) -> str:
        """Write the argument as an expression. With ``arrays``, it is for a script, and large arrays go there."""

    @abc.abstractmethod
    def json(self) -> Any:
        """Return the argument as plain data, which the edit's constructor accepts too."""

    @property
    def runs_code(self) -> bool:
        """Whether using it runs code, which a file may do only with trust."""
        return False

    def pinned(self) -> Argument:
        """Return the argument as it is now, whatever later cells do."""
        return self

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
    """Return a value as plain data. JSON has no infinity and no NaN, so those are wrapped."""
    if isinstance(value, Argument):
        return value.json()
    if isinstance(value, list | tuple):
        return [json_for(item) for item in value]
    if isinstance(value, dict):
        return {str(key): json_for(item) for key, item in value.items()}
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
