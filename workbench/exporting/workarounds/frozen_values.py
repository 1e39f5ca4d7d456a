"""Freezing the Python values that a model takes from tensors: a real run records them, and a capture replays them."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from workbench.exporting.workarounds.data_shapes import lines_reading_data_shapes
from workbench.exporting.workarounds.detection import is_written_for_the_tracer
from workbench.findings import Finding
from workbench.inputs.tensors import Arrays
from workbench.models.arrays import to_tensor
from workbench.models.call_stacks import current_stack
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state
from workbench.models.taint import TO_NUMPY, TO_PYTHON, Taint
from workbench.source_lines import SourceLine, innermost_line, own_line

_TAKE_SIZES = ("pad", "narrow", "view", "reshape", "expand", "repeat", "split", "new_zeros", "__getitem__")
_Call = tuple[SourceLine | None, Hashable]  # the line to report, and what tells this conversion from its others


class _Value(NamedTuple):
    result: Any  # None for an array, which is not frozen
    is_data: bool  # it depends on the inputs' contents


class FrozenValues:
    """The Python values of one run, ready to be replayed in a capture.

    Those that follow from shapes and weights are always frozen. With ``also_data``, so are those that depend on the
    inputs' contents.
    """

    def __init__(self, model: Model, values: dict[_Call, _Value], *, also_data: bool) -> None:
        self._model = model
        self._values = values
        self._also_data = also_data
        self._used: dict[_Call, _Value] = {}

    @classmethod
    def from_run(cls, model: Model, inputs: Sequence[torch.Tensor], *, also_data: bool) -> FrozenValues:
        """Run a model on some inputs, and keep its values."""
        return cls(model, record(model, inputs), also_data=also_data)

    def replaying(self) -> torch.overrides.TorchFunctionMode:
        """Return a mode in which conversions such as ``int(x)`` give the recorded values."""

        def replay(call: _Call, func: Any, args: Any, kwargs: Any) -> Any:
            value = self._values.get(call)
            if value is None or not self._may_freeze(value):
                return func(*args, **kwargs)
            self._used[call] = value
            return value.result

        return _Conversions(replay)

    def _may_freeze(self, value: _Value) -> bool:
        return value.result is not None and (self._also_data or not value.is_data)

    @property
    def findings(self) -> list[Finding]:
        """One finding for each line that was frozen."""
        data_lines = {line for (line, _), value in self._used.items() if value.is_data}
        lines = dict.fromkeys(line for line, _ in self._used)
        return [_frozen_finding(line, is_data=line in data_lines) for line in lines]

    def holds_for(self, inputs: Arrays) -> bool:
        """Return whether other inputs give the same data-dependent values."""
        frozen = {call: value for call, value in self._used.items() if value.is_data}
        if not frozen:
            return True
        device = caller_of(self._model).device
        values = record(self._model, [to_tensor(array).to(device) for array in inputs.values()])
        return all(values.get(call) == value for call, value in frozen.items())


def frozen_by_tracer(model: Model, inputs: Sequence[torch.Tensor], suspects: Sequence[Finding]) -> list[Finding]:
    """Report the lines among ``suspects`` whose value depends on the inputs' contents, and not just on shapes."""
    if not suspects or caller_of(model).has_script:
        return []
    values = record(model, inputs)
    data_lines = {(line.file, line.line) for (line, _), value in values.items() if line and value.is_data}
    for line in lines_reading_data_shapes(model, inputs):
        data_lines.update((line.file, line.line + step) for step in range(2))  # the next line often tests the size
    sources = [item.source for item in suspects if item.source and not is_written_for_the_tracer(item.source)]
    return [_frozen_finding(source, is_data=True) for source in sources if (source.file, source.line) in data_lines]


def _frozen_finding(line: SourceLine | None, *, is_data: bool) -> Finding:
    if is_data:
        message = (
            "The Python value on this line was frozen, so the graph is right only for inputs that give the same one."
        )
        return Finding("export", message, source=line, code="frozen-value")
    message = "The Python value on this line was frozen. It follows from shapes and weights alone."
    return Finding("export", message, source=line, code="frozen-size")


def record(model: Model, inputs: Sequence[torch.Tensor]) -> dict[_Call, _Value]:
    """Run a model, and note each Python value that it takes from a tensor."""
    caller = caller_of(model)
    values: dict[_Call, _Value] = {}
    tensors = dict(zip(caller.arguments.tensors, (tensor.clone() for tensor in inputs), strict=True))
    taint = Taint(tensors.values())

    def note(call: _Call, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        values[call] = _Value(None if func.__name__ in TO_NUMPY else result, taint.touches(args))
        return result

    recording = dataclasses.replace(caller, wrappers=(*caller.wrappers, lambda: taint, lambda: _Conversions(note)))
    with guarded_state(caller.module):
        recording.call(tensors)
    return values


class _Conversions(torch.overrides.TorchFunctionMode):
    """Intercepts each conversion of a tensor to a Python value, and lets ``handle`` give its result."""

    def __init__(self, handle: Any) -> None:
        super().__init__()
        self._handle = handle
        self._counts: Counter[Hashable] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        # The tracer has a tensor for every size.
        if name in _TAKE_SIZES and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            args = [args[0], *map(self._in_slices if name == "__getitem__" else self._as_sizes, args[1:])]
        if name not in TO_PYTHON | TO_NUMPY:
            return func(*args, **kwargs or {})
        return self._convert(func, args, kwargs or {})

    def _as_sizes(self, item: Any) -> Any:
        """Convert the tensors that stand for sizes, which PyTorch would do out of sight."""
        if isinstance(item, torch.Tensor) and not item.dim() and item.dtype in (torch.int32, torch.int64):
            return self._convert(torch.Tensor.item, (item,), {})
        return type(item)(map(self._as_sizes, item)) if type(item) in (list, tuple) else item

    def _in_slices(self, index: Any) -> Any:
        if isinstance(index, slice):
            return slice(*map(self._as_sizes, (index.start, index.stop, index.step)))
        return tuple(map(self._in_slices, index)) if type(index) is tuple else index

    def _convert(self, func: Any, args: Any, kwargs: Any) -> Any:
        stack = current_stack()
        line = own_line(stack)
        # A library that the line calls may convert more or less while it is captured, so each place counts alone.
        place = line, innermost_line(stack), func.__name__
        self._counts[place] += 1
        return self._handle((line, (place, self._counts[place])), func, args, kwargs)
