"""The Python that does what a session did."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any


def call(function: str, *arguments: str, options: Mapping[str, Any]) -> str:
    """Write a call of one of the library's functions."""
    keywords = [f"{name}={literal(value, name)}" for name, value in options.items()]
    return f"wb.{function}({', '.join([*arguments, *keywords])})"


def literal(value: Any, variable: str) -> str:
    """Write a value as Python. One that has no literal, such as a tensor, is referred to by a variable's name."""
    try:
        return repr(_plain(value))
    except TypeError:
        return variable


def storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Give the options that JSON can hold."""
    kept = {}
    for name, value in options.items():
        with contextlib.suppress(TypeError):
            kept[name] = _plain(value)
    return kept


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError(value)
