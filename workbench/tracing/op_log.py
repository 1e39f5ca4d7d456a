"""Running a model on real tensors, and logging each torch function and each ATen op that it calls."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from workbench.inputs.tensors import format_shape
from workbench.models.arrays import dtype_name
from workbench.models.call_stacks import current_stack
from workbench.models.model import Model, caller_of
from workbench.models.signature import name_outputs
from workbench.models.state_guard import guarded_state
from workbench.models.torch_private import TorchDispatchMode
from workbench.tracing.gemms import Gemm, gemms_of
from workbench.tracing.operations import Level, Operation, describe_tensors
from workbench.tracing.traced_flow import TracedFlow
from workbench.tracing.wiring import RunWiring

# Of the calls that give no tensor, these matter: they make Python depend on the data, or write into a tensor.
_WORTH_LOGGING = ("item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__", "__setitem__")


@dataclass(frozen=True, eq=False)
class OpLog:
    """What one run of a model called.

    Attributes:
        calls: Each torch function, followed by the ATen ops that it dispatched to.
        gemms: Each matrix product.
        uncounted: The calls that hold products which can't be counted.
        flow: The torch functions, with the tensors between them.
    """

    calls: list[Operation]
    gemms: list[Gemm]
    uncounted: list[Operation]
    flow: TracedFlow

    @classmethod
    def from_run(cls, model: Model, *, arguments: bool = False) -> OpLog:
        """Run a model on its example, and log its calls. With ``arguments``, each call keeps its arguments as text."""
        caller = caller_of(model)
        inputs = caller.fresh_tensors()
        wiring = RunWiring(caller.module, inputs)
        recorder = _Recorder(wiring, keep_arguments=arguments)

        class Functions(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                return recorder.on_function(function, args, kwargs or {})

        class Dispatches(TorchDispatchMode):
            def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                return recorder.on_dispatch(op, args, kwargs or {})

        # In inference mode, composite ops such as linear would reach the dispatcher whole.
        with (
            torch.inference_mode(False),
            guarded_state(caller.module),
            recorder.tracking_modules(caller.module),
            Functions(),
            Dispatches(),
        ):
            result = caller.call_bare(inputs)
        types = {path: type(module).__name__ for path, module in caller.module.named_modules()}
        named = name_outputs(result, inputs.keys(), caller.wanted_outputs)
        outputs = dict(zip(named, wiring.names_in(named), strict=True))
        flow = wiring.builder.finish(model.name, outputs, types)
        return cls(recorder.calls, recorder.gemms, recorder.uncounted, flow)


class _Recorder:
    """Runs each call that is handed to it, and gathers the contents of an `OpLog`."""

    def __init__(self, wiring: RunWiring, *, keep_arguments: bool) -> None:
        self.calls: list[Operation] = []
        self.gemms: list[Gemm] = []
        self.uncounted: list[Operation] = []
        self._wiring = wiring
        self._keep_arguments = keep_arguments
        self._modules = [""]  # the paths of the modules that are running, innermost last
        self._function = ""  # the torch function that is running

    @contextlib.contextmanager
    def tracking_modules(self, root: torch.nn.Module) -> Iterator[None]:
        def leave(*_: object) -> None:
            self._modules.pop()

        with contextlib.ExitStack() as hooks:
            for path, module in root.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    enter = module.register_forward_pre_hook(
                        lambda *_, path=path: self._modules.append(path), prepend=True
                    )
                    hooks.callback(enter.remove)
                    hooks.callback(module.register_forward_hook(leave, always_call=True).remove)
            yield

    def on_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name = torch.overrides.resolve_name(function) or str(getattr(function, "__name__", function))
        position = len(self.calls)  # the function goes before the ATen ops that it is about to dispatch to
        inputs = describe_tensors((args, kwargs))
        earlier_gemms = len(self.gemms)
        self._function = name
        result = function(*args, **kwargs)
        self._function = ""
        call = self._describe(name.removesuffix(".__get__"), "function", inputs, args, kwargs, result)
        if call.outputs or name.endswith(_WORTH_LOGGING):
            self.calls.insert(position, call)
            flops = sum(gemm.flops for gemm in self.gemms[earlier_gemms:])
            self._wiring.add(call, (args, kwargs), args[0] if name.endswith("__setitem__") else result, flops)
        return result

    def on_dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        inputs = describe_tensors((args, kwargs))
        result = op(*args, **kwargs)
        call = self._describe(str(op), "aten", inputs, args, kwargs, result)
        self.calls.append(call)
        gemms = gemms_of(call.op, args, result, self._function, call.module)
        if gemms is None or not hasattr(op, "overloadpacket"):  # such as torch.cond, whose branches stay unseen
            self.uncounted.append(call)
        if gemms:
            self.gemms += gemms
        return result

    def _describe(self, op: str, level: Level, inputs: Any, args: Any, kwargs: Any, result: Any) -> Operation:
        keywords = (f"{name}={_brief(value)}" for name, value in kwargs.items())
        arguments = ", ".join([*map(_brief, args), *keywords]) if self._keep_arguments else None
        return Operation(op, level, "", inputs, describe_tensors(result), self._modules[-1], current_stack(), arguments)


def _brief(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value.dtype)}{format_shape(value.shape)}"
    if isinstance(value, list | tuple):
        items = [_brief(item) for item in value[:16]]
        if len(value) > 16:
            items.append("...")
        return f"[{', '.join(items)}]"
    return reprlib.repr(value)
