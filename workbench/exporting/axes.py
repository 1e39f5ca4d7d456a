"""Which axes are dynamic, and what the inputs' shapes are at other sizes."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.errors import InputError, listing
from workbench.inputs.tensors import TensorInfo
from workbench.models.model import Model

AxisNames = dict[int, str]
GivenAxes = Mapping[str, Mapping[int, str] | Sequence[int]] | bool | None


@dataclass(frozen=True)
class DynamicAxes:
    """The dynamic axes of each input and output. A name such as ``past+length`` is the sum of two others."""

    inputs: dict[str, AxisNames]
    outputs: dict[str, AxisNames]
    example_shapes: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, model: Model, given: GivenAxes) -> DynamicAxes:
        """Check what the person asked for against the model."""
        if given is True:
            given = model._free_axes or _batch_axes(model.inputs)
        given = given or {}
        if not isinstance(given, Mapping):
            raise InputError("dynamic must be True, or a dict such as {'image': {0: 'batch'}}.")
        inputs, outputs = _resolve(given, model.inputs), _resolve(given, model.outputs)
        for key in given:
            if not any(_covers(key, name) for name in (*inputs, *outputs)):
                raise InputError(
                    f"dynamic names {key!r}, which is no input or output. The inputs are "
                    f"{listing(tensor.name for tensor in model.inputs)}, and the outputs are "
                    f"{listing(tensor.name for tensor in model.outputs)}."
                )
        if outputs and not inputs:
            raise InputError("dynamic names only outputs, whose sizes follow from the inputs'; name an input too.")
        axes = cls(inputs, outputs, {tensor.name: _sizes(tensor) for tensor in model.inputs})
        axes._check_sizes()
        return axes

    @property
    def sizes(self) -> dict[str, int]:
        """The example's size for each axis that can vary by itself."""
        sizes = {
            axis: self.example_shapes[name][position]
            for name, axes in self.inputs.items()
            for position, axis in axes.items()
        }
        return {axis: size for axis, size in sizes.items() if "+" not in axis or not sizes.keys() >= set(_terms(axis))}

    def shapes(self, changes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """Give the inputs' shapes when some axes have other sizes."""
        sizes = self.sizes | dict(changes)

        def size(axis: str) -> int:
            return sizes[axis] if axis in sizes else sum(sizes[term] for term in _terms(axis))

        return {
            name: tuple(size(axes[at]) if at in axes else own for at, own in enumerate(self.example_shapes[name]))
            for name, axes in self.inputs.items()
        }

    def _check_sizes(self) -> None:
        for name, shape in self.shapes({}).items():
            for position, (size, own) in enumerate(zip(shape, self.example_shapes[name], strict=True)):
                if size != own:
                    axis = self.inputs[name][position]
                    raise InputError(f"The axis {axis!r} is {own} in {name} but {size} elsewhere; give them two names.")


def _terms(axis: str) -> list[str]:
    return [term.strip() for term in axis.split("+")]


def _sizes(tensor: TensorInfo) -> tuple[int, ...]:
    return tuple(size for size in tensor.shape or () if isinstance(size, int))


def _covers(key: str, name: str) -> bool:
    return key == name or name.startswith(f"{key}.") or fnmatch.fnmatchcase(name, str(key))


def _batch_axes(inputs: Sequence[TensorInfo]) -> dict[str, AxisNames]:
    batched = [(tensor.name, tensor.shape[0]) for tensor in inputs if tensor.shape]
    return {name: {0: "batch"} for name, size in batched if size == batched[0][1]}


def _resolve(
    given: Mapping[str, Mapping[int, str] | Sequence[int]], tensors: Sequence[TensorInfo]
) -> dict[str, AxisNames]:
    resolved: dict[str, AxisNames] = {}
    for tensor in tensors:
        for key, axes in given.items():
            if _covers(key, tensor.name):
                resolved.setdefault(tensor.name, {}).update(_named(tensor, axes))
    return resolved


def _named(tensor: TensorInfo, axes: Mapping[int, str] | Sequence[int]) -> AxisNames:
    if not isinstance(axes, Mapping | list | tuple):
        raise InputError(f"The dynamic axes of {tensor.name} must be a dict such as {{0: 'batch'}}.")
    rank = len(tensor.shape or ())
    names = axes if isinstance(axes, Mapping) else {position: f"{tensor.name}_{position}" for position in axes}
    for position, name in names.items():
        if not isinstance(position, int) or not -rank <= position < rank:
            raise InputError(f"There is no axis {position!r} in {tensor}.")
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"Axis {position} of {tensor.name} needs a name such as 'batch', not {name!r}.")
    return {position % rank: name for position, name in names.items()}
