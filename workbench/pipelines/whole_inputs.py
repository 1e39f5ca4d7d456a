"""Reading the inputs that a person gives for a whole model."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from workbench.inputs.batches import Batch
from workbench.inputs.tensors import TensorInfo
from workbench.models.model import Model, caller_of
from workbench.runners.torch.eager import PyTorch
from workbench.sampling.batches import GivenInputs, given_batches


def batches_for(model: Model, inputs: GivenInputs) -> list[Batch]:
    """Read inputs in any form that `compare` takes. Unlike there, their sizes need not be the example's."""
    runner = _AnySize(model)
    return given_batches(inputs, runner, runner)


class _AnySize(PyTorch):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        free = caller_of(model).free_axes
        self._free_inputs = tuple(_freed(tensor, free.get(tensor.name)) for tensor in model.inputs)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._free_inputs


def _freed(tensor: TensorInfo, positions: Collection[int] | None) -> TensorInfo:
    """Free the axes that the model's library knows to be free, or else all."""
    shape = tuple(None if positions is None or at in positions else size for at, size in enumerate(tensor.shape or ()))
    return dataclasses.replace(tensor, shape=shape)
