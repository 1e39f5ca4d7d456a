"""Writing a skeleton and its weights to ONNX files, one weight in memory at a time."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import onnx

from workbench.graphs.io.lazy_weights import Weight
from workbench.graphs.io.onnx_outputs import WEIGHTS_MARK
from workbench.graphs.io.wire import GRAPH, INITIALIZER, RAW_DATA, field_header
from workbench.graphs.traversal import proto_parts, proto_tensors
from workbench.saving.transaction import Transaction

_ALIGNMENT = 64


def drop_inferable_shapes(skeleton: onnx.ModelProto) -> None:
    """Remove all shape annotations but those that ONNX can't infer: of custom nodes and DFT. Mutates the skeleton."""
    for part in proto_parts(skeleton):
        custom = {name for node in part.node if node.domain or node.op_type == "DFT" for name in node.output}
        kept = [onnx.ValueInfoProto.FromString(i.SerializeToString()) for i in part.value_info if i.name in custom]
        part.ClearField("value_info")
        part.value_info.extend(kept)


def write_with_weights_file(
    skeleton: onnx.ModelProto, weights: Mapping[str, Weight], transaction: Transaction, path: Path, weights_path: Path
) -> None:
    """Add a model and the file of its weights to a save. Consumes the skeleton."""
    content = transaction.spare_file()
    with content.open("wb") as file:
        file.write(WEIGHTS_MARK)
        locations = _write_weights(skeleton, weights, file)

    def write_model(scratch: Path, weights_name: str) -> None:
        for entry in locations:
            entry.value = weights_name
        scratch.write_bytes(skeleton.SerializeToString())

    transaction.add_pair(path, weights_path, content, write_model)


def _write_weights(skeleton: onnx.ModelProto, weights: Mapping[str, Weight], file: BinaryIO) -> list[Any]:
    """Write the weights, and return the tensors' ``location`` entries, which still need the file's name."""
    locations = []
    for tensor in proto_tensors(skeleton):
        weight = take_weight(tensor, weights)
        if weight:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            locations.append(tensor.external_data.add(key="location"))
            tensor.external_data.add(key="offset", value=str(file.tell()))
            tensor.external_data.add(key="length", value=str(weight.nbytes))
            weight.tofile(file)
    return locations


def write_single_file(skeleton: onnx.ModelProto, weights: Mapping[str, Weight], path: Path) -> None:
    """Write the model with its weights inside. Consumes the skeleton."""
    initializers = [_initializer_record(tensor, weights) for tensor in skeleton.graph.initializer]
    skeleton.graph.ClearField("initializer")
    for tensor in proto_tensors(skeleton):
        weight = take_weight(tensor, weights)
        if weight:
            tensor.raw_data = weight.tobytes()
    graph = skeleton.graph.SerializeToString()
    skeleton.ClearField("graph")
    # The opset stays last, as in any ONNX file: a copy that was cut short is then recognised by its absence.
    opening = onnx.ModelProto(ir_version=skeleton.ir_version).SerializeToString()
    skeleton.ClearField("ir_version")
    size = len(graph) + sum(len(head) + (weight.nbytes if weight else 0) for head, weight in initializers)
    with path.open("wb") as file:
        file.write(opening + field_header(GRAPH, size) + graph)
        _write_records(initializers, file)
        file.write(skeleton.SerializeToString())


def _initializer_record(tensor: onnx.TensorProto, weights: Mapping[str, Weight]) -> tuple[bytes, Weight | None]:
    """Encode an initializer up to where its weight's bytes begin."""
    weight = take_weight(tensor, weights)
    head = tensor.SerializeToString()
    if weight is None:
        return field_header(INITIALIZER, len(head)) + head, None
    head += field_header(RAW_DATA, weight.nbytes)
    return field_header(INITIALIZER, len(head) + weight.nbytes) + head, weight


def _write_records(records: list[tuple[bytes, Weight | None]], file: BinaryIO) -> None:
    for head, weight in records:
        file.write(head)
        if weight:
            weight.tofile(file)


def take_weight(tensor: onnx.TensorProto, weights: Mapping[str, Weight]) -> Weight | None:
    """Remove a tensor's reference to a weight, and return that weight."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    weight = weights[next(entry.value for entry in tensor.external_data if entry.key == "location")]
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return weight
