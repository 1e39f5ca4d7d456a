"""Optimization profiles: the range of shapes that an engine accepts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence, Set

import onnx_ir as ir

from workbench.engines.proposed_ranges import RangeProposer
from workbench.errors import InputError, suggest
from workbench.findings import Finding
from workbench.graphs.graph import Graph, axis_limits_of, ir_of, typical_shapes_of
from workbench.inputs.axis_limits import AxisLimits, Form
from workbench.inputs.tensors import Array, Arrays, TensorInfo, format_shape, is_number_type
from workbench.options.shape_ranges import Profile, Shape, ShapeRange, profile_text

_LARGEST_SIZE = 2**31 - 1
_NO_LIMITS = AxisLimits()


class Profiles:
    """The user's profiles, checked, with a range proposed for each dynamic input that they leave out.

    Args:
        given: The profiles from the ``shapes`` option.
        inputs: The graph's inputs.
        usual: The usual shape of each input, around which its range is proposed.
        limits: The bounds that were stated for the axes.

    Attributes:
        complete: The profiles to build. Empty if the graph needs none.
    """

    def __init__(
        self,
        given: Sequence[Profile],
        inputs: Sequence[TensorInfo],
        usual: Mapping[str, Shape],
        limits: AxisLimits = _NO_LIMITS,
    ) -> None:
        self._limits = limits
        self._inputs = {tensor.name: tensor for tensor in inputs}
        self._usual = usual
        self._narrowed: set[str] = set()
        self._given = [_checked(profile, self._inputs) for profile in given or [{}]]
        self.complete = self._completed(self._narrowed)

    def narrow(self, bound: str) -> bool:
        """Set the ``min`` or ``max`` of proposed axes, other than the first, to the usual size.

        Returns whether that changed any range.
        """
        self._narrowed.add(bound)
        before = self.complete
        self.complete = self._completed(self._narrowed)
        return before != self.complete

    def may_become(self, built: Sequence[Profile]) -> bool:
        """Return whether an engine's profiles are these, as they are or after TensorRT made a build narrow them."""
        narrowings: list[set[str]] = [set(), {"min"}, {"max"}, {"min", "max"}]
        return list(built) in map(self._completed, narrowings)

    @property
    def findings(self) -> list[Finding]:
        """A finding for each range that was proposed."""
        pairs = zip(self._given, self.complete, strict=False)
        proposed = [(name, shapes) for given, profile in pairs for name, shapes in profile.items() if name not in given]
        findings = [_proposal_finding(name, shapes, bool(self._narrowed)) for name, shapes in dict.fromkeys(proposed)]
        return [*findings, *dict.fromkeys(self._limit_findings())]

    def _limit_findings(self) -> Iterator[Finding]:
        """Report each axis at which the engine takes sizes that the graph was not made for."""
        for profile in self.complete:
            for axis, sizes in _ranges_by_axis_name(profile, self._inputs).items():
                has_gaps = Form.of(axis).step > 1 and sizes[0] < sizes[-1]
                if has_gaps or not all(self._limits.allows(axis, size) for size in sizes):
                    message = (
                        f"The graph is meant only for the sizes {self._limits.text(axis)}, and the engine accepts "
                        f"every size from {sizes[0]} to {sizes[-1]} there."
                    )
                    yield Finding("build", message, code="size-not-tried")

    def _completed(self, narrowed: Set[str]) -> list[Profile]:
        profiles = []
        for given in self._given:
            known = _ranges_by_axis_name(given, self._inputs)
            left_out = [item for item in self._inputs.values() if _is_dynamic(item) and item.name not in given]
            proposer = RangeProposer(left_out, self._usual, known, narrowed, self._limits)
            profiles.append(given | {item.name: proposer.range_of(item) for item in left_out})
        has_dynamic_input = any(map(_is_dynamic, self._inputs.values()))
        has_value_range = any(
            _may_be_values(self._inputs[name], shapes) for profile in profiles for name, shapes in profile.items()
        )
        return profiles if has_dynamic_input or has_value_range else []


def profiles_for(graph: Graph, given: Sequence[Profile]) -> Profiles:
    """Return the profiles that a graph is built for."""
    graph = with_ranks(graph, given)
    return Profiles(given, graph.inputs, typical_shapes_of(graph), axis_limits_of(graph))


def profile_taking(
    profiles: Sequence[Mapping[str, ShapeRange]], inputs: Sequence[TensorInfo], arrays: Arrays
) -> int | None:
    """Return the index of the first profile that takes some arrays, if there is one."""
    if not all(item.accepts(arrays[item.name].shape) for item in inputs):
        return None
    for index, profile in enumerate(profiles or [{}]):
        if all(_is_in_range(item, profile[item.name], arrays[item.name]) for item in inputs if item.name in profile):
            return index
    return None


