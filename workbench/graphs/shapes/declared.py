"""Keeping a model's type and shape annotations up to date.

Exporters know more than ONNX's inference does, such as that an axis is ``2*length``. So after an edit only the
annotations that it may have touched are inferred again.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from functools import cached_property

import onnx
import onnx_ir as ir

from workbench.graphs.io.lazy_weights import hold_by_reference
from workbench.graphs.io.protos import disguise, serialize
from workbench.graphs.operators import is_custom
from workbench.graphs.shapes.symbolic import complete_shapes, is_nameless
from workbench.graphs.traversal import all_graphs, all_nodes, all_values, nodes_in, own_values, subgraphs_of
from workbench.logs import log_ignored

ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def with_inferred_shapes(skeleton: onnx.ModelProto, *, strict: bool) -> onnx.ModelProto:
    """Run ONNX's inference. It follows the values of integer vectors too, unless one is too long for the skeleton."""
    run = functools.partial(onnx.shape_inference.infer_shapes, skeleton, check_type=strict, strict_mode=strict)
    try:
        return run(data_prop=True)
    except ONNX_ERRORS as error:
        if "Cannot parse data from external tensors" not in str(error):
            raise
    return run(data_prop=False)


def infer(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """Annotate a serialized model as far as ONNX can."""
    try:
        return with_inferred_shapes(skeleton, strict=False)
    except ONNX_ERRORS:
        log_ignored("The shapes that ONNX can't infer stay unknown.")
        return skeleton


def fill_in_shapes(model: ir.Model) -> None:
    """Infer the annotations that a model lacks. Mutates the model."""
    if any(value.shape is None for node in nodes_in(model.graph) for value in node.outputs if value.name):
        hold_by_reference(model)  # or the weights would be serialized too
        adopt(model.graph, infer(serialize(model)).graph)


class StaleShapes:
    """Updates the annotations that an edit may have made wrong. Call `clear`, infer shapes, then call `refresh`."""

    def __init__(self, edited: ir.Model, original: ir.Model) -> None:
        self._model = edited
        self._before = {node.name: node for node in all_nodes(original)}
        self._previous = {value: (value.type, value.shape) for value in all_values(edited)}
        self._changed: set[ir.Node] = set()

    def clear(self) -> None:
        """Remove the annotations of the nodes that the edit may have affected."""
        for node, unchanged in self._review(self._model.graph):
            # Nothing can infer a plugin's outputs, so they stay as they were declared.
            if not unchanged and not is_custom(self._model, node):
                for value in node.outputs:
                    value.type = value.shape = None

    def refresh(self, inferred: onnx.ModelProto) -> None:
        """Take annotations from an inference, and the earlier ones wherever the edit turns out to have no effect."""
        adopt(self._model.graph, inferred.graph)
        cleared = self._changed
        self._changed = set()
        for node, unchanged in self._review(self._model.graph):
            if node not in cleared:
                continue
            for value in node.outputs:
                old_type, old_shape = self._previous.get(value, (None, None))
                value.type = value.type or old_type
                if unchanged and old_shape is not None and _agree(old_shape, value.shape):
                    value.shape = old_shape
        self._complete_outputs(cleared)

    def _complete_outputs(self, cleared: set[ir.Node]) -> None:
        outputs = self._model.graph.outputs
        complete_shapes(self._model, [item for item in outputs if item.producer() in cleared or item.shape is None])
        for graph in all_graphs(self._model):
            for value in graph.outputs:
                _, old_shape = self._previous.get(value, (None, None))
                if value.producer() in cleared and old_shape is not None:
                    value.shape = self._with_labels(old_shape, value.shape)

    def _with_labels(self, old: ir.Shape, new: ir.Shape | None) -> ir.Shape:
        """Keep an output's rank, which ONNX requires, and those old axis names that no other axis uses."""
        sizes: list[int | ir.SymbolicDim | None] = [None] * len(old) if new is None else list(new)
        if len(old) != len(sizes):
            return ir.Shape(sizes)
        for axis, size in enumerate(old):
            if is_nameless(sizes[axis]) and not isinstance(size, int) and str(size) not in self._names_in_use:
                sizes[axis] = size
        return ir.Shape(sizes)

    @cached_property
    def _names_in_use(self) -> set[str]:
        return {str(size) for value in all_values(self._model) for size in value.shape or ()}

    def _review(self, graph: ir.Graph) -> Iterator[tuple[ir.Node, bool]]:
        """Yield each node in order, and whether its outputs are sure to have the types and shapes that they had."""
        for node in graph:
            unchanged = self._is_unchanged(node)
            bodies = list(subgraphs_of(node))
            for body in bodies:
                if not unchanged:
                    # ONNX Runtime needs the shapes of a Loop's counter and condition, and ONNX infers neither.
                    for value in body.inputs[2 if node.op_type == "Loop" else 0 :]:
                        value.shape = None
                yield from self._review(body)
            function = self._model.functions.get(node.op_identifier())
            if function:
                bodies.append(function.graph)
                yield from self._review(function.graph)
            unchanged = unchanged and not any(inner in self._changed for body in bodies for inner in body)
            if not unchanged:
                self._changed.add(node)
            yield node, unchanged

    def _is_unchanged(self, node: ir.Node) -> bool:
        old = self._before.get(node.name)
        return (
            old is not None
            and old.op_identifier() == node.op_identifier()
            and (len(old.inputs), len(old.outputs)) == (len(node.inputs), len(node.outputs))
            and _settings(old) == _settings(node)
            and all(map(self._is_alike, old.inputs, node.inputs))
        )

    def _is_alike(self, old: ir.Value | None, new: ir.Value | None) -> bool:
        if old is None or new is None:
            return old is new
        if old.type != new.type or _dimensions(old.shape) != _dimensions(new.shape):
            return False
        if new.shape is not None and len(new.shape) > 1:
            return True
        # A scalar or a list may be a shape or an axis, so its content matters too.
        return old.name == new.name and old.const_value is new.const_value and new.producer() not in self._changed


def _settings(node: ir.Node) -> dict[str, object]:
    return {
        name: [value.name for value in attribute.value.outputs] if isinstance(attribute.value, ir.Graph) else attribute
        for name, attribute in node.attributes.items()
    }


def _dimensions(shape: ir.Shape | None) -> list[str] | None:
    return None if shape is None else [str(size) for size in shape]


def _agree(old: ir.Shape, new: ir.Shape | None) -> bool:
    if new is None:
        return True
    sizes = zip(old, new, strict=False)
    return len(old) == len(new) and all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))


def adopt(graph: ir.Graph, inferred: onnx.GraphProto) -> None:
    """Copy the annotations that a graph lacks from its serialized copy with inferred shapes. Mutates the graph."""
    types = {info.name: info.type for info in (*inferred.value_info, *inferred.input, *inferred.output)}
    for value in own_values(graph):
        if value.name not in types or (value.shape is not None and value.type is not None):
            continue
        kind = disguise(types[value.name])
        value.type = ir.serde.deserialize_type_proto_for_type(kind) or value.type
        shape = ir.serde.deserialize_type_proto_for_shape(kind) if value.shape is None else None
        if shape is not None:
            # ONNX invents names for sizes that it can't work out. They say nothing, and may clash.
            value.shape = ir.Shape([None if str(size).startswith("unk__") else size for size in shape])
    for node, inferred_node in zip(graph, inferred.node, strict=True):
        for attribute in inferred_node.attribute:
            if attribute.HasField("g"):
                adopt(node.attributes[attribute.name].as_graph(), attribute.g)
