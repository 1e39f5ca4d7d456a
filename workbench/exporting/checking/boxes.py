"""Noticing inputs that give non-maximum suppression boxes which can't occur. Runtimes treat those differently."""

from __future__ import annotations

from typing import Any

from workbench.errors import RunError
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.models.torch_private import TorchDispatchMode
from workbench.runners.runner import Runner


def has_only_real_boxes(reference: Runner, inputs: Arrays) -> bool:
    """Return whether every box that a PyTorch model suppresses on some inputs has a width and a height."""
    with ignoring(RunError, outcome="The boxes until then count."), _BoxWatcher() as watcher:
        reference.run(inputs)
    return not watcher.saw_impossible_box


class _BoxWatcher(TorchDispatchMode):
    saw_impossible_box = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.partition(".")[0] == "nms" and (args[0][:, 2:] <= args[0][:, :2]).any():
            self.saw_impossible_box = True
        return func(*args, **(kwargs or {}))
