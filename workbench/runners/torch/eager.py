"""The runner for PyTorch models."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable

import torch

from workbench.engines.worker.infer import wall_ms
from workbench.engines.worker.protocol import TimingPlan
from workbench.errors import InputError, RunError, finding_from, first_line
from workbench.inputs.parsing import dtype_named
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.models.arrays import dtype_name, to_array, to_tensor
from workbench.models.model import Model, caller_of, require_model
from workbench.models.signature import Tensors
from workbench.models.state_guard import guarded_state
from workbench.models.taint import Taint
from workbench.number_formats import FP32, HALF_FORMATS, precision_label
from workbench.runners.layers import Layers
from workbench.runners.runner import CUDA_EVENTS, WALL_CLOCK, ProviderError, Runner, RunnerFacts, Times, repeated
from workbench.runners.torch.devices import checked_run, device_ms, tf32_set
from workbench.runners.torch.module_layers import record_layers
from workbench.runners.torch.nudging import Nudging


class PyTorch(Runner):
    """Runs a model, eager or TorchScript, in eval mode.

    Args:
        device: Run a copy of it there, such as on ``"cuda"``. By default it runs where it is.
        autocast: ``"float16"`` or ``"bfloat16"``.
    """

    def __init__(self, model: Model, *, device: str | None = None, autocast: str | None = None) -> None:
        self._model = _on_device(require_model(model, "runners.PyTorch"), device)
        self._autocast = None if autocast is None else dtype_named(str(autocast))
        if autocast is not None and self._autocast not in HALF_FORMATS:
            raise InputError(f"autocast must be 'float16' or 'bfloat16', not {autocast!r}.", code="bad-option")

    @property
    def label(self) -> str:
        if isinstance(self._model.module, torch.jit.ScriptModule):
            return f"TorchScript in {self._runtime_label()}"
        return self._runtime_label()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(TensorInfo(tensor.name, tensor.dtype, None) for tensor in self._model.inputs)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        tensors = self._tensors(inputs)
        try:
            with checked_run(caller_of(self._model).device):
                return {name: to_array(tensor) for name, tensor in self._call(tensors).items()}
        except Exception as error:
            raise RunError(finding_from(error, "run", "PyTorch fails", code="pytorch-failed")) from error

    def _runtime_label(self) -> str:
        if self._autocast:
            precision = f"autocast to {precision_label({self._autocast})}"
        else:
            precision = precision_label(self._dtypes())
        device = caller_of(self._model).device.type.upper()
        return f"PyTorch {torch.__version__.partition('+')[0]}, {device}, {precision}"

    def _tensors(self, inputs: Arrays) -> Tensors:
        device = caller_of(self._model).device
        return {tensor.name: to_tensor(inputs[tensor.name]).to(device) for tensor in self.inputs}

    def _call(self, tensors: Tensors) -> Tensors:
        with guarded_state(self._model.module), self._autocasting():
            return caller_of(self._model).call(tensors)

    def _autocasting(self) -> torch.autocast:
        dtype = getattr(torch, self._autocast) if self._autocast else None
        return torch.autocast(caller_of(self._model).device.type, dtype, enabled=dtype is not None)

    def _bare_call(self, tensors: Tensors) -> Callable[[], object]:
        return caller_of(self._model).bound(tensors)

    def _times(self, inputs: Arrays, plan: TimingPlan, *, tf32: bool) -> Times:
        caller, has_fast_path = caller_of(self._model), torch.backends.mha.get_fastpath_enabled()
        device, tensors = caller.device, self._tensors(inputs)
        first = wall_ms(lambda: self.run(inputs))  # it explains any failure

        def once() -> float:
            # A model may write into its inputs, or keep state that the next call must not find.
            with guarded_state(caller.module) if caller.keeps_state else contextlib.nullcontext():
                return device_ms(device, self._bare_call({name: item.clone() for name, item in tensors.items()}))

        precision = tf32_set(tf32) if device.type == "cuda" else contextlib.nullcontext()
        with guarded_state(caller.module), caller.wrapped(), self._autocasting(), precision:
            torch.backends.mha.set_fastpath_enabled(has_fast_path)  # which the guard has turned off
            times = repeated(once, plan, CUDA_EVENTS if device.type == "cuda" else WALL_CLOCK)
        return dataclasses.replace(times, first=first)

    def _facts(self) -> RunnerFacts:
        return dataclasses.replace(
            super()._facts(),
            dtypes=self._dtypes,
            output_dtypes=self._output_dtypes,
            example=lambda: self._model.example,
            processor=caller_of(self._model).processor,
            nudged=lambda amount: _Nudged(self._model, self._autocast, amount),
        )

    def _output_dtypes(self) -> dict[str, set[str]]:
        """For a model with weights of several precisions, find the outputs that no half-precision tensor reaches."""
        if self._autocast or FP32.name not in self._dtypes() or self._dtypes().isdisjoint(HALF_FORMATS):
            return {}
        tensors = caller_of(self._model).fresh_tensors()
        sources = [*self._model.module.parameters(), *tensors.values()]
        with Taint(tensor for tensor in sources if dtype_name(tensor.dtype) in HALF_FORMATS) as half:
            outputs = self._call(tensors)
        return {name: {FP32.name} for name, tensor in outputs.items() if not half.touches(tensor)}

    def _layers(self, inputs: Arrays) -> Layers | None:
        return record_layers(self._model.module, lambda: self.run(inputs))

    def _dtypes(self) -> set[str]:
        tensors = [*self._model.module.parameters(), *caller_of(self._model).arguments.tensors.values()]
        return {dtype_name(tensor.dtype) for tensor in tensors} | {self._autocast or ""}


class _Nudged(PyTorch):
    def __init__(self, model: Model, autocast: str | None, amount: float) -> None:
        super().__init__(model, autocast=autocast)
        self._amount = amount
        self._generator = torch.Generator().manual_seed(0)

    def _call(self, tensors: Tensors) -> Tensors:
        with Nudging(tensors.values(), self._amount, self._generator):
            return super()._call(tensors)


def _on_device(model: Model, device: str | None) -> Model:
    if device is None:
        return model
    try:
        target = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise ProviderError(
            f"PyTorch can't use the device {device!r}: {first_line(error)}", code="device-unavailable"
        ) from error
    if target == caller_of(model).device:
        return model
    return dataclasses.replace(model, module=copy.deepcopy(model.module).to(target))
