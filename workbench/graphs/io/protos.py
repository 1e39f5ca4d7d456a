"""Converting models between protobuf and onnx_ir.

onnx_ir has no map or opaque types. Such a type is disguised as a string tensor, with the real type encoded in its
denotation, and is restored when the model is serialized.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from workbench.graphs.traversal import proto_parts

_DISGUISE = "workbench:"
_PLAIN_KINDS = (None, "tensor_type", "sparse_tensor_type")
# Serializing writes each initializer's name into its tensor, which other graphs share.
_naming = threading.Lock()


def serialize(model: ir.Model) -> onnx.ModelProto:
    """Serialize a model. If its large tensors are held by reference, the result is a small skeleton."""
    with _naming:
        proto = ir.serde.serialize_model(model)
    if "ai.onnx.ml" in model.opset_imports or any(map(is_disguised, (*model.graph.inputs, *model.graph.outputs))):
        for kind in _types(proto):
            if kind.denotation.startswith(_DISGUISE):
                kind.ParseFromString(bytes.fromhex(kind.denotation.removeprefix(_DISGUISE)))
    return proto


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """Read a model. Consumes the proto."""
    for kind in _types(proto):
        disguise(kind)
    return ir.serde.deserialize_model(proto)


def disguise(kind: onnx.TypeProto) -> onnx.TypeProto:
    """Disguise a map or opaque type as one that onnx_ir can read. Mutates the type and returns it."""
    inner = kind
    while (which := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, which).elem_type
    if which not in _PLAIN_KINDS:
        denotation = _DISGUISE + kind.SerializeToString().hex()
        kind.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.STRING, None))
        kind.denotation = denotation
    return kind


def is_disguised(value: ir.Value) -> bool:
    """Return whether a value is really a map or of an opaque type."""
    return value.type is not None and (value.type.denotation or "").startswith(_DISGUISE)


def _types(proto: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    for part in proto_parts(proto):
        if isinstance(part, onnx.GraphProto):
            yield from (info.type for info in (*part.input, *part.output))
        yield from (info.type for info in part.value_info)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would walk all nodes again and again while more are made."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
