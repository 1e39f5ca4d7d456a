"""Eager PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from workbench.errors import InputError, RunError, finding_from
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.inputs.typed import dtype_named
from workbench.models.arrays import dtype_name, to_array, to_tensor
from workbench.models.borrowing import borrowed
from workbench.models.model import Model
from workbench.models.signature import Tensors
from workbench.runners.base import Runner, precision_label
from workbench.runners.probes import fresh


class TorchRunner(Runner):
    """Runs a model in eval mode, on the device that it is on."""

    def __init__(self, model: Model, *, autocast: str | None = None) -> None:
        self._model = model
        self._autocast = None if autocast is None else dtype_named(str(autocast))
        if autocast is not None and self._autocast not in ("float16", "bfloat16"):
            raise InputError(f"autocast must be 'float16' or 'bfloat16', not {autocast!r}.")

    @property
    def label(self) -> str:
        precision = (
            f"autocast to {precision_label({self._autocast})}" if self._autocast else precision_label(self._dtypes())
        )
        return f"PyTorch {torch.__version__.partition('+')[0]}, {self._model._device.type.upper()}, {precision}"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(TensorInfo(tensor.name, tensor.dtype, None) for tensor in self._model.inputs)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        device = self._model._device
        tensors = {tensor.name: to_tensor(inputs[tensor.name]).to(device) for tensor in self.inputs}
        try:
            with _true_fp32(device):
                return {name: to_array(tensor) for name, tensor in self._call(tensors).items()}
        except Exception as error:
            raise RunError(finding_from(error, "run", "PyTorch fails")) from error

    def _call(self, tensors: Tensors) -> Tensors:
        dtype = getattr(torch, self._autocast) if self._autocast else None
        with borrowed(self._model.module), torch.autocast(self._model._device.type, dtype, enabled=dtype is not None):
            return self._model._call(tensors)

    def _dtypes(self) -> set[str]:
        tensors = [*self._model.module.parameters(), *self._model._arguments.tensors.values()]
        return {dtype_name(tensor.dtype) for tensor in tensors} | {self._autocast or ""}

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
