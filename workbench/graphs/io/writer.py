"""Writing a skeleton and its weights to ONNX files, one weight in memory at a time."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import onnx

from workbench.files import replacing
from workbench.graphs.io.lazy_weights import Weight
from workbench.graphs.io.wire import GRAPH, INITIALIZER, RAW_DATA, field_header
from workbench.graphs.traversal import proto_parts, proto_tensors
from workbench.logs import ignoring, log_ignored

_ALIGNMENT = 64


def drop_inferable_shapes(skeleton: onnx.ModelProto) -> None:
    """Remove all shape annotations but those of custom nodes' outputs. Mutates the skeleton."""
    for part in proto_parts(skeleton):
        custom = {name for node in part.node if node.domain for name in node.output}
        kept = [onnx.ValueInfoProto.FromString(i.SerializeToString()) for i in part.value_info if i.name in custom]
        part.ClearField("value_info")
        part.value_info.extend(kept)


def write_with_weights_file(skeleton: onnx.ModelProto, weights: Mapping[str, Weight], path: Path) -> None:
    """Write the model to ``path`` and its weights to ``path.data``. Consumes the skeleton.

    Two files can't be replaced at once. So if there are old ones, the model first refers to weights under a
    temporary name. That way the model on disk never refers to the weights of another.
    """
    final = path.with_name(f"{path.name}.data")
    first = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.data") if final.exists() else final
    try:
        with replacing(path) as model_scratch, replacing(first) as data_scratch, data_scratch.open("wb") as file:
            locations = _write_weights(skeleton, weights, file)
            _write_model(skeleton, locations, first, model_scratch)
    except BaseException:
        with ignoring(OSError, outcome="The unfinished weights file is not removed."):
            first.unlink(missing_ok=True)
        raise
    if first != final:
        with replacing(path) as model_scratch, replacing(final) as data_scratch:
            _write_model(skeleton, locations, final, model_scratch)
            _link(first, data_scratch)
        first.unlink()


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


def _write_model(skeleton: onnx.ModelProto, locations: list[Any], weights_file: Path, path: Path) -> None:
    for entry in locations:
        entry.value = weights_file.name
    path.write_bytes(skeleton.SerializeToString())


def _link(source: Path, target: Path) -> None:
    target.unlink()
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and some network drives have no links
        log_ignored("The weights file is copied instead of linked.")
        shutil.copyfile(source, target)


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
    with replacing(path) as scratch, scratch.open("wb") as file:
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
