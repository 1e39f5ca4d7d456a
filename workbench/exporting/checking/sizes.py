"""The sizes at which to try a model's dynamic axes. Where there is a series of changes, one of them will do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from workbench.exporting.checking.guards import Change, is_batch_axis
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.inputs.axis_limits import is_cache_axis

# Tried in this order until the model takes one: odd sizes reveal most, and the others suit strides and patches.
_STEPS = (1, 2, 4, 8, 14, 16, 32, 64)
_SHORT_AXIS = 32
_USUAL_MULTIPLES = (8, 32)
_FEW_IDS = 4
_CROWD = 64
_FEW_ELEMENTS = 100_000  # an end that nobody has stated is worth no more than this


def neighbours(axes: DynamicAxes, group: Iterable[str]) -> Iterator[list[Change]]:
    """Yield larger sizes, and then smaller ones, of some axes together."""
    sizes = {axis: axes.sizes[axis] for axis in group}
    least = min(sizes.values())
    smaller = [1 - least] if least <= _SHORT_AXIS else []  # down to size 1
    smaller += [-step for step in (3, *_STEPS[1:], least // 2) if step < least]
    for steps in ([*_STEPS, least], smaller):
        yield _allowed(axes, ({axis: size + step for axis, size in sizes.items()} for step in steps if step))


def multiples(axes: DynamicAxes) -> Iterator[list[Change]]:
    """Yield sizes at which all axes but the batch are multiples of what strides and windows usually need."""
    inner = {axis: size for axis, size in axes.sizes.items() if not is_batch_axis(axes, axis)}
    for step in _USUAL_MULTIPLES:
        yield _allowed(axes, [{axis: math.ceil(size / step) * step for axis, size in inner.items()}])


def ends(axes: DynamicAxes) -> Iterator[list[Change]]:
    """Yield the ends of the range: those that were stated, or else those that a build would propose."""
    has_inner_axes = not all(is_batch_axis(axes, axis) for axis in axes.sizes)
    lowest, highest = {}, {}
    for axis, size in axes.sizes.items():
        low, high = axes.limits.of(axis)
        is_batch = is_batch_axis(axes, axis)
        lowest[axis] = 1 if is_batch else size // 2
        # A large batch would multiply the cost of long inputs, and show nothing more.
        highest[axis] = max(size, 1 if has_inner_axes else 8) if is_batch else 4 * size
        for stated, proposed in ((low, lowest), (high, highest)):
            if stated is not None:
                proposed[axis] = stated
                yield _allowed(axes, [{axis: stated}])
    yield _allowed(axes, [lowest])
    yield [change for change in _allowed(axes, [highest]) if elements(axes, change) <= _FEW_ELEMENTS]


def crowds(axes: DynamicAxes, id_inputs: Iterable[str]) -> Iterator[tuple[str, Change]]:
    """Yield a large batch for each input with a few ids only, as in a decoder's step. Each id reads other weights."""
    for name in id_inputs:
        axis = axes.inputs.get(name, {}).get(0)
        if axis in axes.sizes and math.prod(axes.example_shapes[name]) <= _FEW_IDS:
            changes = _allowed(axes, [{axis: _CROWD}])
            yield from ((name, change) for change in changes if elements(axes, change) <= _FEW_ELEMENTS)


def empty_caches(axes: DynamicAxes) -> Iterator[list[Change]]:
    """Yield the size 0 for each axis along which a cache grows, since that is how generating begins."""
    for axis, size in axes.sizes.items():
        if size and is_cache_axis(axis, axes.places_of(axis)) and axes.limits.allows(axis, 0):
            yield [{axis: 0}]


def beyond(axes: DynamicAxes, axis: str, size: int) -> list[Change]:
    """List a far size, and after it the next ones for a model that takes only multiples of a stride."""
    if size < 1:
        return []
    nearby = [size]
    if size > axes.sizes[axis]:
        nearby += [math.ceil(size / step) * step for step in _USUAL_MULTIPLES]
    return _allowed(axes, ({axis: other} for other in nearby))


def elements(axes: DynamicAxes, change: Mapping[str, int]) -> int:
    """Count the elements of the dynamic inputs after a change."""
    return sum(map(math.prod, axes.shapes(change).values()))


def _allowed(axes: DynamicAxes, changes: Iterable[Change]) -> list[Change]:
    """Move each size away from the example's until its axis allows it, and drop the changes that change nothing."""
    found = []
    for change in changes:
        moved = {
            axis: axes.limits.nearest(axis, size, upwards=size >= axes.sizes[axis]) for axis, size in change.items()
        }
        moved = {axis: size for axis, size in moved.items() if size != axes.sizes[axis]}
        if moved and moved not in found:
            found.append(moved)
    return found
