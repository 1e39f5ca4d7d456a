"""A capture that keeps a model's Python branches, and the numbers that it takes from sizes and tensors."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from workbench.exporting.checking.guards import Change
from workbench.exporting.checking.sides import Side
from workbench.exporting.control_flow.conditions import either
from workbench.exporting.control_flow.decisions import Decisions, RejectedError, Restart
from workbench.exporting.control_flow.fitting import Fitter
from workbench.exporting.control_flow.functions import Function
from workbench.exporting.control_flow.interpreter import Interpreter
from workbench.exporting.control_flow.merging import Merger
from workbench.exporting.control_flow.present_items import IndexTracker
from workbench.exporting.control_flow.safe_values import with_safe_values
from workbench.exporting.control_flow.sample_sizes import SampleSizes
from workbench.exporting.control_flow.symbolic_ops import SYMBOLIC_OPS
from workbench.exporting.control_flow.writes import Writes
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.models import signature
from workbench.models.capture.shared_caches import shared_caches_kept_real
from workbench.models.model import Model
from workbench.models.state_guard import Snapshot
from workbench.models.torch_private import (
    SizeFormula,
    assertions_left_out,
    is_constant,
    module_calls_unwound,
    selections_taken_as_long,
    sizes_as_keys,
    sizes_fixed_by,
    value_ranges_cached,
)
from workbench.source_lines import SourceLine, is_layer, is_model_code

_T = TypeVar("_T")
_SIZES_PER_SIDE = 4
_ROUNDING = 1e-3  # more than float32 loses on a size
# `if size:` asks a SymInt, and that asks a SymBool. torch puts a function of its own in the place of `max` and `min`.
_ON_THE_WAY = ("__bool__", "convert", "_converted", "_tensor_min_max")
_SYMBOLIC_NUMBERS = (torch.SymInt, torch.SymFloat)


class ControlFlow:
    """Captures a model until it is known which of its functions have to be interpreted.

    Attributes:
        sides: The sides of the branches on the data. For each, a further output says whether it is taken.
        sizes: For each side of a branch on sizes, some sizes that take it.
    """

    def __init__(self, model: Model, axes: DynamicAxes) -> None:
        self.sides: list[Side] = []
        self.sizes: list[list[Change]] = []
        self._axes = axes
        self._model = model
        self._functions: dict[types.CodeType, Function | None] = {}
        self._one_sided: set[SourceLine | None] = set()

    def repeat(self, capture: Callable[[], _T]) -> _T:
        """Call ``capture``, which must run the model through `around`, as often as it takes."""
        while True:
            try:
                with value_ranges_cached(), assertions_left_out(), module_calls_unwound(), selections_taken_as_long():
                    return capture()
            except Restart as restart:
                traceback.clear_frames(restart.__traceback__)

    def around(self, call: Callable[[], Sequence[Tensor]], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run the model along all its paths, and return its outputs."""
        names = [tensor.name for tensor in self._model.inputs]
        decisions = Decisions(SampleSizes(self._axes, names, inputs), self._one_sided)
        capture = _Capture(decisions, self._functions)
        with _caches_by_size(self._model.module), capture.active(type(inputs[0])):
            ends = list(decisions.explore(True, call))
        if not ends:
            raise RejectedError("the model raises an error on every path")
        path, outputs = ends.pop()
        for other, results in reversed(ends):
            merger = Merger(decisions, other, path, is_last_chance=True)
            path, outputs = either(path, other), merger.merge(results, outputs)
            merger.commit()
        self._note_sizes(decisions)
        on_data = [path for path in (*decisions.selected, *decisions.rejected) if not decisions.is_on_sizes(path)]
        self.sides = [decisions.side_of(path) for path in on_data]
        return (*outputs, *(decisions.as_tensor(path).clone() for path in on_data))

    def _note_sizes(self, decisions: Decisions) -> None:
        paths = [path for path in decisions.selected if decisions.involves_sizes(path)]
        changes = decisions.samples.changes
        places = [np.flatnonzero(mask) for mask in (*map(decisions.where, paths), *decisions.doubtful_sizes)]
        self.sizes = [[changes[place] for place in found[:_SIZES_PER_SIDE]] for found in places]


