"""Eager PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from workbench.errors import RunError, finding_from
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.models.arrays import dtype_name, to_array, to_tensor
from workbench.models.borrowing import borrowed
from workbench.models.model import Model
from workbench.runners.base import Runner, precision_label
from workbench.runners.probes import fresh


class TorchRunner(Runner):
    """Runs a model in eval mode, on the device that it is on."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def label(self) -> str:
        precision = precision_label(self._dtypes())
        return f"PyTorch {torch.__version__.partition('+')[0]}, {self._model._device.type.upper()}, {precision}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(TensorInfo(tensor.name, tensor.dtype, None) for tensor in self._model.inputs)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        device = self._model._device
        tensors = {tensor.name: to_tensor(inputs[tensor.name]).to(device) for tensor in self.inputs}
        try:
            with borrowed(self._model.module), _true_fp32(device):
                return {name: to_array(tensor) for name, tensor in self._model._call(tensors).items()}
        except Exception as error:
            raise RunError(finding_from(error, "run", "PyTorch fails")) from error

    def _dtypes(self) -> set[str]:
        tensors = [*self._model.module.parameters(), *self._model._arguments.tensors.values()]
        return {dtype_name(tensor.dtype) for tensor in tensors}

    def _make_up_inputs(self) -> list[Batch]:
        example = self._model.example
        return [
            Batch("the example", example),
            *(Batch(f"fresh inputs {seed}", fresh(example, seed)) for seed in (1, 2)),
        ]


@contextlib.contextmanager
def _true_fp32(device: torch.device) -> Iterator[None]:
    """Keep a GPU from rounding fp32 products to TF32, whose error would be blamed on the candidate."""
    backends = [torch.backends.cuda.matmul, torch.backends.cudnn.conv] if device.type == "cuda" else []  # type: ignore[attr-defined]
    with contextlib.ExitStack() as undo:
        for backend in backends:
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        yield
