"""Which node of one graph is which of another."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

import onnx_ir as ir

from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_nodes

Key = Callable[[ir.Node], Hashable]
Pairs = dict[ir.Node, ir.Node]  # from the second graph's node to the first's


def pair_by_name(first: ir.Model, second: ir.Model) -> Pairs:
    """Trust names first, as is right for a graph and an edit of it."""
    return _Pairing(first, second).run(_name, _results, *_structure(first, second))


def pair_by_structure(first: ir.Model, second: ir.Model) -> Pairs:
    """Trust structure first, as is right for two exports whose counters have shifted."""
    return _Pairing(first, second).run(*_structure(first, second), None, _typed(_name), _results)


class _Pairing:
    def __init__(self, first: ir.Model, second: ir.Model) -> None:
        self._sides = list(all_nodes(first)), list(all_nodes(second))
        self._pairs: Pairs = {}
        self._taken: set[ir.Node] = set()

    def run(self, *keys: Key | None) -> Pairs:
        """Pair by each key in turn. None, and the end, stand for pairing the neighbours of pairs."""
        for key in (*keys, None):
            self._spread() if key is None else self._pair_unique(*self._sides, key)
        return self._pairs

    def _pair_unique(self, first: Iterable[ir.Node], second: Iterable[ir.Node], key: Key) -> list[ir.Node]:
        groups: dict[Hashable, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((first, second)):
            for node in nodes:
                if node not in self._taken:
                    groups[key(node)][side].append(node)
        found = {new[0]: old[0] for old, new in groups.values() if len(old) == len(new) == 1}
        self._pairs |= found
        self._taken.update(found, found.values())
        return list(found)

    def _spread(self) -> None:
        pending = deque(self._pairs)
        while pending:
            new = pending.popleft()
            old = self._pairs[new]
            for neighbours in (ir.Node.predecessors, ir.Node.successors):
                for key in (_own, _operator):
                    pending += self._pair_unique(neighbours(old), neighbours(new), key)


def _name(node: ir.Node) -> Hashable:
    return node.name


def _operator(node: ir.Node) -> Hashable:
    return node.op_identifier()


def _typed(key: Key) -> Key:
    return lambda node: (node.op_type, key(node))


def _results(node: ir.Node) -> Hashable:
    return node.op_type, tuple(value.name for value in node.outputs)


def _own(node: ir.Node) -> Hashable:
    """Give what a node is by itself: its operator, and the shapes of its weights."""
    weights = (stored_tensor(value) if value is not None else None for value in node.inputs)
    return node.op_identifier(), tuple(None if weight is None else weight.shape.numpy() for weight in weights)


def _structure(*models: ir.Model) -> Sequence[Key]:
    """Give two keys: all that lies before a node, and all that lies after it."""
    before: dict[ir.Node | None, int] = {}
    after: dict[ir.Node | None, int] = {}
    for model in models:
        nodes = list(all_nodes(model))
        ends = {value: at for values in (model.graph.inputs, model.graph.outputs) for at, value in enumerate(values)}
        for node in nodes:
            sources = tuple(before.get(value.producer(), ends.get(value)) for value in node.inputs if value is not None)
            before[node] = hash((_own(node), sources))
        for node in reversed(nodes):
            uses = sorted((after.get(reader, 0), index) for value in node.outputs for reader, index in value.uses())
            after[node] = hash((_own(node), tuple(uses), tuple(ends.get(value) for value in node.outputs)))
    return (lambda node: (before[node], after[node])), before.__getitem__, after.__getitem__
