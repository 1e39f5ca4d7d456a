"""A PyTorch model together with how to call it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.display import card, model_summary
from workbench.errors import InputError
from workbench.findings import Finding
from workbench.inputs.tensors import Array, TensorInfo, format_shape
from workbench.models.arrays import to_array
from workbench.models.caller import Caller, describe


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A PyTorch module, the method to call and example arguments. Models come from `load`.

    Attributes:
        name: What the model is called.
        module: The ``torch.nn.Module`` itself, never a copy.
        method: The method or the submodule that is called.
        findings: Remarks from loading it.
    """

    name: str
    module: torch.nn.Module
    method: str
    findings: tuple[Finding, ...]
    _caller: Caller

    def __post_init__(self) -> None:
        # So that dataclasses.replace(model, module=other) gives a model that calls the other module.
        caller = dataclasses.replace(self._caller, name=self.name, module=self.module, method=self.method)
        object.__setattr__(self, "_caller", caller)

    @property
    def example(self) -> dict[str, Array]:
        """The example's tensors by input name, as NumPy arrays."""
        return {name: to_array(tensor) for name, tensor in self._caller.arguments.tensors.items()}

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The input tensors, with the example's shapes."""
        return describe(self._caller.arguments.tensors)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The output tensors, with the shapes that they have for the example."""
        return self._caller.known_outputs or self._caller.find_outputs()

    def __repr__(self) -> str:
        return f"<Model {model_summary(self)}>"

    def _repr_html_(self) -> str:
        rows = []
        if self._caller.example:
            for role, tensors in (("input", self.inputs), ("output", self.outputs)):
                rows += [(role, tensor.name, tensor.dtype, format_shape(tensor.shape)) for tensor in tensors]
        return card(f"PyTorch model {model_summary(self)}", self.findings, ("", "name", "type", "shape"), rows)


def model_for(caller: Caller, findings: Iterable[Finding] = ()) -> Model:
    """Wrap a `Caller` in the public `Model`."""
    return Model(caller.name, caller.module, caller.method, tuple(findings), caller)


def caller_of(model: Model) -> Caller:
    """Return a model's `Caller`, through which the rest of the library runs it."""
    return model._caller


def with_caller(model: Model, **changes: Any) -> Model:
    """Return the same model, with some fields of its `Caller` changed."""
    return model_for(dataclasses.replace(caller_of(model), **changes), model.findings)


def require_model(model: object, action: str) -> Model:
    """Return ``model`` if it is a Model, or raise an InputError that says how to get one."""
    if isinstance(model, Model):
        return model
    if isinstance(model, torch.nn.Module):
        raise InputError(
            f"Load the module first: wb.{action}(wb.load(module, example=(x,))).", code="wrong-argument-type"
        )
    raise InputError(
        f"{action} takes a PyTorch model from wb.load, and got a {type(model).__name__}.", code="wrong-argument-type"
    )
