"""The edits that may remove blockers. Each gives a valid graph, whose outputs have not been checked yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.doctor.blockers import Blocker, baked_size_of, known_fix_of, signature_of
from workbench.edits import ApplyFix, Edit, InlineFunctions, SetDimension
from workbench.edits.builder.node_builder import NeedsFixedSizesError
from workbench.edits.fixes import FIXES
from workbench.errors import EditError, listing
from workbench.graphs.dependence import data_values
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.shapes.typical import dynamic_axes, usual_shapes
from workbench.graphs.traversal import nodes_in
from workbench.inputs.tensors import Arrays

# Two ways to remove a blocker that are no fixes.
INLINING, STATIC_AXIS = "inlining", "static axis"
_MOST_TRIES = 8


class Spot(NamedTuple):
    """A blocker at one of its nodes. ``node`` is empty for a blocker that has none."""

    blocker: Blocker
    node: str


@dataclass(frozen=True)
class Proposal:
    """Some ``edits`` that form one step, and the ``graph`` that they make."""

    title: str
    edits: tuple[Edit, ...]
    graph: Graph
    narrows: bool = False
    fix_name: str | None = None


@dataclass
class Attempt:
    """The outcome of trying one way at many spots at once.

    Attributes:
        proposal: The edits for ``spots``, unless the way works at none.
        spots: Where it can be made.
        refused: Where it can't, and why.
        need_static_axes: Where it might, if some axes were static.
    """

    proposal: Proposal | None = None
    spots: Sequence[Spot] = ()
    refused: list[tuple[Spot, str]] = field(default_factory=list)
    need_static_axes: list[Spot] = field(default_factory=list)


def spots_of(blockers: Sequence[Blocker]) -> list[Spot]:
    """List each blocker with each of its nodes."""
    return [Spot(blocker, node) for blocker in blockers for node in blocker.nodes or ("",)]


def ways() -> list[str]:
    """List the ways to remove a blocker, in the order in which to try them."""
    return [INLINING, *FIXES, STATIC_AXIS]


def suited(graph: Graph, way: str, spots: Sequence[Spot]) -> list[Spot]:
    """Return the spots at which a way may help."""
    if way == STATIC_AXIS:
        return [spot for spot in spots if baked_size_of(spot.blocker)]
    frozen = ir_of(graph)
    in_functions = {node.name for function in frozen.model.functions.values() for node in nodes_in(function.graph)}
    if way == INLINING:
        return [spot for spot in spots if spot.node in in_functions]
    return [spot for spot in spots if spot.node not in in_functions and _suits(graph, way, spot)]


def _suits(graph: Graph, name: str, spot: Spot) -> bool:
    known = known_fix_of(spot.blocker)
    node = ir_of(graph).nodes.get(spot.node)
    if known or node is None or spot.blocker.code == "baked-size":
        return name == known
    # That fix would find out the same by walking back through the whole graph, from each node anew.
    if name == "constants" and not ir_of(graph).lookup(data_values).isdisjoint(node.outputs):
        return False
    return FIXES[name].suits(ir_of(graph).model, node)


def attempt(graph: Graph, way: str, spots: Sequence[Spot]) -> Attempt:
    """Try a way at all its spots in one edit, and again without those at which it is refused."""
    result = Attempt()
    if way == STATIC_AXIS:
        result.need_static_axes = list(spots)
        return result
    for tries_left in reversed(range(_MOST_TRIES)):
        edit = _edit_for(way, spots)
        try:
            result.proposal = Proposal(str(edit), (edit,), graph.apply(edit), fix_name=way if way in FIXES else None)
        except EditError as error:
            failed = _spots_like(graph, error.findings[0].node, spots) if tries_left else list(spots)
            if isinstance(error, NeedsFixedSizesError):
                result.need_static_axes += failed
            else:
                result.refused += [(spot, _cant_be_made(str(edit), error)) for spot in failed]
            failed_nodes = {spot.node for spot in failed}
            spots = [spot for spot in spots if spot.node not in failed_nodes]
        if result.proposal or not spots:
            break
    result.spots = spots
    return result


def narrowing_attempt(graph: Graph, way: str, spots: Sequence[Spot], sample: Arrays | None) -> Attempt:
    """Try a way together with the fewest static axes that it needs."""
    axes = _Axes(graph, sample)
    reason = f'The fix "{FIXES[way].title}" needs sizes that are not fixed here.' if way in FIXES else ""
    for title, edits in _narrowings(way, spots, axes):
        try:
            narrowed = graph.apply(*edits)
        except EditError as error:
            reason = _cant_be_made(title, error)
        else:
            return Attempt(Proposal(title, edits, narrowed, True, way if way in FIXES else None), spots)
    return Attempt(refused=[(spot, reason) for spot in spots])


def _narrowings(way: str, spots: Sequence[Spot], axes: _Axes) -> Iterator[tuple[str, tuple[Edit, ...]]]:
    if way == STATIC_AXIS:
        sizes = {baked.axis: baked.size for spot in spots if (baked := baked_size_of(spot.blocker))}
        yield _static_axes_title(sizes), axes.making_static(sizes)
        return
    edit = _edit_for(way, spots)
    for sizes in axes.choices():
        yield f"{_static_axes_title(sizes)}, and {_lowered(str(edit))}", (*axes.making_static(sizes), edit)


def _edit_for(way: str, spots: Sequence[Spot]) -> Edit:
    if way == INLINING:
        return InlineFunctions()
    if any(known_fix_of(spot.blocker) for spot in spots):
        return ApplyFix(way)
    return ApplyFix(way, nodes=tuple(dict.fromkeys(spot.node for spot in spots)))


def _spots_like(graph: Graph, name: str | None, spots: Sequence[Spot]) -> list[Spot]:
    """Return the spots at a node and at the nodes that look the same, or all if it is not among them."""
    nodes = ir_of(graph).nodes
    if name is None or name not in nodes or all(spot.node != name for spot in spots):
        return list(spots)
    signature = signature_of(nodes[name])
    return [spot for spot in spots if spot.node in nodes and signature_of(nodes[spot.node]) == signature]


def _cant_be_made(title: str, error: EditError) -> str:
    finding = error.findings[0]
    if isinstance(error, NeedsFixedSizesError):
        return f'The fix "{title}" can\'t be made: the sizes at {finding.node} are still unknown.'
    return " ".join(filter(None, [f'The fix "{title}" can\'t be made.', finding.message, finding.fix]))


class _Axes:
    """A graph's dynamic axes, with the sizes that they usually have."""

    def __init__(self, graph: Graph, sample: Arrays | None) -> None:
        shapes, axes = usual_shapes(graph.inputs, sample or {}), dynamic_axes(graph.inputs)
        self._places = {axis: places[0] for axis, places in axes.items()}
        self._sizes = {axis: shapes[name][position] for axis, places in axes.items() for name, position in places}

    def choices(self) -> list[dict[str, int]]:
        """List the sets of axes that could be made static, the smallest first. Batch axes come last."""
        inner = [name for name, (_, position) in self._places.items() if position]
        sets: list[tuple[str, ...]] = []
        for axes in (inner, list(self._places)):
            sets += [(name,) for name in axes]
            sets.append(tuple(axes))
        return [{name: self._sizes[name] for name in names} for names in dict.fromkeys(sets) if names]

    def making_static(self, sizes: Mapping[str, int]) -> tuple[Edit, ...]:
        """Return the edits that set some axes to constant sizes."""
        return tuple(SetDimension(*self._places[name], size) for name, size in sizes.items())


def _static_axes_title(sizes: Mapping[str, int]) -> str:
    noun = "axis" if len(sizes) == 1 else "axes"
    return f"Set the {noun} {listing(f'{name} to {size}' for name, size in sizes.items())}"


def _lowered(title: str) -> str:
    return title[0].lower() + title[1:]
