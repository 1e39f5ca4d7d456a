"""Hashes of what a graph holds, however its file stores that. They are XXH3-128, which detects changes, not forgery."""

from __future__ import annotations

import types
import weakref
from collections.abc import Mapping

import onnx
import xxhash

from workbench.graphs.io.lazy_weights import Weight
from workbench.graphs.io.writer import take_weight
from workbench.graphs.traversal import proto_parts, proto_tensors

# The steps of a session share most of their weights, and each is read once.
_digests: weakref.WeakKeyDictionary[Weight, bytes] = weakref.WeakKeyDictionary()


def model_hash(skeleton: onnx.ModelProto, weights: Mapping[str, Weight]) -> str:
    """Hash all that TensorRT gets. Comments, source lines and inner shapes don't count. Consumes the skeleton."""
    digest = xxhash.xxh3_128()
    for tensor in proto_tensors(skeleton):
        weight = take_weight(tensor, weights)
        if weight:
            weight.tofile(types.SimpleNamespace(write=digest.update))
    _drop_annotations(skeleton)
    digest.update(skeleton.SerializeToString(deterministic=True))
    return digest.hexdigest()


def computation_hash(skeleton: onnx.ModelProto, weights: Mapping[str, Weight]) -> str:
    """Hash the nodes, weights and inputs. Inferred shapes, which loading may change, don't count.

    Consumes the skeleton.
    """
    for tensor in proto_tensors(skeleton):
        weight = take_weight(tensor, weights)
        if weight:
            tensor.raw_data = _digest_of(weight)
        tensor.ClearField("data_location")
    _drop_annotations(skeleton)
    main = skeleton.graph
    inputs = [onnx.ValueInfoProto(name=value.name, type=value.type) for value in main.input]
    for graph in proto_parts(skeleton):
        if isinstance(graph, onnx.GraphProto):
            for value in (*graph.input, *graph.output):
                value.CopyFrom(onnx.ValueInfoProto(name=value.name))
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("t"):
                attribute.t.ClearField("name")
    digest = xxhash.xxh3_128()
    weights_by_name = sorted(main.initializer, key=lambda tensor: tensor.name)
    for part in (*inputs, *main.output, *main.node, *weights_by_name, *skeleton.functions):
        digest.update(part.SerializeToString(deterministic=True))
    digest.update(repr(sorted((opset.domain, opset.version) for opset in skeleton.opset_import)).encode())
    return digest.hexdigest()


def _digest_of(weight: Weight) -> bytes:
    if weight not in _digests:
        digest = xxhash.xxh3_128()
        weight.tofile(types.SimpleNamespace(write=digest.update))
        _digests[weight] = digest.digest()
    return _digests[weight]


def _drop_annotations(skeleton: onnx.ModelProto) -> None:
    for part in proto_parts(skeleton):
        part.ClearField("value_info")
        for node in part.node:
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
