"""Cutting nodes out of a graph, so that TensorRT can try to build the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.edits.builder.wiring import delete
from workbench.edits.simplify.cleanup import remove_dead
from workbench.errors import EditError
from workbench.graphs.draft import Change, Draft
from workbench.graphs.regions import outer_reads

_OUTPUT_TYPES = ("FLOAT", "FLOAT16", "BFLOAT16", "INT64", "INT32", "BOOL")


@dataclass(frozen=True)
class RemoveNodes(Change):
    """Takes nodes out of the main graph. Their inputs become graph outputs, and their outputs graph inputs.

    Attributes:
        names: The nodes to remove.
        shapes: The real shapes of their outputs, where those are known.
    """

    names: Collection[str]
    shapes: Mapping[str, tuple[int, ...]]

    def _change(self, draft: Draft) -> None:
        graph = draft.model.graph
        nodes = [node for node in graph if node.name in self.names]
        removed = {value for node in nodes for value in node.outputs}
        outputs = dict.fromkeys((*graph.outputs, *_outputs_before(nodes)))
        graph.outputs[:] = [value for value in outputs if value not in removed and _is_computed(value)]
        for node in reversed(nodes):
            for value in node.outputs:
                if value.uses():
                    self._replace_with_input(value, graph)
            delete(draft, node)
        remove_dead(draft)
        graph.inputs[:] = [value for value in graph.inputs if value.uses() or value.is_initializer()]
        draft.shapes_are_fresh = True

    def _replace_with_input(self, value: ir.Value, graph: ir.Graph) -> None:
        shape = self.shapes.get(value.name or "", value.shape)
        if shape is None or not isinstance(value.type, ir.TensorType):
            raise EditError(f"Too little is known of {value.name} to make it an input.", code="unknown-shape")
        new_input = ir.Value(name=value.name, type=value.type, shape=ir.Shape(shape))
        graph.inputs.append(new_input)
        value.replace_all_uses_with(new_input)


def _outputs_before(nodes: Sequence[ir.Node]) -> Iterator[ir.Value]:
    """Yield what some nodes read. For a value that TensorRT might refuse as an output, go back to its operands."""
    seen, pending = set(nodes), list(reversed(nodes))
    while pending:
        for value in outer_reads(pending.pop()):
            producer = value.producer()
            if _can_be_output(value):
                yield value
            elif producer is not None and producer not in seen:
                seen.add(producer)
                pending.append(producer)


def _can_be_output(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.name in _OUTPUT_TYPES


def _is_computed(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type != "Constant"
