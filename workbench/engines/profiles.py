"""Optimization profiles: the range of shapes that an engine accepts."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from workbench.errors import InputError, suggest
from workbench.findings import Finding
from workbench.inputs.tensors import TensorInfo, format_shape

Shape = tuple[int, ...]
ShapeRange = tuple[Shape, Shape, Shape]
Profile = dict[str, ShapeRange]
GivenProfile = Mapping[str, Sequence[Sequence[int]]]


def complete_profiles(
    given: GivenProfile | Sequence[GivenProfile] | None, inputs: Sequence[TensorInfo], usual: Mapping[str, Shape]
) -> tuple[list[Profile], list[Finding]]:
    """Check the person's profiles, and propose a range around ``usual`` for each dynamic input that they leave out."""
    by_name = {tensor.name: tensor for tensor in inputs}
    dynamic = [tensor for tensor in inputs if not all(isinstance(size, int) for size in tensor.shape or ())]
    profiles, findings = [], []
    for ranges in [given] if isinstance(given, Mapping) else given or [{}]:
        for name in ranges.keys() - by_name.keys():
            raise InputError(f"shapes names {name!r}, which is no input. {suggest(name, by_name)}")
        profile = {name: _checked(by_name[name], shapes) for name, shapes in ranges.items()}
        known = _ranges_by_axis_name(profile, by_name)
        for tensor in dynamic:
            if tensor.name not in profile:
                profile[tensor.name] = _proposed(tensor, usual[tensor.name], known)
                findings.append(_announce(tensor.name, profile[tensor.name]))
        profiles.append(profile)
    return (profiles if dynamic else []), findings


def _checked(tensor: TensorInfo, shapes: Sequence[Sequence[int]]) -> ShapeRange:
    try:
        smallest, usual, largest = (tuple(map(operator.index, shape)) for shape in shapes)
    except (TypeError, ValueError) as error:
        raise InputError(f"shapes[{tensor.name!r}] must be three shapes: smallest, usual and largest.") from error
    for shape in (smallest, usual, largest):
        if not tensor.accepts(shape):
            raise InputError(f"The shape {format_shape(shape)} doesn't fit the input {tensor}.")
    if not all(0 <= low <= middle <= high for low, middle, high in zip(smallest, usual, largest, strict=True)):
        raise InputError(f"shapes[{tensor.name!r}] must go from the smallest to the largest on every axis.")
    return smallest, usual, largest


def _ranges_by_axis_name(profile: Profile, inputs: Mapping[str, TensorInfo]) -> dict[str, tuple[int, ...]]:
    return {
        axis: sizes
        for name, shapes in profile.items()
        for axis, sizes in zip(inputs[name].shape or (), zip(*shapes, strict=True), strict=False)
        if isinstance(axis, str)
    }


def _proposed(tensor: TensorInfo, usual: Shape, known: Mapping[str, tuple[int, ...]]) -> ShapeRange:
    axes: list[tuple[int, ...]] = []
    for position, (axis, size) in enumerate(zip(tensor.shape or (), usual, strict=True)):
        if isinstance(axis, int):
            axes.append((axis, axis, axis))
        elif axis is not None and axis in known:
            axes.append(known[axis])
        elif position == 0:
            axes.append((1, size, max(8, size)))
        else:
            # Convolutions and pooling fail on tiny sizes, so lengths and image sides go down by half only.
            axes.append((1 if len(usual) == 2 and "int" in tensor.dtype else max(size // 2, 1), size, size * 4))
    smallest, middle, largest = zip(*axes, strict=True)
    return smallest, middle, largest


def _announce(name: str, shapes: ShapeRange) -> Finding:
    smallest, usual, largest = map(format_shape, shapes)
    message = (
        f"No range of shapes was given for {name}, so the engine takes {smallest} to {largest}, tuned for {usual}."
    )
    return Finding("build", message, fix=f"Choose your own with shapes={{{name!r}: (smallest, usual, largest)}}.")
