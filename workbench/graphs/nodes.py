"""Read-only descriptions of a graph's parts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from workbench.graphs.formats.dtypes import dtype_name
from workbench.graphs.io.protos import is_disguised
from workbench.graphs.provenance import module_of, source_of
from workbench.inputs.tensors import TensorInfo, format_shape
from workbench.source_lines import SourceLine

_LISTED_ELEMENTS = 16


@dataclass(frozen=True)
class Node:
    """One ONNX node. An optional input that is left out is None."""

    name: str
    op_type: str
    domain: str
    inputs: tuple[TensorInfo | None, ...] = field(repr=False)
    outputs: tuple[TensorInfo, ...] = field(repr=False)
    attributes: Mapping[str, Any] = field(repr=False, hash=False)
    module: str | None
    source: SourceLine | None


def describe_node(node: ir.Node) -> Node:
    """Return the public description of an onnx_ir node."""
    return Node(
        name=node.name or "",
        op_type=node.op_type,
        domain=node.domain,
        inputs=tuple(None if value is None else describe_value(value) for value in node.inputs),
        outputs=tuple(describe_value(value) for value in node.outputs if value.name),
        attributes={name: _plain(attribute) for name, attribute in node.attributes.items()},
        module=module_of(node),
        source=source_of(node),
    )


def describe_value(value: ir.Value) -> TensorInfo:
    """Return the name, type and shape of an onnx_ir value."""
    dtype = "unknown" if value.dtype is None else dtype_name(value.dtype)
    if isinstance(value.type, ir.SequenceType):
        dtype = f"sequence of {dtype}"
    elif is_disguised(value):
        dtype = "map"
    shape = None if value.shape is None else tuple(_dimension(size) for size in value.shape)
    return TensorInfo(value.name or "", dtype, shape)


def _dimension(size: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(size, int):
        return size if size >= 0 else None  # some exporters write -1 for "any"
    return size.value or None


def _plain(attribute: ir.Attr) -> Any:
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = attribute.as_tensor()
        if tensor.size <= _LISTED_ELEMENTS:
            return tensor.numpy().tolist()
        return f"{dtype_name(tensor.dtype)} {format_shape(tensor.shape.numpy())}"
    if attribute.type in (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS):
        return list(attribute.value)
    if attribute.type == ir.AttributeType.GRAPH:
        return f"graph of {len(attribute.as_graph())} nodes"
    return attribute.value


def node_row(node: Node) -> dict[str, str]:
    """Return a node as a row of a table, with the columns that a trace has."""
    inputs = [tensor for tensor in node.inputs if tensor]
    return {
        "name": node.name,
        "op": node.op_type,
        "inputs": ", ".join(tensor.sizes for tensor in inputs),
        "outputs": ", ".join(tensor.sizes for tensor in node.outputs),
        "type": ", ".join(dict.fromkeys(tensor.dtype for tensor in node.outputs)),
        "module": node.module or "",
        "source": str(node.source or ""),
    }
