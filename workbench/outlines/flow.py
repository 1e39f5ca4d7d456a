"""`Flow`: what an outline needs to know of a graph, whether that is ONNX or traced from PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workbench.inputs.tensors import TensorInfo
from workbench.source_lines import SourceLine

Scopes = tuple[str, ...]  # the full names of the modules around a node, outermost first
# A "measure" reads only its input's shape, and a "move" only rearranges or converts values.
Role = Literal["compute", "measure", "move", "random"]

MOST_SCOPES = 32
_LONGEST_SETTING = 8  # a shorter constant is a scale or a list of axes, and no weight


@dataclass(frozen=True, slots=True)
class FlowNode:
    """One node. Its ``scopes`` are None if its module is unknown, and its ``settings`` are its attributes as text."""

    name: str
    op: str
    scopes: Scopes | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    role: Role = "compute"
    settings: str = ""


@dataclass(frozen=True, eq=False)
class Flow:
    """Nodes in an order in which they can run, and the tensors between them.

    Attributes:
        name: What the model is called.
        nodes: The nodes, each with a name of its own.
        tensors: Every tensor by name.
        weights: The stored tensors, and how many parameters each counts for.
        inputs: The model's inputs.
        outputs: The model's outputs.
        types: The class of each module, where that is known.
        flops: The FLOPs of each node that holds matrix products, or None if its sizes are unknown.
        stack_of: Returns the lines of code that led to a node, outermost first.
        remark: What the FLOPs are for, if that is not plain.
    """

    name: str
    nodes: Sequence[FlowNode]
    tensors: Mapping[str, TensorInfo]
    weights: Mapping[str, int]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: Mapping[str, str]
    flops: Mapping[str, int | None]
    stack_of: Callable[[str], Sequence[SourceLine]]
    remark: str = ""

    @cached_property
    def positions(self) -> Mapping[str, int]:
        """The place of each node in `nodes`."""
        return {node.name: position for position, node in enumerate(self.nodes)}

    def node(self, name: str) -> FlowNode:
        """Return the node of that name."""
        return self.nodes[self.positions[name]]

    @cached_property
    def producers(self) -> Mapping[str, str]:
        """The node that makes each tensor."""
        return {tensor: node.name for node in self.nodes for tensor in node.outputs}

    @cached_property
    def readers(self) -> Mapping[str, Sequence[str]]:
        """The nodes that read each tensor."""
        readers: dict[str, list[str]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                readers.setdefault(tensor, []).append(node.name)
        return readers

    @property
    def helpers(self) -> frozenset[str]:
        """The nodes that never touch the data: constants, shape arithmetic, and those that prepare a weight."""
        return self._helpers[0]

    @property
    def shape_arithmetic(self) -> frozenset[str]:
        """The helpers that have nothing to do with weights."""
        return self._helpers[1]

    def is_constant(self, node: FlowNode) -> bool:
        """Return whether a node only holds a stored tensor."""
        return len(node.outputs) == 1 and node.outputs[0] in self.weights

    @cached_property
    def _helpers(self) -> tuple[frozenset[str], frozenset[str]]:
        weights = {name for name, size in self.weights.items() if size > _LONGEST_SETTING}
        without_data, outputs = set(self.weights), set(self.outputs)
        helpers, arithmetic = set(), set()
        for node in self.nodes:
            reads_weight = node.role != "measure" and not weights.isdisjoint(node.inputs)
            computes = node.role == "random" or (reads_weight and node.role != "move")
            reads_data = node.role != "measure" and not without_data.issuperset(node.inputs)
            if node.outputs and (computes or reads_data or not outputs.isdisjoint(node.outputs)):
                continue
            helpers.add(node.name)
            without_data.update(node.outputs)
            if reads_weight:
                weights.update(node.outputs)
            elif not self.is_constant(node):
                arithmetic.add(node.name)
        return frozenset(helpers), frozenset(arithmetic)


def scopes_of(module: str) -> Scopes:
    """Return a module's path with those of the modules around it: ``a.b`` gives ``a`` and ``a.b``."""
    parts = [part for part in module.split(".", MOST_SCOPES - 1) if part]
    return tuple(".".join(parts[: depth + 1]) for depth in range(len(parts)))
