"""A graph or a part of it without its weights, for a viewer."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection

import onnx
import onnx_ir as ir

from workbench.graphs.traversal import proto_parts, proto_tensors, values_read_by

# Shapes, axes, scales and scalars explain a graph. Anything longer is a weight.
_SHOWN_ELEMENTS = 8
_MAX_READERS = 12


def strip(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """Remove the values of weights, and keep their name, type and shape. Mutates the skeleton and returns it."""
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
    return skeleton


def weight_without_values(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    """Serialize a stored tensor as `strip` would leave it."""
    if tensor.size > _SHOWN_ELEMENTS:
        return onnx.TensorProto(name=name, dims=tensor.shape.numpy(), data_type=int(tensor.dtype))
    proto = ir.serde.serialize_tensor(tensor)
    proto.name = name
    return proto


def part_of(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """Make a model of some nodes. The tensors that cross its edge become inputs and outputs."""
    parts = list(proto_parts(model))
    graphs = [part for part in parts if isinstance(part, onnx.GraphProto)]
    weights = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    infos = {info.name: info for part in parts for info in part.value_info}
    infos |= {info.name: info for graph in graphs for info in (*graph.input, *graph.output)}
    nodes = [node for part in parts for node in part.node if node.name in names]
    made = dict.fromkeys(name for node in nodes for name in node.output if name)
    read = dict.fromkeys(name for node in nodes for name in node.input if name)
    wanted = {name for part in parts for node in part.node if node.name not in names for name in node.input}
    wanted.update(info.name for graph in graphs for info in graph.output)

    def info(name: str) -> onnx.ValueInfoProto:
        return infos.get(name) or onnx.ValueInfoProto(name=name)

    graph = onnx.GraphProto(
        name=model.graph.name,
        node=nodes,
        initializer=[weights[name] for name in read if name in weights],
        input=[info(name) for name in read if name not in made and name not in weights],
        output=[info(name) for name in made if name in wanted or name not in read],
        value_info=[infos[name] for name in made if name in infos],
    )
    return onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import, graph=graph)


def neighbourhood(start: ir.Node, limit: int) -> list[ir.Node]:
    """Return the nodes of the same graph that are nearest to one."""
    found = {start: None}
    pending = deque([start])
    while pending and len(found) < limit:
        node = pending.popleft()
        producers = [value.producer() for value in values_read_by(node)]
        # Without a limit, a mask that every layer reads would pull in one node from each layer.
        readers = [reader for value in node.outputs for reader in value.consumers()[:_MAX_READERS]]
        for other in (*producers, *readers):
            if other is not None and other.graph is start.graph and other not in found and len(found) < limit:
                found[other] = None
                pending.append(other)
    return list(found)
