"""A PyTorch model together with how to call it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.display import card, count
from workbench.errors import InputError
from workbench.findings import Finding
from workbench.inputs.tensors import Array, TensorInfo, format_shape
from workbench.models.arrays import dtype_name, to_array
from workbench.models.signature import Arguments, Tensors, name_outputs, parameters_of
from workbench.models.state_guard import guarded_state

KEEPS_STATE = "The model keeps state: a second call gives other results. An export computes only the first call."


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A PyTorch module, the method to call and example arguments. Models come from `load`.

    Attributes:
        name: What the model is called.
        module: The ``torch.nn.Module`` itself, never a copy.
        method: The name of the method that is called.
        findings: Remarks from loading it.
    """

    name: str
    module: torch.nn.Module
    method: str = "forward"
    findings: tuple[Finding, ...] = ()
    _given: Arguments | None = None
    _wanted: tuple[str, ...] | None = None
    _outputs: tuple[TensorInfo, ...] = ()
    _free_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    _around: tuple[Callable[[], contextlib.AbstractContextManager[Any]], ...] = ()  # entered for each call

    @property
    def example(self) -> dict[str, Array]:
        """The example's tensors by input name, as NumPy arrays."""
        return {name: to_array(tensor) for name, tensor in self._arguments.tensors.items()}

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The input tensors, with the example's shapes."""
        return _describe(self._arguments.tensors)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The output tensors, with the shapes that they have for the example."""
        return self._outputs or self._describe_outputs()

    def _describe_outputs(self) -> tuple[TensorInfo, ...]:
        with guarded_state(self.module):
            return _describe(self._call(self._fresh_tensors()))

    def _keeps_state(self) -> bool:
        """Call the model twice, with the same inputs and random numbers."""
        results = []
        with guarded_state(self.module), contextlib.suppress(Exception):  # a second call that fails tells as much
            for _ in range(2):
                with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
                    results.append([tensor.double().clone() for tensor in self._call(self._fresh_tensors()).values()])
        if len(results) < 2 or [item.shape for item in results[0]] != [item.shape for item in results[1]]:
            return len(results) > 0
        return not all(a.allclose(b, 1e-2, 1e-4, equal_nan=True) for a, b in zip(*results, strict=True))

    @property
    def _arguments(self) -> Arguments:
        if self._given is None:
            names = [parameter.name for parameter in parameters_of(getattr(self.module, self.method))] or ["x"]
            raise InputError(
                f"{self.name} needs example inputs for {self.method}({', '.join(names)}). "
                f"Load it with example=(tensor,), or with a shape such as example={{{names[0]!r}: '1x3x224x224'}}."
            )
        return self._given

    @property
    def _device(self) -> torch.device:
        given = self._given.tensors.values() if self._given else ()
        tensors = itertools.chain(self.module.parameters(), self.module.buffers(), given)
        return next((tensor.device for tensor in tensors), torch.device("cpu"))

    @property
    def _has_script(self) -> bool:
        return any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules())

    @property
    def _function(self) -> Callable[..., Any]:
        return self.module if self.method == "forward" else getattr(self.module, self.method)

    def _fresh_tensors(self) -> Tensors:
        """Copy the example's tensors to the model's device: a model may write into its inputs."""
        return {name: tensor.detach().to(self._device, copy=True) for name, tensor in self._arguments.tensors.items()}

    def _call(self, tensors: Tensors) -> Tensors:
        """Run the model on named tensors. The caller has borrowed the module."""
        with contextlib.ExitStack() as stack:
            for context in self._around:
                stack.enter_context(context())
            result = self._arguments.call(self._function, tensors)
        return name_outputs(result, tensors.keys(), self._wanted)

    def _summary(self) -> str:
        return f"{self.name}: {count(sum(weight.numel() for weight in self.module.parameters()), 'parameter')}"

    def __repr__(self) -> str:
        return f"<Model {self._summary()}>"

    def _repr_html_(self) -> str:
        interface = (("input", self.inputs), ("output", self.outputs)) if self._given else ()
        rows = [(role, item.name, item.dtype, format_shape(item.shape)) for role, items in interface for item in items]
        return card(f"PyTorch model {self._summary()}", self.findings, ("", "name", "type", "shape"), rows)


def _describe(tensors: Tensors) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, dtype_name(tensor.dtype), tuple(tensor.shape)) for name, tensor in tensors.items())


def require_model(model: object, action: str) -> Model:
    """Refuse anything but a Model, saying how to get one."""
    if isinstance(model, Model):
        return model
    if isinstance(model, torch.nn.Module):
        raise InputError(f"Load the module first: wb.{action}(wb.load(module, example=(x,))).")
    raise InputError(f"{action} takes a PyTorch model from wb.load, and got a {type(model).__name__}.")
