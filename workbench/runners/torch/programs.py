"""The runner for TorchScript modules and exported programs, which take and return plain tensors in order."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from workbench.inputs.tensors import Arrays
from workbench.models.model import Model
from workbench.models.signature import Tensors
from workbench.runners.torch.eager import PyTorch


class ProgramRunner(PyTorch):
    """Runs a program that was exported from a model, with that model's input and output names."""

    def __init__(self, program: torch.nn.Module, model: Model, kind: str) -> None:
        super().__init__(model)
        self._program, self._kind = program, kind

    @property
    def label(self) -> str:
        return f"{self._kind} in {self._runtime_label()}"

    def _layers(self, inputs: Arrays) -> None:
        return None

    def _bare_call(self, tensors: Tensors) -> Callable[[], object]:
        return functools.partial(self._program, *tensors.values())

    def _call(self, tensors: Tensors) -> Tensors:
        with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            results = self._program(*tensors.values())
        names = (output.name for output in self._model.outputs)
        return dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))
