"""`outline_of`: the tree of a graph's modules."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from workbench.outlines.block import Block, kind_of
from workbench.outlines.flow import Flow, FlowNode, Scopes
from workbench.outlines.levels import Arranger
from workbench.outlines.likeness import makeup, rough_keys, which_differ, with_differences


@dataclass
class _Module:
    name: str
    label: str
    nodes: list[str] = field(default_factory=list)
    inner: dict[str, _Module] = field(default_factory=dict)

    @property
    def is_list(self) -> bool:
        """Whether it is a ModuleList, or a Sequential without names."""
        return bool(self.inner) and all(name.rpartition(".")[2].isdecimal() for name in self.inner)


def outline_of(flow: Flow) -> Block:
    """Return the block of a whole graph."""
    root = _Module(flow.name, flow.name)
    names = {flow.name}
    for node, scopes in zip(flow.nodes, _placed(flow), strict=True):
        module = root
        for scope in scopes:
            if scope not in module.inner:
                module.inner[scope] = _Module(scope, _label(scope, None if module is root else module))
                names.add(scope)
            module = module.inner[scope]
        module.nodes.append(node.name)
    if flow.name in root.inner:  # such as a file model.onnx with a module named model
        root.name = f"{flow.name} (whole)"
    return _Outliner(flow, Arranger(flow, names | {root.name}), root).block(root)


class _Outliner:
    def __init__(self, flow: Flow, arranger: Arranger, root: _Module) -> None:
        self._flow, self._arranger, self._root = flow, arranger, root
        main = (node.name for node in flow.nodes if node.name not in flow.helpers)
        self._ranks = {name: rank for rank, name in enumerate(main)}

    def block(self, module: _Module) -> Block:
        return self._around(module, self._parts(module))

    def _parts(self, module: _Module) -> list[Block]:
        """Make a module's submodules and nodes. A list that takes turns with its siblings gives way to its items."""
        blocks = list(map(self._arranger.leaf, module.nodes))
        for inner in module.inner.values():
            parts = self._parts(inner)
            takes_turns = inner.is_list and not self._runs_at_once(parts)
            if takes_turns and all(self._runs_at_once([part]) for part in parts):
                blocks += parts
            else:
                blocks.append(self._around(inner, parts))
        return blocks

    def _runs_at_once(self, blocks: Iterable[Block]) -> bool:
        ranks = [self._ranks[node] for block in blocks for node in block.nodes if node in self._ranks]
        return not ranks or max(ranks) - min(ranks) < len(ranks)

    def _around(self, module: _Module, parts: list[Block]) -> Block:
        flow, arranger = self._flow, self._arranger
        nodes = arranger.nodes_in(parts)
        type_ = flow.types.get("" if module is self._root else module.name, "")
        if module.is_list and module is not self._root and _are_repeats(parts):
            units = with_differences(arranger.in_order(parts))
            children = arranger.in_batches(units, module.label)
            label, type_ = f"{module.label} × {len(units)}", Counter(unit.type for unit in units).most_common(1)[0][0]
            return Block(module.name, label, type_, nodes, children, flow, "module", len(units), which_differ(units))
        if len(nodes) == 1 and not module.inner and module is not self._root:
            return Block(module.name, module.label, type_ or parts[0].type, nodes, (), flow, "module")
        return Block(module.name, module.label, type_, nodes, arranger.arrange(parts), flow, "module")


def _are_repeats(parts: Sequence[Block]) -> bool:
    if len(parts) < 2 or any(kind_of(part) != "module" for part in parts):
        return False
    makeups = [makeup(part) for part in parts]
    most_alike = max(Counter(item.structure for item in makeups).values())
    return 2 * most_alike > len(parts) and len(set(rough_keys(parts, makeups))) == 1


def _label(scope: str, parent: _Module | None) -> str:
    """Return a module's own name. A mere number keeps the name of its list."""
    if parent is None:
        return scope
    own = scope.removeprefix(parent.name).lstrip("./")
    return f"{parent.label}.{own}" if own.isdecimal() else own


def _placed(flow: Flow) -> list[Scopes]:
    """Return each node's modules. One that has none joins the innermost module that holds all its neighbours."""
    known = {node.name: node.scopes for node in flow.nodes if node.scopes is not None}
    unknown = [node for node in flow.nodes if node.scopes is None]
    if not known or not unknown:
        return [node.scopes or () for node in flow.nodes]
    before, after = dict(known), dict(known)
    for node in unknown:
        if node.name not in flow.helpers:
            makers = (flow.producers.get(tensor) for tensor in node.inputs if tensor not in flow.weights)
            before[node.name] = _common(before.get(name or "", ()) for name in makers if name not in flow.helpers)
    for node in reversed(unknown):
        after[node.name] = _common(after.get(name, ()) for name in _readers(flow, node))
    return [_common([before.get(node.name, after[node.name]), after[node.name]]) for node in flow.nodes]


def _readers(flow: Flow, node: FlowNode) -> Iterable[str]:
    return (reader for tensor in node.outputs for reader in flow.readers.get(tensor, ()))


def _common(paths: Iterable[Scopes]) -> Scopes:
    shared = itertools.takewhile(lambda scopes: len(set(scopes)) == 1, zip(*paths, strict=False))
    return tuple(scopes[0] for scopes in shared)
