"""The edits that may remove a blocker. Each gives a valid graph, whose outputs have not been checked yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.doctor.blockers import Blocker, baked_size_of, known_fix_of
from workbench.edits import ApplyFix, Edit, InlineFunctions, SetDimension
from workbench.edits.builder.node_builder import NeedsFixedSizesError
from workbench.edits.fixes import FIXES
from workbench.errors import EditError, listing
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.shapes.typical import dynamic_axes, usual_shapes
from workbench.graphs.traversal import nodes_in
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring, log_ignored


@dataclass(frozen=True)
class Proposal:
    """Some ``edits`` that form one step, and the ``graph`` that they make."""

    title: str
    edits: tuple[Edit, ...]
    graph: Graph
    narrows: bool = False
    fix_name: str | None = None


def proposals(graph: Graph, blocker: Blocker, sample: Arrays | None) -> Iterator[Proposal]:
    """Yield the proposals for a blocker: first those that narrow nothing, and then those that make axes static."""
    nodes = [node for name in blocker.nodes if (node := ir_of(graph).nodes.get(name))]
    is_in_function = nodes and not set(nodes_in(ir_of(graph).model.graph)).issuperset(nodes)
    if is_in_function:
        with ignoring(EditError, outcome="No fix is proposed for the nodes inside functions."):
            yield Proposal("Inline functions", (InlineFunctions(),), graph.apply(InlineFunctions()))
        return
    need_static_axes = []
    for edit in _fixes_for(graph, blocker, nodes):
        try:
            yield Proposal(FIXES[edit.name].title, (edit,), graph.apply(edit), fix_name=edit.name)
        except NeedsFixedSizesError:
            log_ignored(f"The fix {edit.name} is tried again with static axes.")
            need_static_axes.append(edit)
        except EditError:
            log_ignored(f"The fix {edit.name} is not proposed.")
    axes = _Axes(graph, sample)
    for edit in need_static_axes:
        proposal = _with_fewest_static_axes(graph, edit, axes)
        if proposal:
            yield proposal
    baked = baked_size_of(blocker)
    if baked:
        sizes = {baked.axis: baked.size}
        with ignoring(EditError, outcome=f"Making the axis {baked.axis} static is not proposed."):
            edits = axes.making_static(sizes)
            yield Proposal(_static_axes_title(sizes), edits, graph.apply(*edits), narrows=True)


def _fixes_for(graph: Graph, blocker: Blocker, nodes: Sequence[ir.Node]) -> Iterator[ApplyFix]:
    """Yield the fix that the check knows, or else each fix that suits some of the blocker's nodes."""
    known = known_fix_of(blocker)
    if known:
        yield ApplyFix(known, nodes=())
    elif blocker.code != "baked-size":
        for name, fix in FIXES.items():
            suited = tuple(node.name or "" for node in nodes if fix.suits(ir_of(graph).model, node))
            if suited:
                yield ApplyFix(name, nodes=suited)


def _with_fewest_static_axes(graph: Graph, edit: ApplyFix, axes: _Axes) -> Proposal | None:
    for sizes in axes.choices():
        with ignoring(EditError, outcome=f"The fix {edit.name} is not proposed with {listing(sizes)} static."):
            edits = (*axes.making_static(sizes), edit)
            title = f"{_static_axes_title(sizes)}, and {_lowered(str(edit))}"
            return Proposal(title, edits, graph.apply(*edits), narrows=True, fix_name=edit.name)
    return None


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
