"""Thousands of sizes that the dynamic axes allow, on which the formulas of a capture can be evaluated."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from workbench.exporting.checking.guards import Change
from workbench.exporting.checking.sizes import elements, empty_caches
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.inputs.tensors import Array
from workbench.logs import log_ignored
from workbench.models.torch_private import SizeFormula, size_symbols

_NEARBY = 260  # sizes from 1, and on each side of the example's, that are all there
_MIXED = 1000
_STRIDES = (1, 2, 4, 8, 14, 16, 32)
_MOST_ELEMENTS = 2**26


class SampleSizes:
    """Tells which sides of a branch can be taken, and which sizes are equal there.

    Attributes:
        changes: The samples, as changes to the example. It is the first, and those near it come next.
    """

    def __init__(self, axes: DynamicAxes, names: Sequence[str], tensors: Sequence[torch.Tensor]) -> None:
        self.changes: list[Change] = []
        self._axes = axes
        self._places = {symbol: (names[index], axis) for symbol, (index, axis) in size_symbols(tensors).items()}
        self._symbol_values: list[dict[str, int]] = []
        self._seen: set[tuple[int, ...]] = set()
        self._numbers: set[int] = set()
        self._results: dict[object, list[float]] = {}
        shapes = dict(zip(names, (tensor.shape for tensor in tensors), strict=True))
        places = {axis: axes.places_of(axis)[0] for axis in axes.sizes}
        # The capture's example has no dynamic axis of size 1, so it may differ from the model's.
        self._add([{axis: SizeFormula(shapes[name][at]).example for axis, (name, at) in places.items()}])
        self._add(self._spread())
        self._add(itertools.chain(*empty_caches(axes)), least=0)

    def follows_from_sizes(self, number: Any) -> bool:
        """Return whether a plain or symbolic number depends on nothing but the inputs' sizes."""
        return SizeFormula(number).symbols <= self._places.keys()

    def values_of(self, number: Any) -> Array:
        """Return a number's value for each sample. It is NaN where there is none, as after a division by zero."""
        formula = SizeFormula(number)
        results = self._results.setdefault(formula.key, [])
        results += [_value(formula, values) for values in self._symbol_values[len(results) :]]
        return np.array(results)

    def add_around_numbers_in(self, test: torch.SymBool) -> None:
        """Add sizes at which a test may change its outcome, alone and together with those of earlier tests."""
        new = set(SizeFormula(test).numbers) - self._numbers
        self._numbers |= new
        roots = {math.isqrt(number) for number in new}
        near = {(number + step) * stride for number in new | roots for step in (-1, 0, 1) for stride in _STRIDES}
        self._add(dict.fromkeys(group, size) for size in sorted(near) for group in self._groups())
        for first, second in itertools.permutations(self._axes.sizes, 2):
            self._add({first: size, second: other} for size in sorted(new) for other in sorted(self._numbers))

    def _spread(self) -> Iterator[Change]:
        sizes = self._axes.sizes
        for step, group in itertools.product(range(1, _NEARBY), self._groups()):
            start = max(sizes[axis] for axis in group)
            yield from (dict.fromkeys(group, size) for size in (start + step, start - step, step))
        for power, extra, group in itertools.product(range(8, 17), (0, 1), self._groups()):
            yield dict.fromkeys(group, 2**power + extra)
        draw = random.Random(0)
        for factor in sorted((1, 2, 4, 16) * (_MIXED // 4)):
            yield {axis: draw.randint(1, factor * max(size, 4)) for axis, size in sizes.items()}

    def _groups(self) -> list[tuple[str, ...]]:
        axes = tuple(self._axes.sizes)
        groups = [*itertools.combinations(axes, 1), *itertools.combinations(axes, 2), axes]
        return list(dict.fromkeys(filter(None, groups)))

    def _add(self, changes: Iterable[Change], least: int = 1) -> None:
        axes = self._axes
        most = max(_MOST_ELEMENTS, 4 * elements(axes, {}))
        for change in changes:
            if any(size < least for size in change.values()):
                continue
            allowed = {axis: size and axes.limits.nearest(axis, size) for axis, size in change.items()}
            key = tuple((axes.sizes | allowed).values())
            if key in self._seen or elements(axes, allowed) > most:
                continue
            self._seen.add(key)
            shapes = axes.shapes(allowed)
            self.changes.append({axis: size for axis, size in allowed.items() if size != axes.sizes[axis]})
            self._symbol_values.append({symbol: shapes[name][at] for symbol, (name, at) in self._places.items()})


def _value(formula: SizeFormula, values: dict[str, int]) -> float:
    try:
        return float(formula.evaluate(values))
    except (ArithmeticError, ValueError, TypeError, AssertionError):
        log_ignored("The formula has no value for these sizes.")
        return math.nan
