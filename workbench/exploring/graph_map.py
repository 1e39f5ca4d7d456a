"""`GraphMap`: a graph with its outline, in which selections are looked up."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.graphs.graph import Graph
from workbench.outlines.block import Block, figures, flow_of, kind_of, walk
from workbench.source_lines import SourceLine, authored_stack

if TYPE_CHECKING:
    from workbench.tracing.operations import Operation
    from workbench.tracing.trace import Trace

# A "node", "tensor" or "block" with its name, a "query" with its text, a "line" with its `Place`, or nothing.
Selection = tuple[str, Any] | tuple[()]


class Place(NamedTuple):
    """Where something comes from, in terms that the code, the traced graph and the ONNX graph all have.

    Attributes:
        line: A line as ``file.py:LINE``, or None for a whole module.
        module: Only the nodes that this module made on that line. With None, all that the line leads to.
    """

    line: str | None
    module: str | None = None

    def __str__(self) -> str:
        return " in ".join(filter(None, self))


def parts_of(selection: Selection) -> tuple[str, Any]:
    """Return a selection's kind and its key. Both are empty if nothing is selected."""
    return selection or ("", "")


class GraphMap:
    """An ONNX graph or a trace, for a view to find its way in.

    Attributes:
        subject: The graph or the trace.
        root: Its outline.
        flow: Its nodes and tensors.
        blocks: Every block by name.
    """

    def __init__(self, subject: Graph | Trace) -> None:
        self.subject = subject
        self.root = subject.outline()
        self.flow = flow_of(self.root)
        self.blocks = {block.name: block for block in walk(self.root)}
        self._parents = {child.name: block for block in self.blocks.values() for child in block.children}
        self._leaves = {node: block for block in self.blocks.values() if not block.children for node in block.nodes}

    @property
    def graph(self) -> Graph | None:
        """The subject, if it is an ONNX graph."""
        return self.subject if isinstance(self.subject, Graph) else None

    @property
    def operations(self) -> Mapping[str, Operation]:
        """The operation behind each node, if the subject is a trace."""
        if isinstance(self.subject, Graph):
            return {}
        from workbench.tracing.trace import operations_of  # torch is slow to import, and an ONNX file needs none

        return operations_of(self.subject)

    def leaf(self, node: str) -> Block:
        """Return the block that holds just that node."""
        return self._leaves[node]

    def path_to(self, block: Block) -> list[Block]:
        """Return the blocks from the whole graph down to one."""
        path = [block]
        while path[-1].name in self._parents:
            path.append(self._parents[path[-1].name])
        return path[::-1]

    def has(self, selection: Selection) -> bool:
        """Return whether a selection means something in this graph."""
        if selection and selection[0] == "tensor":
            return selection[1] in self.flow.tensors
        return bool(self.nodes(selection))

    def successor_of(self, selection: Selection, earlier: GraphMap) -> Selection:
        """Keep a selection from an earlier version of the graph, unless its name now means another line's node."""
        if not self.has(selection):
            return ()
        kind, key = parts_of(selection)
        if kind != "node":
            return selection
        old, new = ([line.text for line in authored_stack(item.flow.stack_of(key))[-1:]] for item in (earlier, self))
        return selection if old == new else ()

    def nodes(self, selection: Selection) -> Sequence[str]:
        """Return the nodes that are selected. A tensor has none."""
        kind, key = parts_of(selection)
        if kind == "node":
            return [key] if key in self._leaves else []
        if kind == "block":
            return self.blocks[key].nodes if key in self.blocks else []
        if kind == "query":
            return [node.name for node in self.graph.find(key)] if self.graph else []
        return self._nodes_at(key) if kind == "line" else []

    @functools.cached_property
    def stacks(self) -> Mapping[str, Sequence[SourceLine]]:
        """The lines of the model's code that led to each node. The last is the node's own."""
        return {node.name: authored_stack(self.flow.stack_of(node.name)) for node in self.flow.nodes}

    def place_of(self, selection: Selection) -> Place | None:
        """Say where a selection comes from, so that another graph of the model can select the same."""
        kind, key = parts_of(selection)
        if kind == "line":
            return Place(*key)
        if kind == "block":
            return Place(None, key) if kind_of(self.blocks[key]) == "module" else None
        node = key if kind == "node" else self.flow.producers.get(key) if kind == "tensor" else None
        stack = authored_stack(self.flow.stack_of(node)) if node else ()
        return Place(str(stack[-1]), self._module_of(node)) if node and stack else None

    def selection_at(self, place: Place | None) -> Selection:
        """Return what a place became in this graph, if anything."""
        if place is None:
            return ()
        if place.line is None:
            block = self.blocks.get(place.module or "")
            return self.selection_of(block) if block and kind_of(block) == "module" else ()
        nodes = self._nodes_at(place)
        if len(nodes) == 1 and place.module is not None:
            return "node", nodes[0]
        return ("line", place) if nodes else ()

    def selection_of(self, block: Block) -> Selection:
        """Select a block. One that holds a single node stands for that."""
        return ("block", block.name) if block.children or not block.nodes else ("node", block.nodes[0])

    def queries_for(self, selection: Selection) -> list[str]:
        """Name the selected nodes for an edit: by their module if that means the same, or else one by one."""
        kind, key = parts_of(selection)
        nodes = self.nodes(selection)
        query = f"module:{key}" if kind == "block" else key if kind == "query" else None
        return [query] if query and set(self.nodes(("query", query))) == set(nodes) else list(nodes)

    def data_ends(self, block: Block) -> dict[str, list[str]]:
        """Return a block's ``inputs`` and ``outputs`` without the shapes, which a part can work out by itself."""
        flow = self.flow
        return {
            side: [item.name for item in tensors if flow.producers.get(item.name) not in flow.helpers]
            for side, tensors in (("inputs", block.inputs), ("outputs", block.outputs))
        }

    def figures(self, block: Block) -> list[str]:
        """Write a block's nodes, parameters and FLOPs for people."""
        return figures(block)

    def operators(self, nodes: Iterable[str]) -> list[str]:
        """Return the operator of each node."""
        return [self.flow.node(name).op for name in nodes]

    def _nodes_at(self, place: Place) -> list[str]:
        if place.module is None:
            return [node for node, stack in self.stacks.items() if place.line in set(map(str, stack))]
        inside = (node.name for node in self.flow.nodes if self._module_of(node.name) == place.module)
        return [node for node in inside if self.stacks[node] and str(self.stacks[node][-1]) == place.line]

    def _module_of(self, node: str) -> str:
        scopes = self.flow.node(node).scopes
        return scopes[-1] if scopes else ""
