"""`Block`: a part of a model, with the blocks inside it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from workbench.display import Branch, count, rounded, text_tree, tree_card
from workbench.errors import InputError, listing, suggest
from workbench.inputs.tensors import TensorInfo
from workbench.outlines.flow import Flow

# A "group" is gathered by structure, and "helpers" holds the shape arithmetic and constants of a crowded level.
Kind = Literal["module", "group", "helpers", "node"]

_MOST_ROWS = 300


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """A module, a group of nodes, or a single node. Blocks come from `Graph.outline` and `Trace.outline`.

    Attributes:
        name: A module's path, or another name that no other block of the outline has.
        label: A short name, such as ``layer × 12``.
        type: A module's class if it is known, or a node's operator.
        nodes: The names of all nodes inside, in the order in which they run.
        children: The blocks that share out those nodes. A block of one node has none.
        repeats: How often one structure repeats in it.
        note: How it differs from its siblings, or which of its repeats differ.
    """

    name: str
    label: str
    type: str
    nodes: tuple[str, ...]
    children: tuple[Block, ...]
    _flow: Flow = field(repr=False)
    _kind: Kind = field(repr=False)
    repeats: int = 1
    note: str = ""

    @cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The tensors that it reads from outside, other than weights."""
        flow, inside = self._flow, set(self.nodes)
        if self._is_whole:
            return tuple(flow.tensors[name] for name in flow.inputs)
        outer = (name for name in self._read if name not in flow.weights and flow.producers.get(name) not in inside)
        return tuple(flow.tensors[name] for name in outer)

    @cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The tensors that it makes for other nodes, or as outputs of the model."""
        flow, inside, final = self._flow, set(self.nodes), set(self._flow.outputs)
        if self._is_whole:
            return tuple(flow.tensors[name] for name in flow.outputs)
        return tuple(
            flow.tensors[name]
            for node in self.nodes
            for name in flow.node(node).outputs
            if name in final or (name not in flow.weights and not inside.issuperset(flow.readers.get(name, ())))
        )

    @cached_property
    def parameters(self) -> int:
        """The number of values in the weights that it reads. A shared weight counts once."""
        return sum(self._flow.weights.get(name, 0) for name in self._read)

    @cached_property
    def flops(self) -> int:
        """The FLOPs of its matrix products, at two for each multiply-add. Those of unknown size are left out."""
        return sum(self._flow.flops.get(node) or 0 for node in self.nodes)

    def block(self, name: str) -> Block:
        """Return the block of that name from anywhere inside, or raise InputError with similar names."""
        if name in self._by_name:
            return self._by_name[name]
        # A list of modules that take turns with others is no part of the tree, but its items are.
        items = tuple(item for key, item in self._by_name.items() if re.fullmatch(rf"{re.escape(str(name))}\.\d+", key))
        if not items:
            raise InputError(f"No block is named {name!r}. {suggest(str(name), self._by_name)}", code="unknown-name")
        nodes = sorted((node for item in items for node in item.nodes), key=self._flow.positions.__getitem__)
        return Block(
            name, name.rpartition(".")[2], self._flow.types.get(name, ""), tuple(nodes), items, self._flow, "module"
        )

    @property
    def _is_whole(self) -> bool:
        return len(self.nodes) == len(self._flow.nodes)

    @property
    def _read(self) -> dict[str, None]:
        return dict.fromkeys(name for node in self.nodes for name in self._flow.node(node).inputs)

    @cached_property
    def _by_name(self) -> dict[str, Block]:
        return {block.name: block for block in walk(self)}

    def __str__(self) -> str:
        return "\n".join(filter(None, [text_tree(branch_of(self)), self._flow.remark]))

    def __repr__(self) -> str:
        return f"<Block {self.name}: {count(len(self.nodes), 'node')}>"

    def _repr_html_(self) -> str:
        return tree_card(branch_of(self, most_rows=_MOST_ROWS), self._flow.remark)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(text_tree(branch_of(self, most_rows=_MOST_ROWS)))


def flow_of(block: Block) -> Flow:
    """Return the graph that a block is a part of."""
    return block._flow


def kind_of(block: Block) -> Kind:
    """Return what a block stands for."""
    return block._kind


def walk(block: Block) -> Iterator[Block]:
    """Yield a block and all inside it, each before its children."""
    pending = [block]
    while pending:
        block = pending.pop()
        yield block
        pending += reversed(block.children)


def has_uncounted_flops(block: Block) -> bool:
    """Return whether a block holds matrix products of unknown size."""
    flops = flow_of(block).flops
    return any(flops.get(node, 0) is None for node in block.nodes)


def contents(block: Block) -> str:
    """Say what a block is: its class, or else its modules, or its most telling operators."""
    if block.type:
        return block.type
    if block.repeats > 1 and block.children:
        usual = next((child for child in block.children if not child.note), block.children[0])
        return f"each {contents(usual).removeprefix('each ')}" if usual.children else usual.type
    modules = [child.type or child.label for child in block.children if kind_of(child) == "module"]
    if kind_of(block) == "group" and modules:
        return listing(dict.fromkeys(modules), 4)
    flow = flow_of(block)
    nodes = [node for node in block.nodes if node in flow.flops]
    nodes = nodes or [node for node in block.nodes if node not in flow.helpers]
    operators = Counter(flow.node(node).op for node in nodes)
    return ", ".join(f"{times} {op}" for op, times in operators.most_common(2))


def figures(block: Block) -> list[str]:
    """Write a block's nodes, parameters and FLOPs for people. Those that are zero are left out."""
    texts = [count(len(block.nodes), "node")] if len(block.nodes) != 1 else []
    if block.parameters:
        texts.append(rounded(block.parameters, "parameter"))
    if has_uncounted_flops(block):
        texts.append(f"over {rounded(block.flops, 'FLOP')}" if block.flops else "unknown FLOPs")
    elif block.flops:
        texts.append(rounded(block.flops, "FLOP"))
    return texts


