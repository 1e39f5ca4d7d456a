"""Replaces a node by ONNX's definition of its operator. Many, such as Attention, are defined by simpler ones."""

from __future__ import annotations

from collections.abc import Collection

import onnx
import onnx_ir as ir

from workbench.edits.builder.wiring import graph_of
from workbench.edits.fixes.fix import Fix
from workbench.edits.opsets import InlineFunctions
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.operators import opset_of, schema_of
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.logs import log_ignored

_DOMAIN = "workbench.spelt_out"


def _suits(model: ir.Model, node: ir.Node) -> bool:
    schema = None if node.domain else schema_of(node.op_type, "", opset_of(model))
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _change(draft: Draft, nodes: Collection[ir.Node]) -> None:
    model = draft.model
    fill_in_shapes(model)
    for index, node in enumerate(nodes):
        function = _definition(model, node)
        function.domain, function.name = _DOMAIN, f"{node.op_type}_{index}"
        for inner in function:
            inner.name = f"{node.name}/{inner.op_type}"
            inner.metadata_props.update(node.metadata_props)
        function.opset_imports[""] = opset_of(model)
        model.functions[function.identifier()] = function
        _call_instead(node, function)
    model.opset_imports[_DOMAIN] = 1
    draft.apply(InlineFunctions())
    del model.opset_imports[_DOMAIN]


def _call_instead(node: ir.Node, function: ir.Function) -> None:
    """Replace a node by a call that has only those of its outputs which are not left out."""
    outputs = [value for value in node.outputs if value.name]
    call = ir.Node(function.domain, function.name, node.inputs, node.attributes.values(), num_outputs=len(outputs))
    call.name = node.name
    call.metadata_props.update(node.metadata_props)
    ir.convenience.replace_nodes_and_values(graph_of(node), node, [node], [call], outputs, call.outputs)


def _definition(model: ir.Model, node: ir.Node) -> ir.Function:
    opset = opset_of(model)
    schema = schema_of(node.op_type, "", opset)
    assert schema is not None
    for name, attribute in schema.attributes.items():
        if name not in node.attributes and attribute.default_value.type:
            node.attributes[name] = ir.serde.deserialize_attribute(attribute.default_value)
    try:
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            types = [
                (ir.serde.serialize_value(v).type if v else onnx.TypeProto()).SerializeToString() for v in node.inputs
            ]
            call = ir.serde.serialize_node(node).SerializeToString()
            body = schema.get_context_dependent_function_with_opset_version(opset, call, types)  # type: ignore[attr-defined]
        else:
            body = schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
    except (ValueError, IndexError, RuntimeError):
        log_ignored("The operator is treated as having no definition.")
        body = b""
    proto = onnx.FunctionProto.FromString(body)
    if not proto.node:
        raise refusal(node, f"ONNX has no definition of {node.op_type} for these inputs.", code="fix-not-applicable")
    proto.output[:] = [name for name, value in zip(proto.output, node.outputs, strict=False) if value.name]
    return ir.serde.deserialize_function(proto)


FIX = Fix("Spell operators out by their ONNX definition", _suits, _change)
