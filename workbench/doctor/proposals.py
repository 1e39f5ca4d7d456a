"""The edits that may remove a blocker. They are valid, and not yet verified."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.doctor.blockers import Blocker
from workbench.edits import ApplyFix, Edit, InlineFunctions, SetDimension
from workbench.edits.fixes import FIXES
from workbench.edits.fixes.fix import NeedsFixedSizesError
from workbench.errors import EditError, listing
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.shapes.typical import dynamic_axes, usual_shapes
from workbench.graphs.traversal import nodes_in
from workbench.inputs.tensors import Arrays


@dataclass(frozen=True)
class Proposal:
    """One step, and the ``graph`` that it makes."""

    title: str
    edits: tuple[Edit, ...]
    graph: Graph
    narrows: bool = False
    fix_name: str | None = None


def proposals(graph: Graph, blocker: Blocker, sample: Arrays | None) -> Iterator[Proposal]:
    """Yield those that narrow nothing, and then those that fix sizes."""
    nodes = [node for name in blocker.nodes if (node := ir_of(graph).nodes.get(name))]
    if nodes and not set(nodes_in(ir_of(graph).model.graph)).issuperset(nodes):
        with contextlib.suppress(EditError):
            yield Proposal("Inline functions", (InlineFunctions(),), graph.apply(InlineFunctions()))
        return
    waiting = []
    for name, fix in FIXES.items():
        suited = tuple(node.name or "" for node in nodes if fix.suits(ir_of(graph).model, node))
        if name == blocker._fix_name or (suited and not blocker._fix_name and not blocker._only_sizes):
            edit = ApplyFix(name, nodes=() if blocker._fix_name else suited)
            try:
                yield Proposal(fix.title, (edit,), graph.apply(edit), fix_name=name)
            except NeedsFixedSizesError:
                waiting.append(edit)
            except EditError:
                continue
    axes = _Axes(graph, sample)
    for edit in waiting:
        for sizes in axes.choices():
            with contextlib.suppress(EditError):
                edits = (*axes.fixing(sizes), edit)
                yield Proposal(
                    f"{_fix_title(sizes)}, and {_lowered(str(edit))}", edits, graph.apply(*edits), True, edit.name
                )
                break
    if blocker._only_sizes:
        with contextlib.suppress(EditError):
            edits = axes.fixing(blocker._only_sizes)
            yield Proposal(_fix_title(blocker._only_sizes), edits, graph.apply(*edits), True)


class _Axes:
    """A graph's dynamic axes, with the sizes that they usually have."""

    def __init__(self, graph: Graph, sample: Arrays | None) -> None:
        shapes, axes = usual_shapes(graph.inputs, sample or {}), dynamic_axes(graph.inputs)
        self._places = {axis: places[0] for axis, places in axes.items()}
        self._sizes = {axis: shapes[name][position] for axis, places in axes.items() for name, position in places}

    def choices(self) -> list[dict[str, int]]:
        """List sets of axes to fix, the smallest first. A batch axis is given up last."""
        inner = [name for name, (_, position) in self._places.items() if position]
        sets = [*((name,) for name in inner), tuple(inner), *((name,) for name in self._places), tuple(self._places)]
        return [{name: self._sizes[name] for name in names} for names in dict.fromkeys(sets) if names]

    def fixing(self, sizes: Mapping[str, int]) -> tuple[Edit, ...]:
        """Give the edits that fix some axes."""
        return tuple(SetDimension(*self._places[name], size) for name, size in sizes.items())


def _fix_title(sizes: Mapping[str, int]) -> str:
    names: Sequence[str] = [f"{name} at {size}" for name, size in sizes.items()]
    return f"Fix the {'axis' if len(names) == 1 else 'axes'} {listing(names)}"


def _lowered(title: str) -> str:
    return title[0].lower() + title[1:]
