"""Pairing the nodes of one graph with the corresponding nodes of another."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

import onnx_ir as ir

from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_nodes

Key = Callable[[ir.Node], Hashable]
Pairs = dict[ir.Node, ir.Node]  # from the second graph's node to the first's


def pair_by_name(first: ir.Model, second: ir.Model) -> Pairs:
    """Pair nodes by name first, which suits a graph and an edited copy of it."""
    pairing = _Pairing(first, second)
    pairing.pair_by(_name, _output_names, *_structure_keys(first, second))
    pairing.pair_neighbours()
    return pairing.pairs


def pair_by_structure(first: ir.Model, second: ir.Model) -> Pairs:
    """Pair nodes by structure first, which suits two exports in which the numbers in names have shifted."""
    pairing = _Pairing(first, second)
    pairing.pair_by(*_structure_keys(first, second))
    pairing.pair_neighbours()
    pairing.pair_by(_op_type_and_name, _output_names)
    pairing.pair_neighbours()
    return pairing.pairs


class _Pairing:
    """Collects pairs of nodes. Two unpaired nodes become a pair when they are the only ones with some key."""

    def __init__(self, first: ir.Model, second: ir.Model) -> None:
        self.pairs: Pairs = {}
        self._sides = list(all_nodes(first)), list(all_nodes(second))
        self._taken: set[ir.Node] = set()

    def pair_by(self, *keys: Key) -> None:
        """Pair nodes anywhere in the models, by each key in turn."""
        for key in keys:
            self._pair_unique(*self._sides, key)

    def pair_neighbours(self) -> None:
        """Pair the neighbours of paired nodes, then their neighbours, and so on."""
        pending = deque(self.pairs)
        while pending:
            new = pending.popleft()
            old = self.pairs[new]
            for neighbours in (ir.Node.predecessors, ir.Node.successors):
                for key in (_signature, _operator):
                    pending += self._pair_unique(neighbours(old), neighbours(new), key)

    def _pair_unique(self, first: Iterable[ir.Node], second: Iterable[ir.Node], key: Key) -> list[ir.Node]:
        groups: dict[Hashable, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((first, second)):
            for node in nodes:
                if node not in self._taken:
                    groups[key(node)][side].append(node)
        found = {new[0]: old[0] for old, new in groups.values() if len(old) == len(new) == 1}
        self.pairs |= found
        self._taken.update(found, found.values())
        return list(found)


def _name(node: ir.Node) -> Hashable:
    return node.name


def _operator(node: ir.Node) -> Hashable:
    return node.op_identifier()


def _op_type_and_name(node: ir.Node) -> Hashable:
    return node.op_type, node.name


def _output_names(node: ir.Node) -> Hashable:
    return node.op_type, tuple(value.name for value in node.outputs)


def _signature(node: ir.Node) -> Hashable:
    """Return a key that ignores a node's neighbours: its operator, and the shapes of its weights."""
    weights = (stored_tensor(value) if value is not None else None for value in node.inputs)
    return node.op_identifier(), tuple(None if weight is None else weight.shape.numpy() for weight in weights)


def _structure_keys(*models: ir.Model) -> Sequence[Key]:
    """Return three keys: a hash of all nodes both before and after a node, of those before, and of those after."""
    before: dict[ir.Node | None, int] = {}
    after: dict[ir.Node | None, int] = {}
    for model in models:
        nodes = list(all_nodes(model))
        interface = (model.graph.inputs, model.graph.outputs)
        positions = {value: index for values in interface for index, value in enumerate(values)}
        for node in nodes:
            inputs = (value for value in node.inputs if value is not None)
            sources = tuple(before.get(value.producer(), positions.get(value)) for value in inputs)
            before[node] = hash((_signature(node), sources))
        for node in reversed(nodes):
            uses = sorted((after.get(reader, 0), index) for value in node.outputs for reader, index in value.uses())
            after[node] = hash((_signature(node), tuple(uses), tuple(positions.get(value) for value in node.outputs)))
    return (lambda node: (before[node], after[node])), before.__getitem__, after.__getitem__
