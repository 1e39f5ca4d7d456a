"""Finding the guards of the legacy exporter, which records none, by watching a real run.

While the tracer runs, each size is a tensor. So the arithmetic that leads from sizes to an ``if`` can be followed.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.exporting.checking.guards import Guard, Shapes
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.findings import Finding
from workbench.logs import ignoring
from workbench.models.call_stacks import current_stack
from workbench.models.capture.context import capturing
from workbench.models.capture.flat_module import flat_module
from workbench.models.model import Model
from workbench.source_lines import own_line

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


def traced_guards(model: Model, inputs: Sequence[torch.Tensor], axes: DynamicAxes) -> list[Guard]:
    """Trace a model once more, and list the conditions on sizes that it tests."""
    shapes = {item.name: tuple(tensor.shape) for item, tensor in zip(model.inputs, inputs, strict=True)}
    watcher = _Watcher(shapes, [(name, position) for name, named in axes.inputs.items() for position in named])
    flat = flat_module(model)

    outcome = "The guards that were seen until then are used."
    with ignoring(Exception, outcome=outcome), capturing(model):
        torch.jit.trace(_Watched(flat, watcher), tuple(inputs), check_trace=False)
    return watcher.guards


def guards_in_text(suspects: Sequence[Finding], axes: DynamicAxes) -> list[Guard]:
    """Guess guards from the numbers on the lines that froze a value. ``len()`` and ``int()`` leave no other trace."""
    guards = []
    for suspect in suspects:
        text = suspect.source.text if suspect.source else ""
        if not re.search(r"\b(len|int)\(", text):
            continue
        for number in {int(digits) for digits in re.findall(r"(?<![\w.\[])\d{1,5}(?![\w.\]])", text)} - {0, 1}:
            for axis, size in axes.sizes.items():
                name, position = axes.places_of(axis)[0]
                test = functools.partial(_relates_alike, name, position, size, number, "%" in text)
                guards.append(Guard(test, [number], suspect.source))
    return guards


def _relates_alike(name: str, position: int, example: int, number: int, divides: bool, shapes: Shapes) -> bool:
    size = shapes[name][position]
    if divides:
        return (size % number == 0) == (example % number == 0)
    return (size == number) == (example == number)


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
        if not args or not all(map(_is_one_number, args)):
            return result
        if name == "bool" and id(args[0]) in self._formulas:
            self._add_guard(args[0], bool(result))
        elif name in _OPERATORS or name.removeprefix("r") in _OPERATORS:
            self._follow(name, args, kwargs or {}, result)
        return result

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
        value = item.item()
        for stride in _STRIDES:
            for up in (0, stride - 1):
                places = [(name, at) for name, at in self._places if (self._shapes[name][at] + up) // stride == value]
                if places:
                    return functools.partial(_share_of_axis, places, stride, up), []
        return lambda *_: value, []

    def _add_guard(self, tested: torch.Tensor, outcome: bool) -> None:
        _, formula, numbers = self._formulas[id(tested)]
        source = own_line(current_stack())
        for place in self._places:
            guard = Guard(
                lambda shapes, place=place: bool(formula(shapes, place)) == outcome,  # type: ignore[misc]
                numbers,
                source,
            )
            if guard.holds(self._shapes):
                self.guards.append(guard)


def _share_of_axis(places: Sequence[Place], stride: int, up: int, shapes: Shapes, meant: Place) -> int:
    name, position = meant if meant in places else places[0]
    return (shapes[name][position] + up) // stride


def _is_one_number(item: Any) -> bool:
    return item.dim() == 0 if isinstance(item, torch.Tensor) else isinstance(item, int | float)
