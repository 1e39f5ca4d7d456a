"""A graph without its weights, for a viewer."""

from __future__ import annotations

import math

import onnx

from workbench.graphs.walking import proto_parts, proto_tensors

# Shapes, axes, scales and scalars explain a graph. Anything longer is a weight.
_SHOWN_ELEMENTS = 8


def without_weights(skeleton: onnx.ModelProto) -> bytes:
    """Serialize a model in which weights keep only their name, type and shape. Consumes the skeleton."""
    for tensor in proto_tensors(skeleton):
        if math.prod(tensor.dims) > _SHOWN_ELEMENTS:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    for part in proto_parts(skeleton):
        for node in part.node:
            node.ClearField("metadata_props")
            for attribute in node.attribute:
                # Lists of numbers hold weights too, in Constant nodes and in the ai.onnx.ml operators.
                if len(attribute.floats) > _SHOWN_ELEMENTS:
                    attribute.ClearField("floats")
    return bytes(skeleton.SerializeToString())
