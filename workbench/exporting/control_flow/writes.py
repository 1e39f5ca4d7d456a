"""In-place operations on one side of a branch, which must leave their tensor as it was for the other side."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from workbench.exporting.control_flow.conditions import Condition
from workbench.exporting.control_flow.decisions import Decisions
from workbench.exporting.control_flow.merging import selected
from workbench.models.taint import tensors_in

_OPERATORS = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_WRITING_OPERATORS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS)}
_KEEP_THE_VALUES = ("requires_grad_", "detach_", "share_memory_")
_CHANGE_THE_SHAPE = ("squeeze_", "unsqueeze_", "transpose_", "t_", "resize_")


class Writes:
    """Makes each write take effect only where its path is really taken."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._made_on: weakref.WeakKeyDictionary[Any, Condition] = weakref.WeakKeyDictionary()

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], operation: Callable[[], Any]) -> Any:
        """Run an operation, which may write into one of its arguments."""
        target = _target_of(name, args, kwargs)
        path = self._decisions.path
        if target is None:
            result = operation()
            if path is not True:
                given = {tensor.untyped_storage() for tensor in tensors_in([args, list(kwargs.values())])}
                made = {tensor.untyped_storage() for tensor in tensors_in(result)} - given
                self._made_on.update(dict.fromkeys(made, path))
            return result
        is_private = self._made_on.get(target.untyped_storage(), True) == path
        if name in _CHANGE_THE_SHAPE:
            if not is_private:
                raise RuntimeError(f"{name} changes the shape of a tensor that the other side of a branch has too")
            return operation()
        before = target.clone()
        result = operation()
        if not is_private and path is not True:
            self._decisions.note_selected(path)
            target.copy_(selected(self._decisions.as_tensor(path).to(target.device), target, before))
        self._decisions.before_running_again(lambda: target.copy_(before))
        return result


def _target_of(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in _KEEP_THE_VALUES
    writes = is_in_place or name in _WRITING_OPERATORS or kwargs.get("inplace")
    target = args[0] if writes and args else kwargs.get("out")
    return target if isinstance(target, Tensor) else None
