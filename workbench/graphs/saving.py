"""Writing a skeleton and its weights to ONNX files, one weight in memory at a time."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import onnx

from workbench.files import replacing
from workbench.graphs.walking import proto_tensors
from workbench.graphs.weights import Weight
from workbench.graphs.wire import GRAPH, INITIALIZER, RAW_DATA, field_header

_ALIGNMENT = 64


def write_with_weights_file(skeleton: onnx.ModelProto, weights: Mapping[str, Weight], path: Path) -> None:
    """Write the model to ``path`` and its weights to ``path.data``. Consumes the skeleton."""
    data_path = path.with_name(f"{path.name}.data")
    with replacing(path) as model_scratch, replacing(data_path) as data_scratch:
        with data_scratch.open("wb") as file:
            for tensor in proto_tensors(skeleton):
                if weight := _take_weight(tensor, weights):
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    tensor.data_location = onnx.TensorProto.EXTERNAL
                    for key, value in (
                        ("location", data_path.name),
                        ("offset", file.tell()),
                        ("length", weight.nbytes),
                    ):
                        tensor.external_data.add(key=key, value=str(value))
                    weight.tofile(file)
        model_scratch.write_bytes(skeleton.SerializeToString())


def write_single_file(skeleton: onnx.ModelProto, weights: Mapping[str, Weight], path: Path) -> None:
    """Write the model with its weights inside. Consumes the skeleton."""
    initializers = [_initializer_record(tensor, weights) for tensor in skeleton.graph.initializer]
    skeleton.graph.ClearField("initializer")
    for tensor in proto_tensors(skeleton):
        if weight := _take_weight(tensor, weights):
            tensor.raw_data = weight.tobytes()
    graph = skeleton.graph.SerializeToString()
    skeleton.ClearField("graph")
    # The opset stays last, as in any ONNX file: a copy that was cut short is then recognised by its absence.
    opening = onnx.ModelProto(ir_version=skeleton.ir_version).SerializeToString()
    skeleton.ClearField("ir_version")
    size = len(graph) + sum(len(head) + (weight.nbytes if weight else 0) for head, weight in initializers)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(opening + field_header(GRAPH, size) + graph)
        _write_records(initializers, file)
        file.write(skeleton.SerializeToString())


def _initializer_record(tensor: onnx.TensorProto, weights: Mapping[str, Weight]) -> tuple[bytes, Weight | None]:
    """Encode an initializer up to where its weight's bytes begin."""
    weight = _take_weight(tensor, weights)
    head = tensor.SerializeToString() + (field_header(RAW_DATA, weight.nbytes) if weight else b"")
    return field_header(INITIALIZER, len(head) + (weight.nbytes if weight else 0)) + head, weight


def _write_records(records: list[tuple[bytes, Weight | None]], file: BinaryIO) -> None:
    for head, weight in records:
        file.write(head)
        if weight:
            weight.tofile(file)


def _take_weight(tensor: onnx.TensorProto, weights: Mapping[str, Weight]) -> Weight | None:
    """Remove a tensor's reference to a weight, and return that weight."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    weight = weights[next(entry.value for entry in tensor.external_data if entry.key == "location")]
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return weight
