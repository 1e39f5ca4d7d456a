"""Checking whether the weights that a checkpoint lacks affect the model's results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.display import count
from workbench.errors import LoadError, listing
from workbench.findings import Finding, mention
from workbench.models.caller import Caller
from workbench.models.state_guard import guarded_state
from workbench.models.taint import TO_NUMPY, TO_PYTHON, Taint
from workbench.models.torch_private import TorchDispatchMode
from workbench.models.trees import leaves

# These hand a tensor's values to Python without going through the dispatcher.
_DIRECT_READS = {"tolist", *TO_NUMPY}


def report_missing_weights(caller: Caller, missing: Sequence[str], *, allowed: bool) -> list[Finding]:
    """Report missing weights. Those that may affect a result are an error, unless they are ``allowed``."""
    if not missing:
        return []
    if caller.example is None:
        return [_needed_weights_finding(missing, "may read", allowed=allowed)]
    findings = []
    read = _weights_read(caller, missing)
    if read and _affect_results(caller, read):
        findings.append(_needed_weights_finding(read, "reads", allowed=allowed))
    elif read:
        findings.append(_harmless_weights_finding(read, "no result depends on them"))
    unread = [name for name in missing if name not in read]
    if unread:
        findings.append(_harmless_weights_finding(unread, "the model doesn't read them"))
    return findings


def _needed_weights_finding(names: Sequence[str], verb: str, *, allowed: bool) -> Finding:
    """Describe missing weights that the model needs, or raise LoadError if they are not allowed."""
    message = f"The model {verb} {count(len(names), 'weight')} that did not load: {listing(names, 5)}."
    if not allowed:
        fix = f"To go on with their initial values, give {mention('allow_missing', True)}."
        raise LoadError(Finding("load", message, fix=fix, code="missing-weights"))
    return Finding("load", f"{message} They keep their initial values.", code="missing-weights")


def _harmless_weights_finding(names: Sequence[str], reason: str) -> Finding:
    message = f"{count(len(names), 'weight')} did not load, but {reason}: {listing(names, 5)}."
    return Finding("load", message, code="harmless-missing-weights")


def _weights_read(caller: Caller, names: Sequence[str]) -> list[str]:
    """Run the model, and return those of the named weights that it reads."""
    seen: set[int] = set()

    def note(arguments: Any) -> None:
        seen.update(_memory(tensor) for _, tensor in leaves(arguments))

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            note((args, kwargs))
            return op(*args, **(kwargs or {}))

    class Conversions(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if getattr(function, "__name__", "") in _DIRECT_READS:
                note(args)
            return function(*args, **(kwargs or {}))

    inputs = caller.fresh_tensors()
    with guarded_state(caller.module), Conversions(), Operations():
        caller.call(inputs)
    state = caller.module.state_dict(keep_vars=True)
    return [name for name in names if isinstance(state.get(name), torch.Tensor) and _memory(state[name]) in seen]


def _affect_results(caller: Caller, names: Sequence[str]) -> bool:
    """Return whether weights reach a result or a Python value. Some models compute a part, and throw it away."""
    state = caller.module.state_dict(keep_vars=True)
    taint = Taint(state[name] for name in names)
    escapes = []

    class Escapes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(function, "__name__", "") in _DIRECT_READS | TO_PYTHON:
                escapes.append(taint.touches(args))
            return function(*args, **(kwargs or {}))

    with guarded_state(caller.module), Escapes(), taint:
        results = caller.call_bare(caller.fresh_tensors())
    return any(escapes) or taint.touches([tensor for _, tensor in leaves(results)])


def _memory(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() if tensor.layout == torch.strided else id(tensor)
