"""Which axes are dynamic, and what the inputs' shapes are at other sizes."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.errors import InputError, listing
from workbench.inputs.axis_limits import AxisLimits, Form, without_bounds
from workbench.inputs.parsing import parse_list
from workbench.inputs.tensors import TensorInfo
from workbench.models.model import Model, caller_of
from workbench.options.export import GivenAxes, axes_as_text

AxisNames = dict[int, str]
_TYPED_AXIS = re.compile(
    r"(?:(?P<tensor>[^:=]+?)\s*:\s*)?(?P<axis>-?\d+)(?:\s*=\s*(?P<name>[\w+*\- ]+(?:\[[^\]]*\]?)?))?"
)


@dataclass(frozen=True)
class DynamicAxes:
    """The dynamic axes of each input and output. A name such as ``past+length`` is the sum of two others.

    One such as ``8*h`` has a step, and follows any other axis with the symbol ``h``.
    """

    inputs: dict[str, AxisNames]
    outputs: dict[str, AxisNames]
    example_shapes: dict[str, tuple[int, ...]]
    limits: AxisLimits

    @classmethod
    def of(cls, model: Model, given: GivenAxes, new_names: Mapping[str, str]) -> DynamicAxes:
        """Read the ``dynamic`` option, and check it against the model. It may use the export's ``new_names``."""
        if isinstance(given, str):
            given = _parse(given)
        if given is True:
            given = _usual_axes(model)
        given = axes_as_text(given) or {}
        if not isinstance(given, Mapping):
            raise InputError("dynamic must be True, or a dict such as {'image': {0: 'batch'}}.", code="bad-option")
        old_names = {new: old for old, new in new_names.items()}
        given = {old_names.get(key, key): axes for key, axes in given.items()}
        inputs, outputs = _resolve(given, model.inputs), _resolve(given, model.outputs)
        for key in given:
            if not any(_covers(key, name) for name in (*inputs, *outputs)):
                raise InputError(
                    f"dynamic names {key!r}, which is no input or output. The inputs are "
                    f"{listing(new_names.get(item.name, item.name) for item in model.inputs)}, and the outputs are "
                    f"{listing(new_names.get(item.name, item.name) for item in model.outputs)}.",
                    code="unknown-name",
                )
        if outputs and not inputs:
            raise InputError(
                "dynamic names only outputs, whose sizes follow from the inputs'; name an input too.", code="bad-option"
            )
        limits = AxisLimits.stated_in(text for names in inputs.values() for text in names.values())
        shapes = {tensor.name: _sizes(tensor) for tensor in model.inputs}
        axes = cls(_without_bounds(inputs), _without_bounds(outputs), shapes, limits)
        _check_sizes(axes)
        return axes

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """The example's size for each axis that can vary by itself."""
        sizes = {
            axis: self.example_shapes[name][position]
            for name, axes in self.inputs.items()
            for position, axis in axes.items()
        }
        sums = {axis for axis in sizes if "+" in axis and all(term in sizes for term in _terms(axis))}
        leaders = {Form.of(axis).symbol: axis for axis in reversed(sizes) if axis not in sums}
        return {axis: size for axis, size in sizes.items() if axis in leaders.values()}

    def shapes(self, changes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """Return the inputs' shapes when some axes have other sizes."""
        values = {
            Form.of(axis).symbol: Form.of(axis).value(size) for axis, size in (self.sizes | dict(changes)).items()
        }

        def size(axis: str) -> int:
            form = Form.of(axis)
            return form.size(values[form.symbol]) if form.symbol in values else sum(map(size, _terms(axis)))

        return {
            name: tuple(size(axes[at]) if at in axes else own for at, own in enumerate(self.example_shapes[name]))
            for name, axes in self.inputs.items()
        }

    def places_of(self, axis: str) -> list[tuple[str, int]]:
        """List the inputs that have an axis, each with its position."""
        return [(name, at) for name, axes in self.inputs.items() for at, other in axes.items() if other == axis]


def _without_bounds(axes: dict[str, AxisNames]) -> dict[str, AxisNames]:
    return {name: {at: without_bounds(text) for at, text in names.items()} for name, names in axes.items()}


def _check_sizes(axes: DynamicAxes) -> None:
    """Raise InputError if the example breaks an axis's limits, or if one name is used for two of its sizes."""
    for name, names in axes.inputs.items():
        for position, axis in names.items():
            own = axes.example_shapes[name][position]
            if not axes.limits.allows(axis, own):
                message = f"Axis {position} of the example's {name} is {own}, which {axes.limits.text(axis)} rules out."
                raise InputError(message, code="bad-option")
    for name, shape in axes.shapes({}).items():
        for position, (size, own) in enumerate(zip(shape, axes.example_shapes[name], strict=True)):
            if size != own:
                axis = axes.inputs[name][position]
                message = f"The axis {axis!r} is {own} in {name} but {size} elsewhere; give them two names."
                raise InputError(message, code="bad-option")


def _terms(axis: str) -> list[str]:
    return [term.strip() for term in axis.split("+")]


def _sizes(tensor: TensorInfo) -> tuple[int, ...]:
    return tuple(size for size in tensor.shape or () if isinstance(size, int))


def _covers(key: str, name: str) -> bool:
    """Return whether a key of ``dynamic`` refers to a tensor: by its name, by a dotted prefix, or as a glob."""
    return key == name or name.startswith(f"{key}.") or fnmatch.fnmatchcase(name, str(key))


def _parse(text: str) -> dict[str, AxisNames] | bool:
    """Read ``image:0=batch,2=height; mask:0=batch``, or ``auto``."""
    if text.strip().lower() in ("auto", "true"):
        return True
    axes: dict[str, AxisNames] = {}
    tensor = None
    for entry in parse_list(re.sub(r"(\[\s*\d+\s*),(?=\s*\d+\s*\])", r"\1..", text)):  # [32,128] means bounds too
        match = _TYPED_AXIS.fullmatch(entry)
        if match and match["tensor"]:  # an entry that names no tensor continues the one before
            tensor = match["tensor"]
        if not match or not tensor:
            raise InputError(
                f"{entry!r} names no axis; write auto, or INPUT:AXIS=NAME as in image:0=batch,2=height.",
                code="bad-option",
            )
        axes.setdefault(tensor, {})[int(match["axis"])] = match["name"] or f"{tensor}_{match['axis']}"
    return axes


def _usual_axes(model: Model) -> dict[str, Mapping[int, str]]:
    """Return the axes that the model's library knows of, or else the first axis of the inputs that share its size."""
    batched = [(tensor.name, tensor.shape[0]) for tensor in model.inputs if tensor.shape]
    usual: dict[str, Mapping[int, str]] = {name: {0: "batch"} for name, size in batched if size == batched[0][1]}
    known = {
        key: axes for key, axes in caller_of(model).free_axes.items() if any(_covers(key, name) for name, _ in batched)
    }
    covers_all = all(any(_covers(key, name) for key in known) for name, _ in batched)
    return known if covers_all else usual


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
        raise InputError(f"The dynamic axes of {tensor.name} must be a dict such as {{0: 'batch'}}.", code="bad-option")
    rank = len(tensor.shape or ())
    names = axes if isinstance(axes, Mapping) else {position: f"{tensor.name}_{position}" for position in axes}
    for position, name in names.items():
        if not isinstance(position, int) or not -rank <= position < rank:
            raise InputError(f"There is no axis {position!r} in {tensor}.", code="bad-option")
        if not isinstance(name, str) or not re.search(r"[^\W\d]", without_bounds(name)):
            raise InputError(
                f"Axis {position} of {tensor.name} needs a name such as 'batch', not {name!r}.", code="bad-option"
            )
    return {position % rank: name for position, name in names.items()}
