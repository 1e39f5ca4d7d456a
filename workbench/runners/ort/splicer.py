"""Adding nodes to the private copy of a model that a runner executes."""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.naming import FreshNames
from workbench.graphs.traversal import all_nodes, all_values


class Splicer:
    """Puts nodes before or after others. Their names start with ``purpose``, and clash with none in the model."""

    def __init__(self, model: ir.Model, purpose: str) -> None:
        self._purpose = purpose
        self._node_names = FreshNames(node.name for node in all_nodes(model))
        self._tensor_names = FreshNames(value.name for value in all_values(model))

    def before(
        self, node: ir.Node, op_type: str, *inputs: ir.Value, **attributes: float | ir.TensorProtocol
    ) -> ir.Value:
        """Add a node before another, and return its output."""
        added = ir.node(op_type, inputs, attributes, name=self._node_names.like(self._purpose))
        added.outputs[0].name = self._tensor_names.like(f"{self._purpose}_out")
        node.prepend(added)
        return added.outputs[0]

    def after(self, node: ir.Node, op_type: str, *inputs: ir.Value) -> None:
        """Pass a node's first output through another node, whose result takes over its name and its readers."""
        value = node.outputs[0]
        result = ir.Value(name=value.name, type=value.type, shape=value.shape)
        value.replace_all_uses_with(result, replace_graph_outputs=True)
        value.name, value.shape = self._tensor_names.like(f"{value.name}_{self._purpose}"), None
        node.append(ir.node(op_type, [value, *inputs], outputs=[result], name=self._node_names.like(self._purpose)))

    def cast_after(self, node: ir.Node, value: ir.Value, *dtypes: ir.DataType) -> list[ir.Value]:
        """Cast a node's output to each type in turn. The last of the results takes over its name and its readers."""
        results = [
            ir.Value(name=self._tensor_names.like(f"{value.name}_{dtype.short_name()}"), type=ir.TensorType(dtype))
            for dtype in dtypes[:-1]
        ]
        results.append(ir.Value(name=value.name, type=ir.TensorType(dtypes[-1]), shape=value.shape))
        value.replace_all_uses_with(results[-1], replace_graph_outputs=True)
        value.name = self._tensor_names.like(f"{value.name}_exact")
        names = (self._node_names.like(f"{node.name}/{self._purpose}") for _ in dtypes)
        node.append(
            ir.node("Cast", [source], {"to": int(dtype)}, outputs=[result], name=name)
            for source, dtype, result, name in zip([value, *results[:-1]], dtypes, results, names, strict=True)
        )
        return results
