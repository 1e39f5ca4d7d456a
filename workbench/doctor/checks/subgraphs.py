"""Parts of a graph for TensorRT to try: its first nodes, or all but some."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from workbench.edits.builder.wiring import delete
from workbench.edits.simplify.cleanup import remove_dead
from workbench.errors import EditError
from workbench.graphs.draft import Change, Draft
from workbench.graphs.regions import outer_reads


@dataclass(frozen=True)
class RemoveNodes(Change):
    """Takes nodes out of the main graph. What they read becomes outputs, and what they gave becomes inputs.

    Attributes:
        shapes: The real shapes of their results, where those are known.
    """

    names: Collection[str]
    shapes: Mapping[str, tuple[int, ...]]

    def _change(self, draft: Draft) -> None:
        graph = draft.model.graph
        nodes = [node for node in graph if node.name in self.names]
        gone = {value for node in nodes for value in node.outputs}
        reads = (value for node in nodes for value in outer_reads(node) if value.producer() and _can_cross(value))
        ends = [value for value in dict.fromkeys((*graph.outputs, *reads)) if value not in gone]
        graph.outputs[:] = [value for value in ends if (maker := value.producer()) and maker.op_type != "Constant"]
        for node in reversed(nodes):
            for value in (value for value in node.outputs if value.uses()):
                shape = self.shapes.get(value.name or "", value.shape)
                if shape is None or not isinstance(value.type, ir.TensorType):
                    raise EditError(f"Too little is known of {value.name} to make it an input.", code="unknown-shape")
                graph.inputs.append(twin := ir.Value(name=value.name, type=value.type, shape=ir.Shape(shape)))
                value.replace_all_uses_with(twin)
            delete(draft, node)
        remove_dead(draft)
        graph.inputs[:] = [value for value in graph.inputs if value.uses() or value.is_initializer()]
        draft.shapes_are_fresh = True


def _can_cross(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.DOUBLE
