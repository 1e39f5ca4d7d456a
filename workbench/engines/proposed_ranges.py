"""Proposing the smallest, usual and largest shape of an input for which none were given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set

from workbench.graphs.shapes.typical import dynamic_axes
from workbench.inputs.axis_limits import AxisLimits, Form, is_cache_axis, terms_of
from workbench.inputs.tensors import TensorInfo
from workbench.options.shape_ranges import Shape, ShapeRange

Sizes = tuple[int, ...]  # the smallest, the usual and the largest


class RangeProposer:
    """Gives all axes of one name one range, and a sum such as ``past+sequence`` the sum of its terms' ranges.

    Args:
        inputs: The inputs that need a range.
        usual: Their usual shapes.
        known: The ranges that were given for some axes.
        narrowed: Has ``min`` or ``max`` if that end is to be the usual size.
        limits: The bounds that were stated for the axes.
    """

    def __init__(
        self,
        inputs: Sequence[TensorInfo],
        usual: Mapping[str, Shape],
        known: Mapping[str, Sizes],
        narrowed: Set[str],
        limits: AxisLimits,
    ) -> None:
        self._inputs = {tensor.name: tensor for tensor in inputs}
        self._places = dynamic_axes(inputs)
        self._usual = usual
        self._known = dict(known)
        self._narrowed = narrowed
        self._limits = limits

    def range_of(self, tensor: TensorInfo) -> ShapeRange:
        """Propose an input's range."""
        axes = [
            self._named(axis) if isinstance(axis, str) else self._around_usual(tensor.name, position)
            for position, axis in enumerate(tensor.shape or ())
        ]
        smallest, usual, largest = zip(*axes, strict=True)
        return smallest, usual, largest

    def _named(self, axis: str) -> Sizes:
        if axis not in self._known:
            self._known[axis] = self._following(axis) or self._by_itself(axis)
        return self._known[axis]

    def _following(self, axis: str) -> Sizes | None:
        """Return the range that an axis has through others, if it does."""
        form = Form.of(axis)
        for other, sizes in self._known.items():
            if Form.of(other).symbol == form.symbol:
                return tuple(form.size(Form.of(other).value(size)) for size in sizes)
        if form.symbol != axis and form.symbol in self._places:
            return tuple(map(form.size, self._named(form.symbol)))
        if self._is_sum(axis):
            return tuple(map(sum, zip(*map(self._named, terms_of(axis)), strict=True)))
        return self._as_term(axis)

    def _as_term(self, axis: str) -> Sizes | None:
        """Share out a sum whose range was given. Of two open terms, a cache gets what the other leaves."""
        for total, sizes in self._known.items():
            others = [term for term in terms_of(total) if term != axis]
            if axis not in terms_of(total) or not self._is_sum(total):
                continue
            if self._is_cache(axis) or all(term in self._known for term in others):
                taken = map(sum, zip(*map(self._named, others), strict=True))
                return tuple(sorted(max(size - rest, 0) for size, rest in zip(sizes, taken, strict=True)))
            return 1, 1, max((sizes[2] - sizes[1] + 1) // 2, 1)
        return None

    def _by_itself(self, axis: str) -> Sizes:
        """Fit the sizes around the usual one to the axis's step. Stated bounds are its ends."""
        limits = self._limits
        (smallest, usual, largest), (low, high) = self._around_usual(*self._places[axis][0]), limits.of(axis)
        if low is None and self._is_cache(axis) and "min" not in self._narrowed and limits.allows(axis, 0):
            low = 0  # generating begins with an empty cache
        if "max" not in self._narrowed:  # and then with a prompt, which may be as long as the cache gets
            largest = max([largest, *(self._named(cache)[2] for cache in self._caches_added_to(axis))])
        usual = limits.nearest(axis, usual)
        smallest = min(limits.nearest(axis, smallest), usual) if low is None else low
        largest = max(limits.nearest(axis, largest, upwards=False), usual) if high is None else high
        return smallest, usual, largest

    def _around_usual(self, name: str, position: int) -> Sizes:
        tensor, shape = self._inputs[name], self._usual[name]
        size = shape[position]
        if isinstance((tensor.shape or ())[position], int):
            return size, size, size
        if position == 0:
            return 1, size, max(8, size if len(shape) > 1 else 4 * size)
        # Convolutions and pooling fail on tiny sizes, so lengths and image sides go down by half only.
        least = 1 if len(shape) == 2 and tensor.dtype.startswith("int") else max(size // 2, 1)
        return size if "min" in self._narrowed else least, size, size if "max" in self._narrowed else size * 4

    def _caches_added_to(self, axis: str) -> list[str]:
        sums = [terms_of(total) for total in self._places if self._is_sum(total) and not self._is_cache(axis)]
        return [term for terms in sums if axis in terms for term in terms if self._is_cache(term)]

    def _is_sum(self, axis: str) -> bool:
        terms = terms_of(axis)
        return bool(terms) and all(term in self._places or term in self._known for term in terms)

    def _is_cache(self, axis: str) -> bool:
        return is_cache_axis(axis, self._places.get(axis, [(axis, 0)]))
