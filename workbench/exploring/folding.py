"""`Folding`: which blocks of a graph are open."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.exploring.graph_map import GraphMap, Selection
from workbench.outlines.block import Block, kind_of

_SMALL_GRAPH = 40  # nodes; such a graph opens unfolded
_FIRST_SHARE = 0.7  # a larger one opens the blocks that hold this share of it
_MOST_BOXES = 150  # Netron's layout gets slow above this, so other blocks fold when one more is opened
_MOST_SEPARATE_CALLS = 4


class Box(NamedTuple):
    """Something to draw: a folded block, or one node. ``frames`` are the open blocks around it, outermost first."""

    block: Block
    frames: tuple[Block, ...]
    node: str | None = None

    @property
    def nodes(self) -> Sequence[str]:
        """The nodes that it stands for."""
        return self.block.nodes if self.node is None else (self.node,)


@dataclass(frozen=True)
class Folding:
    """The state of a view. Each change returns a new one.

    Attributes:
        graph_map: The graph.
        opened: The names of the blocks that are open.
        current: The block that was opened last, at which the breadcrumb ends.
        shows_shapes: Whether shape arithmetic is drawn.
        is_chosen: Whether the person has had a say in it, so that it holds for the next graph too.
    """

    graph_map: GraphMap
    opened: frozenset[str] = frozenset()
    current: str = ""
    shows_shapes: bool = False
    is_chosen: bool = False

    @classmethod
    def first(cls, graph_map: GraphMap) -> Folding:
        """Return how a graph opens: whole if it is small, or else just far enough to show how it is built."""
        flow = graph_map.flow
        if sum(not flow.is_constant(node) for node in flow.nodes) <= _SMALL_GRAPH:
            return cls(graph_map, frozenset(graph_map.blocks), shows_shapes=True)
        folding = cls(graph_map)
        while True:
            closed = [box.block for box in folding.boxes if box.node is None]
            if len(folding.boxes) > 1:
                closed = [block for block in closed if block.repeats == 1]
            largest = max(closed, key=lambda block: len(block.nodes), default=None)
            if largest is None or len(largest.nodes) < _FIRST_SHARE * len(flow.nodes):
                return folding
            folding = dataclasses.replace(folding, opened=folding.opened | {largest.name})

    def moved_to(self, graph_map: GraphMap) -> Folding:
        """Return the same view of the next version of the graph."""
        if not self.is_chosen:
            return Folding.first(graph_map)
        if self.is_whole:
            return dataclasses.replace(self, graph_map=graph_map, opened=frozenset(graph_map.blocks))
        # An edit can change the names of groups, so the nodes that were in sight say what stays open.
        nodes = (box.node for box in self.boxes if box.node and graph_map.has(("node", box.node)))
        paths = (graph_map.path_to(graph_map.leaf(node))[1:-1] for node in nodes)
        groups = {block.name for path in paths for block in path if kind_of(block) == "group"}
        return dataclasses.replace(self, graph_map=graph_map, opened=self.opened | groups)

    @cached_property
    def boxes(self) -> list[Box]:
        """What is drawn."""
        return [box for child in self.graph_map.root.children for box in self._boxes_of(child, ())]

    @property
    def trail(self) -> list[Block]:
        """The breadcrumb: the open blocks from the whole graph down to the current one."""
        graph_map = self.graph_map
        root, *path = graph_map.path_to(graph_map.blocks.get(self.current, graph_map.root))
        return [root, *(block for block in path if block.name in self.opened and kind_of(block) != "helpers")]

    def is_drawn(self, node: str) -> bool:
        """Return whether a node is drawn when its block is open. A constant is a row of the nodes that read it."""
        flow = self.graph_map.flow
        described = flow.node(node)
        if flow.is_constant(described):
            return described.outputs[0] not in flow.readers
        return self.shows_shapes or node not in flow.shape_arithmetic

    def unfold(self, name: str) -> Folding:
        """Open a block and those around it. A block that only wraps another is opened with that."""
        block = self.graph_map.blocks[name]
        while len(inner := self._drawn_children(block)) == 1 and inner[0].children and inner[0].repeats == 1:
            block = inner[0]
        path = frozenset(item.name for item in self.graph_map.path_to(block))
        folding = self._with(self.opened | path, block.name)
        return folding if len(folding.boxes) <= _MOST_BOXES or self.is_whole else self._with(path, block.name)

    def fold(self, name: str) -> Folding:
        """Close a block and all inside it."""
        path = self.graph_map.path_to(self.graph_map.blocks[name])
        return self._with(self._without_inside(name) - {name}, path[-2].name if len(path) > 1 else "")

    def back_to(self, name: str) -> Folding:
        """Close all inside a block of the breadcrumb. For the whole graph, return to how it opened."""
        if name != self.graph_map.root.name:
            return self._with(self._without_inside(name) | {name}, name)
        first = Folding.first(self.graph_map)
        return self._with(frozenset() if first.is_whole or first.opened == self.opened else first.opened, "")

    def unfold_all(self) -> Folding:
        """Open every block."""
        return self._with(frozenset(self.graph_map.blocks), "")

    def with_shapes(self, are_shown: bool) -> Folding:
        """Show or hide the shape arithmetic."""
        return dataclasses.replace(self, shows_shapes=are_shown, is_chosen=True)

    @property
    def is_whole(self) -> bool:
        """Whether no block is folded."""
        return all(box.node is not None for box in self.boxes)

    def reveal(self, selection: Selection) -> Folding:
        """Open what it takes to see a selection."""
        graph_map = self.graph_map
        if selection and selection[0] == "tensor":
            return self._reveal_tensor(selection[1])
        if selection and selection[0] == "block":
            block = graph_map.blocks[selection[1]]
            return self._open_around(block) if self._has_drawn(block) else self.with_shapes(True)._open_around(block)
        nodes = graph_map.nodes(selection)
        wanted = set(nodes)
        if not nodes or any(wanted.issuperset(box.nodes) for box in self.boxes):
            return self
        node = next(filter(self.is_drawn, nodes), nodes[0])
        if graph_map.flow.is_constant(graph_map.flow.node(node)) and not self.is_drawn(node):
            return self._reveal_tensor(graph_map.flow.node(node).outputs[0])
        folding = self if self.is_drawn(node) else self.with_shapes(True)
        path = graph_map.path_to(graph_map.leaf(node))[1:]
        return folding._open_around(next(block for block in path if wanted.issuperset(block.nodes)))

    def _reveal_tensor(self, name: str) -> Folding:
        flow = self.graph_map.flow
        readers, producer = flow.readers.get(name, ()), flow.producers.get(name)
        if name in flow.weights and readers:
            drawn = {box.node for box in self.boxes}
            return self if drawn.intersection(readers) else self.reveal(("node", readers[0]))
        if producer is None:
            return self
        box = next((box for box in self.boxes if producer in box.nodes), None)
        leaves_its_box = box and (name in flow.outputs or not set(box.nodes).issuperset(readers))
        return self if leaves_its_box and self.is_drawn(producer) else self.reveal(("node", producer))

    def _open_around(self, block: Block) -> Folding:
        around = self.graph_map.path_to(block)[1:-1]
        if all(item.name in self.opened or self._is_always_open(item) for item in around):
            return self
        return self.unfold(around[-1].name) if len(self._drawn_children(around[-1])) > 1 else self._open_path(around)

    def _open_path(self, path: Sequence[Block]) -> Folding:
        return self._with(self.opened | {block.name for block in path}, path[-1].name)

    def _with(self, opened: frozenset[str], current: str) -> Folding:
        return dataclasses.replace(self, opened=opened, current=current, is_chosen=True)

    def _without_inside(self, name: str) -> frozenset[str]:
        graph_map = self.graph_map
        known = (graph_map.blocks[item] for item in self.opened if item in graph_map.blocks)
        return frozenset(item.name for item in known if graph_map.blocks[name] not in graph_map.path_to(item))

    def _has_drawn(self, block: Block) -> bool:
        return any(map(self.is_drawn, block.nodes))

    def _drawn_children(self, block: Block) -> list[Block]:
        return [child for child in block.children if self._has_drawn(child)]

    def _boxes_of(self, block: Block, frames: tuple[Block, ...]) -> Iterator[Box]:
        drawn = [node for node in block.nodes if self.is_drawn(node)]
        if kind_of(block) == "helpers" and drawn:
            yield from (box for child in block.children for box in self._boxes_of(child, frames))
        elif self._is_always_open(block, drawn):
            yield from (Box(block, frames, node) for node in drawn)
        elif block.name in self.opened:
            yield from (box for child in block.children for box in self._boxes_of(child, (*frames, block)))
        else:
            yield Box(block, frames)

    def _is_always_open(self, block: Block, drawn: Sequence[str] | None = None) -> bool:
        """Return whether a block is one node, or a few separate calls of one, which as a box would make a circle."""
        if kind_of(block) == "helpers":
            return True
        drawn = [node for node in block.nodes if self.is_drawn(node)] if drawn is None else drawn
        if len(drawn) > _MOST_SEPARATE_CALLS:
            return False
        flow = self.graph_map.flow
        are_linked = any(flow.producers.get(tensor) in drawn for node in drawn for tensor in flow.node(node).inputs)
        return len(set(self.graph_map.operators(drawn))) <= 1 and not are_linked