class _Capture(torch.overrides.TorchFunctionMode):
    """One attempt: it sees each operation, and each place where Python asks for a plain value."""

    def __init__(self, decisions: Decisions, functions: dict[types.CodeType, Function | None]) -> None:
        super().__init__()
        self.decisions = decisions
        self._functions = functions
        self._writes = Writes(decisions)
        self._indices = IndexTracker()

    @contextlib.contextmanager
    def active(self, tensor_type: type) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for function in filter(None, self._functions.values()):
                stack.enter_context(function.replaced_by(functools.partial(self._interpret, function)))
            stack.enter_context(_intercepted(torch.SymBool, "__bool__", self._symbol_as_bool))
            stack.enter_context(_intercepted(tensor_type, "tolist", self._tensor_as_list))
            for kind in _SYMBOLIC_NUMBERS:
                for name in {"__int__", "__float__", "__index__", "__round__"}.intersection(vars(kind)):
                    stack.enter_context(_intercepted(kind, name, self._symbol_as_number))
            stack.enter_context(sizes_fixed_by(self._fixed_size))
            stack.enter_context(self)
            yield

    def _interpret(self, function: Function, arguments: dict[str, Any]) -> Any:
        return Interpreter(self, function, arguments).run()

    def _interpret_caller(self) -> None:
        """Begin again with the innermost running function interpreted, unless it is already, or none can be."""
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            code = frame.f_code
            is_interpreted = any(function.owns(code) for function in filter(None, self._functions.values()))
            if is_interpreted or code.co_filename == signature.__file__:
                return
            if is_model_code(code.co_filename) and code not in self._functions:
                self._functions[code] = Function.of(code)
                if self._functions[code]:
                    raise Restart

    def answer_in_caller(self, test: int) -> bool:
        self._interpret_caller()
        return self.decisions.answer(test)

    def _symbol_as_bool(self, value: torch.SymBool, plain: Callable[[], bool]) -> bool:
        decisions = self.decisions
        known = SizeFormula(value).known_outcome()
        if known is not None:
            return known
        if decisions.samples.follows_from_sizes(value) and (settled := decisions.settled(value)) is not None:
            is_so_for_all = decisions.where(decisions.path).sum() == decisions.where(True).sum()
            return plain() if is_so_for_all else settled  # the first leaves a guard for the check
        return self.answer_in_caller(decisions.number_of(value))

    def _tensor_as_bool(self, tensor: Tensor) -> bool:
        if is_constant(tensor):
            return bool(tensor.item())
        return self.answer_in_caller(self.decisions.number_of(tensor))

    def _tensor_as_list(self, tensor: Tensor, plain: Callable[[], Any]) -> Any:
        items = self._indices.as_list(tensor)
        if items is None:
            return plain()
        self._interpret_caller()
        return items

    def _symbol_as_number(self, value: Any, plain: Callable[[], Any]) -> Any:
        if self._indices.number_of_choices(value):
            return self._chosen(value)
        if SizeFormula(value).symbols:
            self._interpret_caller()
        return plain()

    def _chosen(self, choice: Any) -> int:
        """Take each value of an index such as ``experts[scores.argmax()]`` for a side of a branch."""
        last = (self._indices.number_of_choices(choice) or 1) - 1
        tests = (self.decisions.number_of(choice == number) for number in range(last))
        return next((number for number, test in enumerate(tests) if self.answer_in_caller(test)), last)

    def _fixed_size(self, size: torch.SymInt) -> int | None:
        """Give the value of a size that has to be a plain number. Fixing it for one side would fix it for all."""
        decisions = self.decisions
        if not decisions.samples.follows_from_sizes(size) or decisions.where(decisions.path).all():
            return None
        values = set(decisions.values_here(size))
        if len(values) > 1 and decisions.path is not True:
            raise RuntimeError("one side of a branch needs a fixed size")
        return int(values.pop()) if len(values) == 1 else None

    def convert(self, function: Callable[..., Any], *values: Any) -> Any:
        if len(values) == 1:
            return self._converted(function, *values)
        are_numbers = all(isinstance(value, (int, float, *_SYMBOLIC_NUMBERS)) for value in values)
        if function in (max, min) and are_numbers and any(isinstance(value, _SYMBOLIC_NUMBERS) for value in values):
            return torch.sym_max(*values) if function is max else torch.sym_min(*values)
        return function(*values)

    def _converted(self, function: Callable[[Any], Any], value: Any) -> Any:
        if function is round and isinstance(value, torch.SymFloat):
            return _rounded(value)
        if function is len and isinstance(value, Tensor) and value.dim():
            return value.shape[0]
        if function in (int, float, math.sqrt) and isinstance(value, Tensor):
            value = value.to(torch.int64 if function is int else torch.float32).item()
        if isinstance(value, torch.SymBool) and function is int:
            return torch.sym_ite(value, 1, 0)
        if isinstance(value, _SYMBOLIC_NUMBERS):
            if function is int:
                return value if isinstance(value, torch.SymInt) else self._truncated(value)
            if function in (float, math.sqrt):
                return torch.sym_float(value) ** 0.5 if function is math.sqrt else torch.sym_float(value)
        return function(value)

    def _truncated(self, value: torch.SymFloat) -> Any:
        """Do as ``int``. The graph computes in float32, where ``10 * 0.7`` or a square root may fall just short."""
        samples = self.decisions.samples
        if not samples.follows_from_sizes(value):
            return torch.sym_int(value)
        values = samples.values_of(value)
        delicate = (values % 1 > 1 - 2 * _ROUNDING) | ((values < 0) & (values % 1 == 0))
        if delicate.any():
            self.decisions.doubtful_sizes.append(delicate)
        return torch.sym_int(value + _ROUNDING)

    def rounds(self, items: Any) -> Iterable[tuple[Any, Any]]:
        present = self._indices.present_items(items)
        return present.rounds() if present else ((item, True) for item in items)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in ("__bool__", "is_nonzero"):
            return self._tensor_as_bool(args[0])
        if name == "__index__" and self._indices.number_of_choices(args[0]):
            return self._chosen(args[0])
        if name in ("equal", "allclose"):
            alike = args[0] == args[1] if name == "equal" else torch.isclose(*args, **kwargs)
            return self._tensor_as_bool(alike.all())
        if name in ("__int__", "__float__") or (name == "unbind" and self._indices.present_items(args[0])):
            self._interpret_caller()
        result = self._writes.call(name, args, kwargs, lambda: self._compute(func, name, args, kwargs))
        self._indices.follow(name, args, kwargs, result)
        return result

    def _compute(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = SYMBOLIC_OPS[name](*args, **kwargs) if name in SYMBOLIC_OPS else None
        if result is not None:
            return result
        if self.decisions.path is not True:
            args = with_safe_values(self.decisions, name, args)
        if self.decisions.involves_sizes(self.decisions.path):
            return Fitter(self.decisions).call(func, args, kwargs)
        return func(*args, **kwargs)


def _rounded(value: Any) -> Any:
    """Do as ``round``, which takes a half to the even number."""
    up, down = math.floor(value + 0.5), math.ceil(value - 0.5)
    return up - (up - down) * (up % 2)


@contextlib.contextmanager
def _caches_by_size(module: torch.nn.Module) -> Iterator[None]:
    """Let the model fill caches whose keys are sizes, and empty them before torch, which can't hash those, looks."""
    snapshot = Snapshot()
    for part in module.modules():
        snapshot.add(vars(part))
    with sizes_as_keys(), shared_caches_kept_real(module):
        try:
            yield
        finally:
            snapshot.restore()


def _intercepted(kind: type, name: str, handle: Callable[[Any, Callable[[], Any]], Any]) -> Any:
    """Patch a method of a capture's numbers or tensors, for the calls that come from the model's own code."""
    original = getattr(kind, name)

    def method(value: Any, *args: Any) -> Any:
        frames = itertools.islice(traceback.walk_stack(inspect.currentframe()), 1, None)
        caller = next(frame for frame, _ in frames if frame.f_code.co_name not in _ON_THE_WAY)
        file = caller.f_code.co_filename
        if is_model_code(file) or (name == "__index__" and is_layer(file)):  # as in a ModuleList
            return handle(value, lambda: original(value, *args))
        return original(value, *args)

    return mock.patch.object(kind, name, method)
