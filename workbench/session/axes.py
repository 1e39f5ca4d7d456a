"""The dynamic axes of an export and the ranges of a build, axis by axis, for a table to show and to change."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.engines.profiles import profiles_for
from workbench.errors import InputError
from workbench.graphs.graph import Graph
from workbench.inputs.tensors import TensorInfo
from workbench.logs import ignoring
from workbench.options.shape_ranges import Profile, profile_text, read_profiles

if TYPE_CHECKING:
    from workbench.models.model import Model

Axes = dict[str, dict[int, str]]


class AxisRange(NamedTuple):
    """The ``places`` of a dynamic axis in the inputs, and its smallest, usual and largest ``sizes``."""

    places: list[tuple[str, int]]
    sizes: tuple[int, ...]


def dynamic_axes(model: Model, options: Mapping[str, Any]) -> Axes:
    """Read the axes that an export's options make dynamic, with their bounds, by the model's own names."""
    from workbench.exporting.dynamic_axes import DynamicAxes  # torch is slow to import
    from workbench.exporting.names import renames

    new_names = renames(model, options.get("input_names"), options.get("output_names"))
    axes = DynamicAxes.of(model, options.get("dynamic"), new_names)
    return {
        name: {position: axes.limits.text(axis) for position, axis in places.items()}
        for name, places in (axes.outputs | axes.inputs).items()
    }


def suggested_names(model: Model) -> Axes:
    """Suggest a name for each axis of each input. Inputs share a name only where they have the same size."""
    usual = dynamic_axes(model, {"dynamic": True})
    sizes: dict[str, object] = {}
    names: Axes = {}
    for tensor in model.inputs:
        shape = tensor.shape or ()
        sides = {len(shape) - 2: "height", len(shape) - 1: "width"} if len(shape) >= 4 else {}
        known = sides | usual.get(tensor.name, {})
        for position, size in enumerate(shape):
            name = known.get(position)
            if name is None or sizes.setdefault(name, size) != size:
                name = re.sub(r"\W", "_", f"{tensor.name}_{position}")
            names.setdefault(tensor.name, {})[position] = name
    return names


def axis_ranges(graph: Graph, shapes: Any) -> dict[str, AxisRange]:
    """Return each dynamic axis with its range in the first profile, as given or as it would be proposed."""
    profile = _first_profile(graph, read_profiles(shapes))
    ranges: dict[str, AxisRange] = {}
    for tensor in graph.inputs:
        for position, axis in _dynamic(tensor).items():
            sizes = tuple(shape[position] for shape in profile[tensor.name])
            ranges.setdefault(axis, AxisRange([], sizes)).places.append((tensor.name, position))
    return ranges


def shapes_with(graph: Graph, shapes: Any, sizes: Mapping[str, tuple[int, ...]]) -> str:
    """Write the profiles as text, with other ranges for the axes of the first."""
    first, *others = read_profiles(shapes) or [{}]
    for tensor in filter(_dynamic, graph.inputs):
        axes: list[Any] = [(size,) * 3 for size in tensor.shape or ()]
        for position, axis in _dynamic(tensor).items():
            axes[position] = sizes[axis]
        low, middle, high = zip(*axes, strict=True)
        first[tensor.name] = low, middle, high
    return "\n\n".join(map(profile_text, [first, *others]))


def _first_profile(graph: Graph, given: list[Profile]) -> Profile:
    with ignoring(InputError, outcome="A range that is being typed is shown as it is, and the build will refuse it."):
        return next(iter(profiles_for(graph, given).complete), {})
    ranks = {tensor.name: len(tensor.shape or ()) for tensor in graph.inputs}
    typed = next(iter(given), {})
    fitting = {name: shapes for name, shapes in typed.items() if set(map(len, shapes)) == {ranks.get(name)}}
    return next(iter(profiles_for(graph, []).complete), {}) | fitting


def _dynamic(tensor: TensorInfo) -> dict[int, str]:
    """Return an input's dynamic axes. One without a name is called after its place."""
    sizes = enumerate(tensor.shape or ())
    return {at: size or f"{tensor.name}[{at}]" for at, size in sizes if not isinstance(size, int)}
