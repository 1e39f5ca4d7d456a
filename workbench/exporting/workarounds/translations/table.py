"""The translations by the names of PyTorch's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Translation = Callable[..., Any]
_Function = TypeVar("_Function", bound=Translation)

REAL: dict[str, Translation] = {}
COMPLEX: dict[str, Translation] = {}  # for calls with a complex tensor, number or dtype among their arguments


def translates(*names: str) -> Callable[[_Function], _Function]:
    """Register a function that has PyTorch's parameters. It returns None for a call that it leaves alone."""
    return _registering(REAL, names)


def translates_complex(*names: str) -> Callable[[_Function], _Function]:
    """Register a function for complex arguments. It is given PyTorch's own function first, to apply to the parts."""
    return _registering(COMPLEX, names)


def _registering(table: dict[str, Translation], names: tuple[str, ...]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(names, function))
        return function

    return register
