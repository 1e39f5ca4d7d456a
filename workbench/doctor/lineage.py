"""Leading the nodes that fixes made back to the nodes that they were made for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.graphs.graph import Graph, ir_of, metadata_of


class Origin(NamedTuple):
    """The ``root`` is the node of the first graph that a node stands for, and ``step`` counts the fix that made it."""

    root: str
    step: int


@dataclass(frozen=True)
class Lineage:
    """The origin of each node that a series of fixes has made, by its name."""

    origins: Mapping[str, Origin] = field(default_factory=dict)

    def root_of(self, name: str) -> str:
        """Return the first graph's node that a node is, or stands for."""
        return self.origins[name].root if name in self.origins else name

    def extended(self, before: Graph, after: Graph, step: int, fixed: Sequence[str]) -> Lineage:
        """Return the lineage after one more fix, which was meant for the nodes named ``fixed``."""
        old, made_for = ir_of(before).nodes, metadata_of(after).made_for
        by_operator = {old[name].op_type: name for name in reversed(fixed) if name in old}
        has_inlined = bool(ir_of(before).model.functions) and not ir_of(after).model.functions
        parents: dict[str, str] = {}
        for name, parent in made_for.items():
            parents[name] = parents.get(parent, parent)
        origins = dict(self.origins)
        for name, node in ir_of(after).nodes.items():
            if name in parents:
                parent = parents[name]
            elif name in old:
                if node.op_type == old[name].op_type:
                    continue
                parent = name
            elif (stem := name.rpartition("/")[0]) in old:  # as an operator's definition names its nodes
                parent = stem
            elif has_inlined:  # a copy of a function's node
                parent = by_operator.get(node.op_type, "")
            else:
                parent = next(iter(fixed), "")
            if parent:
                origins[name] = Origin(self.root_of(parent), step)
        return Lineage(origins)