def as_json(block: Block) -> dict[str, Any]:
    """Return a block with all inside it as plain data."""
    facts = ("name", "label", "type", "repeats", "note", "parameters", "flops", "nodes")
    sides = {
        side: [{"name": item.name, "dtype": item.dtype, "shape": item.shape} for item in tensors]
        for side, tensors in (("inputs", block.inputs), ("outputs", block.outputs))
    }
    return {fact: getattr(block, fact) for fact in facts} | sides | {"children": list(map(as_json, block.children))}


def branch_of(root: Block, *, most_rows: float = float("inf")) -> Branch:
    """Describe a tree for reading. Past ``most_rows``, the deeper levels are left out."""
    top = _row(root)
    level, rows = [(root, top)], 1
    while level:
        following = [(child, branch) for block, branch in level for child in _listed_children(block, root)]
        rows += len(following)
        if rows > most_rows:
            break
        level = []
        for child, branch in following:
            branch.children.append(_row(child))
            level.append((child, branch.children[-1]))
    return top


def _row(block: Block) -> Branch:
    flow = flow_of(block)
    results = [item for item in block.outputs if flow.producers[item.name] not in flow.helpers]
    shapes = list(dict.fromkeys(item.sizes for item in results))
    arrow = f" → {', '.join(shapes[:2])}{', …' if len(shapes) > 2 else ''}" if shapes else ""
    what = contents(block)
    label = f"{block.label} ({what})" if what and what != block.label else block.label
    return Branch(label, f"{', '.join(figures(block))}{arrow}".strip(), block.note, [])


def _listed_children(block: Block, root: Block) -> list[Block]:
    """Show repeats once, with those that differ. Leave out shape arithmetic, and the nodes of a plain module."""
    helpers = flow_of(block).helpers
    children = [child for child in block.children if child.parameters or not helpers.issuperset(child.nodes)]
    if block.repeats > 1:
        usual = next((child for child in children if not child.note), None)
        return [child for child in children if child is usual or child.note]
    return children if block is root or any(kind_of(child) != "node" for child in children) else []