def holds_sizes(tensor: TensorInfo, shapes: ShapeRange) -> bool:
    """Return whether an input's range is one of its values, and not only its own shape written out."""
    return _may_be_values(tensor, shapes) and set(shapes) != {tensor.shape}


def _is_in_range(tensor: TensorInfo, shapes: ShapeRange, array: Array) -> bool:
    sizes = array.reshape(-1).tolist() if holds_sizes(tensor, shapes) else array.shape
    return all(least <= size <= most for size, least, _, most in zip(sizes, *shapes, strict=True))


def with_ranks(graph: Graph, given: Sequence[Profile]) -> Graph:
    """Return the graph with a rank for each input that has none, taken from the profiles.

    TensorRT would take such an input for a scalar.
    """
    unranked = [item.name for item in graph.inputs if item.shape is None and is_number_type(item.dtype)]
    if not unranked:
        return graph
    ranks = {name: len(shapes[0]) for profile in given for name, shapes in profile.items()}
    for name in unranked:
        if name not in ranks:
            message = f"The graph doesn't say how many axes its input {name} has, so TensorRT needs its shapes."
            raise InputError(message, code="unknown-shape")
    model = ir_of(graph).editable_copy()
    for value in model.graph.inputs:
        if value.name in unranked:
            value.shape = ir.Shape([None] * ranks[value.name])
    return Graph(model, graph.name)


def _checked(given: Profile, inputs: Mapping[str, TensorInfo]) -> Profile:
    """Return a profile whose ranges fit the inputs, or raise InputError."""
    profile = {}
    for name, shapes in given.items():
        if name not in inputs:
            message = f"shapes names {name!r}, which is no input of the graph. {suggest(name, inputs)}"
            raise InputError(message, code="unknown-name")
        profile[name] = _as_meant(inputs[name], shapes)
        _check(inputs[name], profile[name])
    return profile


def _as_meant(tensor: TensorInfo, shapes: ShapeRange) -> ShapeRange:
    """For an input that is one integer, read ``(1, 4, 16)`` as its smallest, usual and largest value."""
    is_one_integer = tensor.dtype.startswith("int") and tensor.shape in ((), (1,))
    if is_one_integer and len(shapes[0]) == 3:
        smallest, usual, largest = shapes[0]
        return (smallest,), (usual,), (largest,)
    return shapes


def _is_dynamic(tensor: TensorInfo) -> bool:
    return not all(isinstance(size, int) for size in tensor.shape or ())


def _may_be_values(tensor: TensorInfo, shapes: ShapeRange) -> bool:
    """Return whether a range can be one of values and not of shapes.

    An input that holds sizes needs the range of its values, and trtexec takes those in the place of shapes.
    """
    if not tensor.dtype.startswith("int") or tensor.shape is None or len(tensor.shape) > 1 or _is_dynamic(tensor):
        return False
    return all(len(shape) == math.prod(map(int, tensor.shape)) for shape in shapes)  # type: ignore[arg-type]


def _check(tensor: TensorInfo, shapes: ShapeRange) -> None:
    if not _may_be_values(tensor, shapes):
        for shape in shapes:
            if not tensor.accepts(shape) or not all(0 <= size <= _LARGEST_SIZE for size in shape):
                raise InputError(f"The shape {format_shape(shape)} doesn't fit the input {tensor}.", code="bad-shapes")
    has_one_rank = len(set(map(len, shapes))) == 1
    if not has_one_rank or not all(low <= usual <= high for low, usual, high in zip(*shapes, strict=True)):
        message = f"shapes[{tensor.name!r}] must go from the smallest to the largest on every axis."
        raise InputError(message, code="bad-shapes")


def _ranges_by_axis_name(profile: Profile, inputs: Mapping[str, TensorInfo]) -> dict[str, tuple[int, ...]]:
    known: dict[str, tuple[int, ...]] = {}
    for name, shapes in profile.items():
        for axis, sizes in zip(inputs[name].shape or (), zip(*shapes, strict=True), strict=False):
            if isinstance(axis, str) and known.setdefault(axis, sizes) != sizes:
                raise InputError(
                    f"The axis {axis} has the sizes {known[axis]} in one place and {sizes} in {name}. "
                    "TensorRT takes axes with one name for one size, so give them one range.",
                    code="bad-shapes",
                )
    return known


def _proposal_finding(name: str, shapes: ShapeRange, is_narrowed: bool) -> Finding:
    smallest, usual, largest = map(format_shape, shapes)
    message = (
        f"No range of shapes was given for {name}, so the engine takes {smallest} to {largest}, tuned for {usual}."
    )
    if is_narrowed:
        message += " A wider range doesn't fit the graph."
    fix = f"Choose your own shapes, as in {profile_text({name: shapes})}"
    return Finding("build", message, fix=fix, code="proposed-profile")
