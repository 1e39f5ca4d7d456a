"""What ONNX says about an operator at a model's opset."""

from __future__ import annotations

import functools
from typing import cast

import onnx
import onnx_ir as ir

from workbench.logs import log_ignored

# ONNX Runtime puts these into the standard domain, though ONNX doesn't define them.
_RUNTIME_OPERATORS = ("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")


@functools.cache
def schema_of(op_type: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    """Return an operator's definition, or None for one that ONNX doesn't have at that opset."""
    try:
        if onnx.defs.has(op_type, opset, domain):
            return onnx.defs.get_schema(op_type, opset, domain)
    except TypeError:  # a damaged file can hold a name or a version that ONNX's C++ doesn't take
        log_ignored("The operator is treated as unknown.")
    return None


def opset_of(model: ir.Model, domain: str = "") -> int:
    """Return the version of a domain that a model uses."""
    return model.opset_imports.get(domain, 1)


def is_custom(model: ir.Model, node: ir.Node) -> bool:
    """Return whether a node's operator is defined neither by ONNX nor by a function of the model."""
    known = schema_of(node.op_type, node.domain, opset_of(model, node.domain))
    return known is None and node.op_identifier() not in model.functions


def is_runtime_operator(node: ir.Node) -> bool:
    """Return whether a node's operator is one of ONNX Runtime's own."""
    return node.domain.startswith("com.microsoft") or (not node.domain and node.op_type in _RUNTIME_OPERATORS)


@functools.cache
def standard_operators(opset: int) -> dict[str, onnx.defs.OpSchema]:
    """Return the operators of the default domain by name."""
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    return {name: schema for name in names if (schema := schema_of(name, "", opset)) and not schema.deprecated}


def constant_of(model: ir.Model, value: ir.Value | None) -> ir.TensorProtocol | None:
    """Return a value's tensor if it is constant. From IR version 4 on, callers can override an input's default."""
    if value is None or (value.is_graph_input() and (model.ir_version >= 4 or value.graph is not model.graph)):
        return None
    return stored_tensor(value)


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """Return the tensor of an initializer or a Constant node."""
    if value.is_initializer():
        return value.const_value
    node = value.producer()
    if node is None or node.op_type != "Constant" or node.domain or len(node.attributes) != 1:
        return None
    (attribute,) = node.attributes.data.values()
    if attribute.is_ref():
        return None
    if attribute.type == ir.AttributeType.TENSOR:  # far quicker than the call
        return cast("ir.TensorProtocol", attribute.value)
    return ir.convenience.get_const_tensor(value)
