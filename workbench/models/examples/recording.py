"""An example for a part of a model: what that part receives in a run of the whole."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from workbench.errors import WorkbenchError
from workbench.logs import ignoring, log_ignored
from workbench.models.caller import Caller
from workbench.models.examples.reader import ExampleReader
from workbench.models.signature import Arguments, Tensors, owner_of
from workbench.models.sources.source import Usage
from workbench.models.state_guard import guarded_state
from workbench.models.trees import leaves, map_leaves


class _Reached(BaseException):
    """Ends the run at the part. It is no Exception, so that the model's own handlers let it pass."""


def recorded_usage(whole: Caller, usage: Usage, example: Any, method: str) -> Usage | None:
    """Run a whole model until it first calls ``method``, and return that call. None if it never gets there."""
    with ignoring(WorkbenchError, outcome=f"The example doesn't suit the whole model, so {method} is not recorded."):
        for arguments, used in ExampleReader(whole.module, whole.function, usage).interpretations(example):
            caller = dataclasses.replace(whole, example=arguments, free_axes=used.free_axes)
            with ignoring(Exception, outcome=f"The model fails before it reaches {method}."):
                call = _first_call(caller, caller.fresh_tensors(), method)
                return _as_usage(call, _free_axes(caller, call, method), used) if call and call.tensors else None
    return None


def _first_call(whole: Caller, tensors: Tensors, method: str) -> Arguments | None:
    owner, name = owner_of(whole.module, method)
    function = getattr(owner, name)
    calls = []

    def record(*args: Any, **kwargs: Any) -> None:
        calls.append(Arguments.bind(function, *map_leaves((args, kwargs), lambda _, tensor: tensor.detach().clone())))
        raise _Reached

    with guarded_state(whole.module):  # which also takes the recorder out again
        if name == "forward":  # before the part's own hooks, which will run again
            owner.register_forward_pre_hook(
                lambda _, args, kwargs: record(*args, **kwargs), with_kwargs=True, prepend=True
            )
        else:
            vars(owner)[name] = record
        try:
            whole.call_bare(tensors)
        except _Reached:
            log_ignored(f"The run has reached {method}, and ends there.")
    return calls[0] if calls else None


def _as_usage(call: Arguments, free_axes: Mapping[str, Mapping[int, str]], whole: Usage) -> Usage:
    settings = {name: value for name, value in call.keywords.items() if not any(leaves(value))}
    example = {name: value for name, value in call.by_name.items() if name not in settings}
    return Usage(example, settings, free_axes, whole.prepare_image, tuple(call.positional))


def _free_axes(whole: Caller, call: Arguments, method: str) -> dict[str, dict[int, str]]:
    """Find the part's free axes, by growing each of the whole model's in turn."""
    axes: dict[str, dict[int, str]] = {name: {} for name in call.tensors}
    for axis_name in dict.fromkeys(name for named in whole.free_axes.values() for name in named.values()):
        tensors, size = whole.fresh_tensors(), 0
        for name in tensors.keys() & whole.free_axes.keys():
            for axis in (axis for axis, named in whole.free_axes[name].items() if named == axis_name):
                tensors[name] = torch.cat([tensors[name]] * 2, axis)
                size = tensors[name].shape[axis]
        with ignoring(Exception, outcome=f"The model takes no other {axis_name}, so that stays fixed for {method}."):
            grown = _first_call(whole, tensors, method)
            if grown is None:
                continue
            for name, tensor in grown.tensors.items():
                for axis, (old, new) in enumerate(zip(call.tensors[name].shape, tensor.shape, strict=True)):
                    if new != old:
                        axes[name][axis] = axis_name if new == size and axis not in axes[name] else f"size_{old}"
    return axes if any(axes.values()) else {}
