"""Writing an option's value as a person would type it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from workbench.errors import InputError
from workbench.logs import ignoring
from workbench.options.export import axes_as_text
from workbench.options.shape_ranges import profile_text, read_profiles


def as_text(name: str, value: Any) -> str | None:
    """Return text that the option ``name`` reads as ``value``, or None for a value that has none, such as a tensor."""
    if isinstance(value, str):
        return value
    with ignoring(TypeError, ValueError, InputError, outcome=f"The value of {name} can't be written as text."):
        return _WRITERS.get(name, _plain)(value)
    return None


def _plain(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_single(item)}" for key, item in value.items())
    return ", ".join(map(_single, value)) if isinstance(value, list | tuple) else _single(value)


def _single(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, str | int | float):
        return str(value)
    raise TypeError(value)


def _example(value: Any) -> str:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise TypeError(value)
    return _plain(value)


def _axes(value: Any) -> str:
    if isinstance(value, bool):
        return "auto" if value else ""
    by_tensor: Any = axes_as_text(value)
    return "; ".join(f"{tensor}:{_plain(axes).replace(', ', ',')}" for tensor, axes in dict(by_tensor).items() if axes)


def _ranges(value: Any) -> str:
    bounds = {name: ["" if end is None else _single(end) for end in ends] for name, ends in dict(value).items()}
    return "; ".join(f"{name}={'..'.join(ends)}" for name, ends in bounds.items())


def _shapes(value: Any) -> str:
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return "\n\n".join(map(profile_text, read_profiles(value)))


_WRITERS: dict[str, Callable[[Any], str]] = {
    "example": _example,
    "dynamic": _axes,
    "ranges": _ranges,
    "shapes": _shapes,
}
