"""Finding the lines that read a size which depends on the inputs' contents, such as the length of ``x[mask]``."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from workbench.models.call_stacks import current_stack
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state
from workbench.models.taint import Taint, tensors_in
from workbench.source_lines import SourceLine, own_line

_READ_A_SIZE = ("size", "numel", "nelement", "__len__", "unbind")
_SELECTING = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "nms")
_WRITING_BACK = ("__setitem__", "index_", "scatter", "masked_scatter")


def lines_reading_data_shapes(model: Model, inputs: Sequence[torch.Tensor]) -> list[SourceLine]:
    """Run a model, and list those lines."""
    caller = caller_of(model)
    tensors = dict(zip(caller.arguments.tensors, (tensor.clone() for tensor in inputs), strict=True))
    taint = Taint(tensors.values())
    watcher = _Watcher(taint)
    with guarded_state(caller.module):
        dataclasses.replace(caller, wrappers=(*caller.wrappers, lambda: taint, lambda: watcher)).call(tensors)
    return [line for line in watcher.lines if line]


class _Watcher(torch.overrides.TorchFunctionMode):
    def __init__(self, data: Taint) -> None:
        super().__init__()
        self.lines: dict[SourceLine | None, None] = {}
        self._data = data
        self._selections = Taint([])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if name in _READ_A_SIZE or isinstance(result, torch.Size):
            if self._selections.touches(args):
                self.lines[own_line(current_stack())] = None
        elif self._selects(name, args) or (self._selections.touches(args) and not name.startswith(_WRITING_BACK)):
            self._selections.mark(result)
        return result

    def _selects(self, name: str, args: Sequence[Any]) -> bool:
        if name == "__getitem__":
            return self._data.touches([index for index in tensors_in(args[1]) if index.dtype == torch.bool])
        return (name in _SELECTING or (name == "where" and len(args) == 1)) and self._data.touches(args)
