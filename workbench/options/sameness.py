"""Whether two calls were given the same."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from workbench.options.definition import options_of


def is_same(first: Any, second: Any) -> bool:
    """Compare text and plain numbers by value, and a module or a tensor by identity."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(is_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    is_plain = isinstance(first, str | int | float | os.PathLike) and type(first) is type(second)
    return first is second or (is_plain and first == second)


def chosen(options_class: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of some options that belong to a set, and are not at their default."""
    known = options_of(options_class)
    return {
        name: value
        for name, value in given.items()
        if name in known and value is not None and not is_same(value, known[name].default)
    }
