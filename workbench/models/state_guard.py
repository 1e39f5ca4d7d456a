"""Running the user's model, and leaving it as it was.

Models keep caches in plain attributes. A run fills them, and a capture fills them with fake tensors that break the
next real call.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from workbench.logs import ignoring
from workbench.models.own_code.fresh_imports import OwnCode
from workbench.source_lines import is_model_code

# How far from a module caches are looked for. A model may hold on to a trainer and its whole data set.
_MAX_DEPTH = 5
_MAX_ITEMS = 10_000

# Capturing patches torch for the whole process, so only one thread at a time may use a model.
model_lock = threading.RLock()
# The person's modules that each model was made from. Its methods may import more of them while it runs.
# They may hold the model, so the reference is weak; each of their functions keeps them alive.
own_code_of: weakref.WeakKeyDictionary[torch.nn.Module, weakref.ref[OwnCode]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def guarded_state(module: torch.nn.Module) -> Iterator[None]:
    """Put a module in eval mode without gradients, and afterwards undo whatever the block did to it."""
    with model_lock, _with_own_code(module), _evaluating(module), _attention_fast_path_off(), torch.no_grad():
        snapshot = Snapshot()
        for part in module.modules():
            if not isinstance(part, torch.nn.modules.lazy.LazyModuleMixin):  # its first run can't be undone
                snapshot.add(vars(part))
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers() if not torch.nn.parameter.is_lazy(buffer)]
        try:
            yield
        finally:
            snapshot.restore()
            for buffer, saved in buffers:
                is_comparable = buffer.shape == saved.shape and not buffer.is_meta and not buffer.is_sparse
                if is_comparable and not buffer.equal(saved):
                    buffer.data.copy_(saved)


def own_code_for_module(module: torch.nn.Module) -> OwnCode | None:
    """Return the person's files that a module was made from, if it was loaded by their name."""
    return own_code_of[module]() if module in own_code_of else None


def share_own_code(whole: object, part: torch.nn.Module) -> None:
    """Let a part of a model find the person's files when it runs by itself."""
    if isinstance(whole, torch.nn.Module) and whole in own_code_of:
        own_code_of[part] = own_code_of[whole]


def _with_own_code(module: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
    own_code = own_code_for_module(module)
    return own_code.active() if own_code else contextlib.nullcontext()


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    flags = {part: getattr(part, "training", False) for part in module.modules()}
    if not any(flags.values()):
        yield
        return
    # eval() and train() may do more than set flags, such as merge LoRA weights, so both are called.
    with ignoring(NotImplementedError, outcome="The module has no eval mode, like an exported program; it runs as is."):
        module.eval()
    try:
        yield
    finally:
        with ignoring(NotImplementedError, outcome="The module has no train mode to go back to."):
            module.train(flags[module])
        for part, flag in flags.items():
            if getattr(part, "training", False) != flag:
                part.train(flag)


@contextlib.contextmanager
def _attention_fast_path_off() -> Iterator[None]:
    # The fused path hides attention's matrix products, and zeroes padded positions where no export does.
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


class Snapshot:
    """Shallow copies of the containers that can be reached from some roots."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[Any, Any]] = {}

    def add(self, value: Any, depth: int = 0) -> None:
        """Record a container, or an object of the model's own classes, and what it holds."""
        if depth > _MAX_DEPTH or id(value) in self.copies:
            return
        if isinstance(value, dict | list | set | tuple):
            if len(value) > _MAX_ITEMS:
                return
            # Through dict itself: a subclass may compute what its items are.
            held = dict(dict.items(value)) if isinstance(value, dict) else list(value)
            if not isinstance(value, tuple):
                self.copies[id(value)] = (value, held)
            items = held.values() if isinstance(held, dict) else held
            for item in items:
                self.add(item, depth + 1)
        elif is_helper_object(value):
            self.add(vars(value), depth)

    def restore(self) -> None:
        """Put back the contents of every container that changed."""
        for container, held in self.copies.values():
            refill(container, held)


def is_helper_object(value: Any) -> bool:
    """Return whether a value is a plain object of the model's own code, such as a position cache."""
    if isinstance(value, torch.Tensor | torch.nn.Module | type) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, types.SimpleNamespace) or (is_own_class(type(value)) and not inspect.ismodule(value))


def is_own_class(cls: type) -> bool:
    """Return whether a class belongs to the model's code, and not to PyTorch or Python."""
    home = sys.modules.get(cls.__module__)
    file = getattr(home, "__file__", None)
    return is_model_code(file) if file else cls.__module__ not in sys.builtin_module_names


def refill(container: Any, held: Any) -> None:
    """Restore a container's earlier contents, unless it still has them."""
    if isinstance(container, dict):
        if len(container) != len(held) or any(dict.get(container, key, held) is not item for key, item in held.items()):
            for key in container.keys() - held.keys():
                del container[key]
            for key, item in held.items():
                container[key] = item
    elif len(container) != len(held) or any(now is not then for now, then in zip(container, held, strict=True)):
        container.clear()
        if isinstance(container, list):
            container.extend(held)
        else:
            container.update(held)
