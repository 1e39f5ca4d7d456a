"""The parts of protobuf's wire format that are needed to stream weights into a file, and to skip them on reading."""

from __future__ import annotations

from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
FIRST_BYTE = b"\x08"  # the tag of a model's IR version
OWN_FILE = "#inline"  # the location of a weight that lies inside the model's file

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MIN_SKIPPED_BYTES = 16_384
_MAX_DEPTH = 100
# For each kind of message, the fields that can lead to a tensor, and the kind of message in each.
_NESTED_MESSAGES: dict[str, dict[int, str]] = {
    "model": {GRAPH: "graph"},
    "graph": {INITIALIZER: "tensor", onnx.GraphProto.NODE_FIELD_NUMBER: "node"},
    "node": {onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER: "attribute"},
    "attribute": {onnx.AttributeProto.T_FIELD_NUMBER: "tensor", onnx.AttributeProto.G_FIELD_NUMBER: "graph"},
    "tensor": {},
}


def field_header(number: int, length: int) -> bytes:
    """Encode what precedes the ``length`` bytes of a field."""
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def read_without_weights(file: BinaryIO, end: int, message: str = "model", depth: int = 0) -> bytes:
    """Read a message up to ``end``, with each large ``raw_data`` replaced by a reference to where it lies."""
    parts = []
    reference = b""
    kept_from = position = file.tell()
    while position < end:
        start = position
        number, body, position = _next_field(file, start)
        if position > end:
            raise DecodeError("A field runs past its end.")
        if depth > _MAX_DEPTH:
            raise DecodeError("MaxDepth")  # protobuf's own word for this, so that both errors are handled alike
        if position - body < _MIN_SKIPPED_BYTES:
            continue
        inner = _NESTED_MESSAGES[message].get(number)
        if not inner and (message, number) != ("tensor", RAW_DATA):
            continue
        parts.append(_read(file, kept_from, start))
        kept_from = position
        if inner:
            file.seek(body)
            content = read_without_weights(file, position, inner, depth + 1)
            parts += [field_header(number, len(content)), content]
        else:
            reference = _reference(body, position - body)
    # The reference comes last, so that it overrides a data_location that the tensor has already.
    return b"".join([*parts, _read(file, kept_from, end), reference])


def _reference(offset: int, length: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _next_field(file: BinaryIO, position: int) -> tuple[int, int, int]:
    """Return a field's number, and where its content starts and ends."""
    head = _read(file, position, position + 20)
    tag, used = _decode_varint(head, 0)
    wire_type = tag & 7
    size = _FIXED_SIZES.get(wire_type)
    if size is None:
        if wire_type not in (_VARINT, _LENGTH_DELIMITED) or tag < 8:
            raise DecodeError("An unknown kind of field.")
        number, used = _decode_varint(head, used)
        size = number if wire_type == _LENGTH_DELIMITED else 0
    return tag >> 3, position + used, position + used + size


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _decode_varint(data: bytes, start: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[start:]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError("A number runs past its end.")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
