"""Whether blocks are alike, and how one differs from the others."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from workbench.errors import listing
from workbench.outlines.block import Block, flow_of, kind_of
from workbench.outlines.flow import Flow, FlowNode

_MOST_FAMILIES = 16  # of siblings with one stem; it keeps the comparisons linear


class Makeup(NamedTuple):
    """What a block consists of, each part sorted: its operators, the shapes of its weights, and its settings."""

    operators: tuple[str, ...]
    weights: tuple[str, ...]
    settings: tuple[str, ...]

    @property
    def structure(self) -> Hashable:
        """What repeats must share. Their settings may differ, as the dilations of a stack of convolutions do."""
        return self.operators, self.weights


def makeup(block: Block) -> Makeup:
    """Describe a block. An exporter keeps only the first of equal nodes, so helpers and shared nodes don't count."""
    flow = flow_of(block)
    nodes = [flow.node(name) for name in block.nodes]
    shared = _shared(flow, nodes)
    main = [node for node in nodes if node.name not in flow.helpers and node.name not in shared]
    weights = (flow.tensors[name].sizes for node in nodes for name in node.inputs if flow.weights.get(name))
    settings = (f"{node.op} {node.settings}" for node in main)
    return Makeup(tuple(sorted(node.op for node in main)), tuple(sorted(weights)), tuple(sorted(settings)))


def _shared(flow: Flow, nodes: Sequence[FlowNode]) -> set[str]:
    """Return the nodes that prepare an input, such as a mask, for this block and for others too."""
    inside = {node.name for node in nodes}
    learned: set[str] = set()
    for node in nodes:
        if any(flow.weights.get(name) or flow.producers.get(name) in learned for name in node.inputs):
            learned.add(node.name)
    shared: set[str] = set()
    for node in reversed(nodes):
        readers = {reader for name in node.outputs for reader in flow.readers.get(name, ())}
        is_read_on_both_sides = readers & inside and readers - inside
        if node.name not in learned and readers and (is_read_on_both_sides or readers <= shared):
            shared.add(node.name)
    return shared


def stem(block: Block) -> str:
    """Return a block's label without its number: ``layer`` for ``layer.3``."""
    if kind_of(block) == "node":
        return block.label
    return re.sub(r"[._]?\d+$", "", block.label.partition(" × ")[0]) or block.type or "block"


def rough_keys(blocks: Sequence[Block], makeups: Sequence[Makeup]) -> list[Hashable]:
    """Give one key to blocks that have the same stem, and at least half of their operators in common."""
    families: dict[str, list[Counter[str]]] = {}

    def family(name: str, operators: tuple[str, ...]) -> Hashable:
        own, others = Counter(operators), families.setdefault(name, [])
        for number, other in enumerate(others):
            if 2 * (own & other).total() >= (own | other).total():
                return name, number
        if len(others) == _MOST_FAMILIES:
            return name, operators
        others.append(own)
        return name, len(others) - 1

    keys = [(stem(block), item.operators) for block, item in zip(blocks, makeups, strict=True)]
    known = {key: family(*key) for key in dict.fromkeys(keys)}
    return [known[key] for key in keys]


def with_differences(units: Sequence[Block]) -> list[Block]:
    """Give a note to each of some repeats that differs from most of them."""
    makeups = [makeup(unit) for unit in units]
    structure, _ = Counter(item.structure for item in makeups).most_common(1)[0]
    usual, times = Counter(makeups).most_common(1)[0]
    has_usual_settings = 2 * times > len(units)
    typical = usual if has_usual_settings else next(item for item in makeups if item.structure == structure)
    noted = []
    for unit, own in zip(units, makeups, strict=True):
        differs = own != typical if has_usual_settings else own.structure != structure
        noted.append(dataclasses.replace(unit, note=f"differs: {_difference(own, typical)}") if differs else unit)
    return noted


def which_differ(units: Sequence[Block]) -> str:
    """Name the repeats that differ, for the note of the block around them."""
    labels = [unit.label for unit in units if unit.note.startswith("differs")]
    return f"{listing(labels, 3)} {'differs' if len(labels) == 1 else 'differ'}" if labels else ""


def _difference(own: Makeup, usual: Makeup) -> str:
    pairs = zip(("", "weights of ", ""), own, usual, strict=True)
    what, mine, theirs = next((what, Counter(mine), Counter(theirs)) for what, mine, theirs in pairs if mine != theirs)
    more, fewer = (listing(map(str.strip, items), 3) for items in (mine - theirs, theirs - mine))
    if more and fewer:
        return f"it has {what}{more} in place of {fewer}"
    return f"it has extra {what}{more}" if more else f"it lacks {what}{fewer}"
