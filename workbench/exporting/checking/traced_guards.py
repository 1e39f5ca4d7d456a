"""Finding the guards of the legacy exporter, which records none, by watching a real run.

While the tracer runs, each size is a tensor. So the arithmetic that leads from sizes to an ``if`` can be followed.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from workbench.exporting.checking.guards import Guard, Shapes, rounding_guard
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.logs import ignoring
from workbench.models.call_stacks import current_stack
from workbench.models.capture.context import capturing
from workbench.models.capture.flat_module import flat_module
from workbench.models.model import Model
from workbench.source_lines import is_model_code, own_line

Place = tuple[str, int]  # an input and one of its axes
# A value as a function of the shapes. Where sizes of the example are equal, the place says which of them is meant.
Formula = Callable[[Shapes, Place], Any]

_STRIDES = (1, 2, 4, 8, 14, 16, 32)
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("mod", "remainder", "fmod"), operator.mod),
    **dict.fromkeys(("floordiv", "floor_divide"), operator.floordiv),
    **dict.fromkeys(("div", "truediv", "true_divide"), operator.truediv),
    "and": operator.and_,
    "or": operator.or_,
}
_TO_PYTHON = ("int", "index", "float", "item")


def traced_guards(model: Model, inputs: Sequence[torch.Tensor], axes: DynamicAxes) -> list[Guard]:
    """Trace a model once more, and list the conditions on sizes that it tests."""
    shapes = {item.name: tuple(tensor.shape) for item, tensor in zip(model.inputs, inputs, strict=True)}
    # One input stands for all that share an axis, such as the many of a cache.
    places = [
        (name, position)
        for name, named in axes.inputs.items()
        for position, axis in named.items()
        if axes.places_of(axis)[0][0] == name
    ]
    watcher = _Watcher(shapes, places)
    flat = flat_module(model)

    outcome = "The guards that were seen until then are used."
    with ignoring(Exception, outcome=outcome), capturing(model):
        torch.jit.trace(_Watched(flat, watcher), tuple(inputs), check_trace=False)
    return watcher.guards


class _Watched(torch.nn.Module):
    def __init__(self, flat: torch.nn.Module, watcher: _Watcher) -> None:
        super().__init__()
        self.flat = flat
        self._watcher = watcher

    def forward(self, *tensors: torch.Tensor) -> Any:
        with self._watcher:
            return self.flat(*tensors)


class _Watcher(torch.overrides.TorchFunctionMode):
    """Keeps a formula for each single number that is computed from sizes, and a guard for each that is tested."""

    def __init__(self, shapes: Shapes, places: Sequence[Place]) -> None:
        super().__init__()
        self.guards: list[Guard] = []
        self._shapes = shapes
        self._places = places
        self._formulas: dict[int, tuple[torch.Tensor, Formula, list[int]]] = {}  # holding a tensor keeps its id unique

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_")
        if name == "numel" and isinstance(result, torch.Tensor):
            self._follow_product(args[0].shape, result)
        elif name == "len":
            self._guess_guards(self._formula_of_size(result), [])
        elif name == "interpolate" and kwargs and kwargs.get("scale_factor"):
            self._guard_rounding(args[0].shape[2:], kwargs["scale_factor"])
        if not args or not all(map(_is_one_number, args)):
            return result
        if name == "bool" and id(args[0]) in self._formulas:
            formula, numbers = self._formula_of(args[0])
            self._add_guard(formula, bool, numbers)
        elif name in _TO_PYTHON:
            self._guess_guards(*self._formula_of(args[0]))
        elif name in _OPERATORS or name.removeprefix("r") in _OPERATORS:
            self._follow(name, args, kwargs or {}, result)
        return result

    def _guard_rounding(self, sizes: Sequence[Any], factors: Any) -> None:
        source = own_line(current_stack())
        for size, factor in zip(sizes, np.broadcast_to(factors, len(sizes)), strict=True):
            formula = self._formula_of_size(int(size))
            for place in self._places:
                self.guards.append(rounding_guard(float(factor), functools.partial(_at, formula, place), source))

    def _follow_product(self, sizes: Sequence[Any], result: torch.Tensor) -> None:
        # Equal sizes are taken for different axes, as the sides of a square image are.
        places = list(self._places)
        parts = []
        for size in map(int, sizes):
            parts.append(self._formula_of_size(size, places))
            places = [place for place in places if place != next(iter(self._places_with(size, places)), None)]
        self._formulas[id(result)] = (result, lambda *where: math.prod(part(*where) for part in parts), [])

    def _follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        function = operator.floordiv if kwargs.get("rounding_mode") else _OPERATORS.get(name)
        if function is None:  # __rsub__ and the like
            function, args = _OPERATORS[name.removeprefix("r")], args[::-1]
        parts = [self._formula_of(item) for item in args]
        numbers = [number for _, found in parts for number in found]

        def formula(shapes: Shapes, meant: Place) -> Any:
            return function(*(part(shapes, meant) for part, _ in parts))

        self._formulas[id(result)] = (result, formula, numbers)

    def _formula_of(self, item: Any) -> tuple[Formula, list[int]]:
        """Return a number's formula and its constants. A size is taken to follow the axes that it is a share of."""
        if id(item) in self._formulas:
            return self._formulas[id(item)][1:]
        if not isinstance(item, torch.Tensor):
            return lambda *_: item, [int(item)] if abs(item) < 2**31 else []
        return self._formula_of_size(item.item()), []

    def _formula_of_size(self, size: float, among: Sequence[Place] | None = None) -> Formula:
        for stride in _STRIDES:
            for up in (0, stride - 1):
                places = self._places_with(size, self._places if among is None else among, stride, up)
                if places:
                    return functools.partial(_share_of_axis, places, stride, up)
        return lambda *_: size

    def _places_with(self, size: float, among: Sequence[Place], stride: int = 1, up: int = 0) -> list[Place]:
        return [(name, at) for name, at in among if (self._shapes[name][at] + up) // stride == size]

    def _guess_guards(self, formula: Formula, numbers: Sequence[int]) -> None:
        """A Python number can't be followed, so take it to be rounded, and tested against each number nearby."""
        if numbers:
            self._add_guard(formula, math.ceil, numbers, is_a_guess=True)
            self._add_guard(formula, math.floor, numbers, is_a_guess=True)
        for number in _numbers_of_running_function():
            for test in (operator.lt, operator.gt, _divides):
                self._add_guard(formula, functools.partial(test, number), [number], is_a_guess=True)

    def _add_guard(
        self, formula: Formula, test: Callable[[Any], object], numbers: Sequence[int], *, is_a_guess: bool = False
    ) -> None:
        source = own_line(current_stack())
        for place in self._places:
            outcome = test(formula(self._shapes, place))
            condition = functools.partial(_has_outcome, formula, place, test, outcome)
            self.guards.append(Guard(condition, numbers, source, is_a_guess))


def _at(formula: Formula, place: Place, shapes: Shapes) -> Any:
    return formula(shapes, place)


def _has_outcome(
    formula: Formula, place: Place, test: Callable[[Any], object], outcome: object, shapes: Shapes
) -> bool:
    return test(formula(shapes, place)) == outcome


def _divides(number: int, size: int) -> bool:
    return size % number == 0


def _numbers_of_running_function() -> list[int]:
    """List the whole numbers that the model's innermost function has as constants, or reads by name."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    frame = next((frame for frame in frames if is_model_code(frame.f_code.co_filename)), None)
    if frame is None:
        return []
    known = {**frame.f_globals, **getattr(frame.f_locals.get("self"), "__dict__", {})}
    values = [*frame.f_code.co_consts, *map(known.get, frame.f_code.co_names)]
    return sorted({value for value in values if type(value) is int and value > 1})


def _share_of_axis(places: Sequence[Place], stride: int, up: int, shapes: Shapes, meant: Place) -> int:
    name, position = meant if meant in places else places[0]
    return (shapes[name][position] + up) // stride


def _is_one_number(item: Any) -> bool:
    return item.dim() == 0 if isinstance(item, torch.Tensor) else isinstance(item, int | float)
