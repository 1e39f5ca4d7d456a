"""Whether weights that a checkpoint lacks make any difference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.display import count
from workbench.errors import LoadError, listing
from workbench.findings import Finding, mention
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state
from workbench.models.taint import TO_NUMPY, TO_PYTHON, Taint
from workbench.models.torch_private import TorchDispatchMode
from workbench.models.trees import leaves

# These hand a tensor's values to Python without going through the dispatcher.
_DIRECT_READS = {"tolist", *TO_NUMPY}


def judge_missing(model: Model, missing: Sequence[str], *, allowed: bool) -> list[Finding]:
    """Report missing weights. Those that the model reads are an error, unless they are allowed."""
    read = _read_by(model, missing) if missing and caller_of(model).example else list(missing)
    findings = []
    if read and caller_of(model).example and not _matter(model, read):
        message = f"{count(len(read), 'weight')} did not load, but no result depends on them: {listing(read, 5)}."
        findings.append(Finding("load", message, code="harmless-missing-weights"))
    elif read:
        verb = "reads" if caller_of(model).example else "may read"
        message = f"The model {verb} {count(len(read), 'weight')} that did not load: {listing(read, 5)}."
        if not allowed:
            raise LoadError(
                Finding(
                    "load",
                    message,
                    fix=f"{mention('allow_missing', True)} goes on with their initial values.",
                    code="missing-weights",
                )
            )
        findings.append(Finding("load", f"{message} They keep their initial values.", code="missing-weights"))
    if unread := [name for name in missing if name not in set(read)]:
        message = f"{count(len(unread), 'weight')} did not load, but the model doesn't read them: {listing(unread, 5)}."
        findings.append(Finding("load", message, code="harmless-missing-weights"))
    return findings


def _read_by(model: Model, names: Sequence[str]) -> list[str]:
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

    inputs = caller_of(model).fresh_tensors()
    with guarded_state(model.module), Conversions(), Operations():
        caller_of(model).call(inputs)
    state = model.module.state_dict(keep_vars=True)
    return [name for name in names if isinstance(state.get(name), torch.Tensor) and _memory(state[name]) in seen]


def _matter(model: Model, names: Sequence[str]) -> bool:
    """Tell whether weights reach a result or a Python value. Some models compute a part, and throw it away."""
    state, escapes = model.module.state_dict(keep_vars=True), []
    taint = Taint(state[name] for name in names)

    class Escapes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(function, "__name__", "") in _DIRECT_READS | TO_PYTHON:
                escapes.append(taint.touches(args))
            return function(*args, **(kwargs or {}))

    with guarded_state(model.module), Escapes(), taint:
        results = caller_of(model).call_bare(caller_of(model).fresh_tensors())
    return any(escapes) or taint.touches([tensor for _, tensor in leaves(results)])


def _memory(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() if tensor.layout == torch.strided else id(tensor)
