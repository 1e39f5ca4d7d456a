"""Python values that a model takes from tensors, recorded in a real run and handed back in a capture."""

from __future__ import annotations

import inspect
import traceback
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from workbench.findings import Finding
from workbench.inputs.tensors import Arrays
from workbench.models.arrays import to_tensor
from workbench.models.model import Model, caller_of, with_caller
from workbench.models.state_guard import guarded_state
from workbench.models.taint import TO_NUMPY, TO_PYTHON, Taint
from workbench.source_lines import SourceLine, own_line, source_line

FROZEN_SIZE = "The Python value on this line was frozen. It follows from shapes and weights alone."
FROZEN_VALUE = "The Python value on this line was frozen, so the graph is right only for inputs that give the same one."

_Call = tuple[SourceLine | None, int]  # a line, and how many such calls it has made before


class _Value(NamedTuple):
    result: Any  # None for an array, which is not frozen
    is_data: bool  # it depends on the inputs' contents


class FrozenValues:
    """The values of one run. With ``also_data``, those that depend on the inputs' contents are frozen too."""

    def __init__(self, model: Model, inputs: Sequence[torch.Tensor], *, also_data: bool) -> None:
        self._model, self._also_data = model, also_data
        self._values = record(model, inputs)
        self._used: dict[_Call, _Value] = {}

    def replaying(self) -> torch.overrides.TorchFunctionMode:
        """Give the mode under which a capture gets them."""

        def answer(call: _Call, func: Any, args: Any, kwargs: Any) -> Any:
            if (
                (value := self._values.get(call)) is None
                or value.result is None
                or (value.is_data and not self._also_data)
            ):
                return func(*args, **kwargs)
            self._used[call] = value
            return value.result

        return _Conversions(answer)

    @property
    def findings(self) -> list[Finding]:
        """The lines that were frozen."""
        data_lines = {line for (line, _), value in self._used.items() if value.is_data}
        lines = dict.fromkeys(line for line, _ in self._used)
        return [
            Finding(
                "export",
                FROZEN_VALUE if line in data_lines else FROZEN_SIZE,
                source=line,
                code="frozen-value" if line in data_lines else "frozen-size",
            )
            for line in lines
        ]

    def holds_for(self, inputs: Arrays) -> bool:
        """Tell whether other inputs give the same data-dependent values."""
        frozen = {call: value for call, value in self._used.items() if value.is_data}
        tensors = [to_tensor(array).to(caller_of(self._model).device) for array in inputs.values()]
        values = record(self._model, tensors) if frozen else {}
        return all(values.get(call) == value for call, value in frozen.items())


def frozen_by_tracer(model: Model, inputs: Sequence[torch.Tensor], suspects: Sequence[Finding]) -> list[Finding]:
    """Pick the tracer's suspects whose value depends on the inputs' contents, and not just on shapes."""
    values = record(model, inputs) if suspects and not caller_of(model).has_script else {}
    lines = {(line.file, line.line) for (line, _), value in values.items() if line and value.is_data}
    sources = (item.source for item in suspects if item.source and (item.source.file, item.source.line) in lines)
    return [Finding("export", FROZEN_VALUE, source=source, code="frozen-value") for source in sources]


def record(model: Model, inputs: Sequence[torch.Tensor]) -> dict[_Call, _Value]:
    """Run a model, and note each Python value that it takes from a tensor."""
    values: dict[_Call, _Value] = {}
    tensors = dict(zip(caller_of(model).arguments.tensors, (tensor.clone() for tensor in inputs), strict=True))
    taint = Taint(tensors.values())

    def note(call: _Call, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        values[call] = _Value(None if func.__name__ in TO_NUMPY else result, taint.touches(args))
        return result

    with guarded_state(model.module):
        recording = with_caller(model, wrappers=(*caller_of(model).wrappers, lambda: taint, lambda: _Conversions(note)))
        caller_of(recording).call(tensors)
    return values


class _Conversions(torch.overrides.TorchFunctionMode):
    """Hands each conversion of a tensor to a Python value to a function."""

    def __init__(self, handle: Any) -> None:
        super().__init__()
        self._handle, self._counts = handle, Counter[SourceLine | None]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") not in TO_PYTHON | TO_NUMPY:
            return func(*args, **kwargs or {})
        frames = traceback.walk_stack(inspect.currentframe())
        line = own_line([source_line(frame.f_code.co_filename, at, frame.f_code.co_name) for frame, at in frames][::-1])
        self._counts[line] += 1
        return self._handle((line, self._counts[line]), func, args, kwargs or {})
