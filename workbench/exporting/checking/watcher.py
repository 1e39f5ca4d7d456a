"""Looking at each of PyTorch's operations before it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.models.torch_private import TorchDispatchMode

OpTest = Callable[[str, Sequence[Any], Mapping[str, Any]], bool]  # of an operation's name and arguments


class Watcher(TorchDispatchMode):
    """While it is entered, notes whether an operation passes a test, and then raises ``error`` if there is one."""

    def __init__(self, test: OpTest, error: type[BaseException] | None = None) -> None:
        super().__init__()
        self._test = test
        self._error = error
        self.has_seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_seen |= self._test(func.__name__.partition(".")[0], args, kwargs or {})
        if self.has_seen and self._error:
            raise self._error
        return func(*args, **(kwargs or {}))
