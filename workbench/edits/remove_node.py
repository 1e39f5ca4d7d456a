"""Taking a node out."""

from __future__ import annotations

from dataclasses import KW_ONLY

import onnx_ir as ir
from pydantic.dataclasses import dataclass

from workbench.edits.base import Edit
from workbench.edits.lookup import check_input_index, find_node, refusal
from workbench.edits.wiring import drop_if_unused, redirect
from workbench.graphs.walking import subgraphs_of


@dataclass(frozen=True, repr=False)
class RemoveNode(Edit):
    """Remove a node. What read its result reads one of its inputs instead.

    Attributes:
        node: The node's name.
        keep_input: The position of the input that takes the result's place. By default, the first that is no constant.
    """

    node: str
    _: KW_ONLY
    keep_input: int | None = None

    def __str__(self) -> str:
        return f"Remove {self.node}"

    def _change(self, model: ir.Model) -> None:
        node = find_node(model, self.node)
        used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
        if len(used) > 1:
            message = f"{len(used)} results of {node.name} are in use, and one input can't stand in for them all."
            raise refusal(node, message, "Rewire the nodes that read them first.")
        if used:
            redirect(model, used[0], self._stand_in(node))
        inputs = list(node.inputs)
        for inner in (inner for body in subgraphs_of(node) for inner in body.all_nodes()):
            inputs.extend(inner.inputs)
            inner.resize_inputs(0)
        assert node.graph is not None
        node.graph.remove(node, safe=True)
        drop_if_unused(inputs)

    def _stand_in(self, node: ir.Node) -> ir.Value:
        if self.keep_input is None:
            candidates = sorted((value for value in node.inputs if value is not None), key=_is_constant)
        else:
            check_input_index(node, self.keep_input)
            candidates = [value for value in [node.inputs[self.keep_input]] if value is not None]
        if not candidates:
            message = f"{node.name} has no input that could take the place of its result."
            raise refusal(node, message, "Rewire the nodes that read it first.")
        return candidates[0]


def _is_constant(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_initializer() or (producer is not None and producer.op_type == "Constant")
