"""Feeding a node from another tensor."""

from __future__ import annotations

import onnx_ir as ir
from pydantic.dataclasses import dataclass

from workbench.edits.base import Edit
from workbench.edits.lookup import check_input_index, find_node, refusal, visible_values
from workbench.edits.wiring import drop_if_unused
from workbench.errors import suggest
from workbench.graphs.graph import Graph
from workbench.graphs.nodes import describe_value
from workbench.graphs.walking import all_nodes, subgraphs_of
from workbench.inputs.tensors import TensorInfo


@dataclass(frozen=True, repr=False)
class RewireInput(Edit):
    """Make a node read another tensor.

    Attributes:
        node: The node's name.
        index: The position of the input, from 0.
        tensor: The name of a graph input, a weight or another node's result.
    """

    node: str
    index: int
    tensor: str

    def __str__(self) -> str:
        return f"Rewire input {self.index} of {self.node} to {self.tensor}"

    @staticmethod
    def choices(graph: Graph, node: str, index: int) -> tuple[TensorInfo, ...]:
        """List the tensors of the input's type and rank that make no cycle, those of the same shape first."""
        target = find_node(graph._ir, node)
        check_input_index(target, index)
        current, later = target.inputs[index], _dependents(graph._ir, target)
        values = [
            value
            for value in visible_values(graph._ir, target).values()
            if value is not current and value.producer() not in later and (current is None or _fits(value, current))
        ]
        values.reverse()  # the nearest first
        values.sort(key=lambda value: current is None or value.shape != current.shape)
        return tuple(map(describe_value, values))

    def _change(self, model: ir.Model) -> None:
        node = find_node(model, self.node)
        check_input_index(node, self.index)
        values = visible_values(model, node)
        if self.tensor not in values:
            raise refusal(node, f"{node.name} can see no tensor named {self.tensor!r}. {suggest(self.tensor, values)}")
        previous = node.inputs[self.index]
        node.replace_input_with(self.index, values[self.tensor])
        drop_if_unused([previous])


def _fits(value: ir.Value, current: ir.Value) -> bool:
    same_type = value.type is None or current.type is None or value.type == current.type
    return same_type and (value.shape is None or current.shape is None or len(value.shape) == len(current.shape))


def _dependents(model: ir.Model, start: ir.Node) -> set[ir.Node]:
    owners = {body: node for node in all_nodes(model) for body in subgraphs_of(node)}
    found, pending = {start}, [start]
    while pending:
        node = pending.pop()
        owner = owners.get(node.graph) if node.graph is not None else None
        for other in (*node.successors(), owner):
            if other is not None and other not in found:
                found.add(other)
                pending.append(other)
    return found
