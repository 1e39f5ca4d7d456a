"""Reading an ONNX file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from workbench.display import count
from workbench.errors import LoadError, first_line, listing
from workbench.file_kinds import refuse_lfs_pointer
from workbench.findings import Finding
from workbench.graphs.graph import NOT_VERIFIED, UNVERIFIED_KEY, Graph, GraphMetadata
from workbench.graphs.io import protos, wire
from workbench.graphs.io.lazy_weights import WeightsFile, is_large, replace_tensors
from workbench.graphs.io.limits import check_limits, too_deep
from workbench.graphs.io.sparse import SparseWeight, take_sparse
from workbench.graphs.naming import name_nodes, tell_tensors_apart
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.graphs.traversal import all_graphs, all_nodes, sort_nodes
from workbench.saving.journal import read_whole

# A smaller file is read whole, so that nothing which happens to it later matters.
_READ_WHOLE_BYTES = 8_000_000


def open_graph(path: Path, find_weights: Callable[[str], Path] | None = None) -> Graph:
    """Open an ONNX file, or raise LoadError with the cause. Large weights stay in it until they are needed.

    ``find_weights`` gives the file for a location that the model names. By default that is beside the model.
    """
    return read_whole(path, lambda: _read_graph(path, find_weights or functools.partial(_weights_beside, path)))


@protos.collector_paused()
def _read_graph(path: Path, find_weights: Callable[[str], Path]) -> Graph:
    file = WeightsFile(path)
    proto = _parse(file)
    findings = []
    if proto.training_info:
        message = f"{path.name} holds training_info, which files saved from it will lack."
        findings.append(Finding("load", message, code="training-info-dropped"))
    if any(entry.key == UNVERIFIED_KEY for entry in proto.metadata_props):
        findings.append(NOT_VERIFIED)
    annotated = bool(proto.graph.value_info)
    sparse = take_sparse(proto)
    model = _deserialize(proto, path.name)
    has_weights_file = _attach_weights(model, file, sparse, find_weights)
    renamed = name_nodes(model)
    if renamed:
        changes = listing((f"{old} to {new}" for new, old in renamed.items()), limit=5)
        message = f"Renamed {count(len(renamed), 'node')} with a duplicate name: {changes}."
        findings.append(Finding("load", message, code="nodes-renamed"))
    _check_values_are_defined(model, path.name)
    _sort(model, path.name)
    tell_tensors_apart(model)
    fill_in_shapes(model)
    return Graph(model, path.stem, findings, GraphMetadata(external_data=has_weights_file, annotated=annotated))


def _parse(file: WeightsFile) -> onnx.ModelProto:
    name = file.path.name
    try:
        whole = file.size < _READ_WHOLE_BYTES
        data = file.stream.read() if whole else wire.read_without_weights(file.stream, file.size)
        proto = onnx.load_model_from_string(data)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise too_deep(name) from error
        raise LoadError(f"{name} starts like an ONNX file but is cut short or damaged.", code="damaged-file") from error
    has_opset = bool(proto.opset_import) or proto.ir_version < 3
    if not (proto.HasField("graph") and proto.graph.output and has_opset):
        message = f"{name} is cut short or is not an ONNX model: it lacks a graph, its outputs or its opset."
        raise LoadError(message, code="damaged-file")
    check_limits(proto, name)
    return proto


def _deserialize(proto: onnx.ModelProto, file: str) -> ir.Model:
    try:
        model = protos.deserialize(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise LoadError(
            f"{file} holds something that can't be read: {first_line(cause)}", code="damaged-file"
        ) from error
    if "ai.onnx" in model.opset_imports:  # another name for the default domain, which nodes now give as ""
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    return model


def _check_values_are_defined(model: ir.Model, file: str) -> None:
    for node in all_nodes(model):
        for value in node.inputs:
            if value is not None and not _is_defined(value):
                message = f"{file} is not a valid graph: {node.name} reads {value.name!r}, which nothing defines."
                raise LoadError(Finding("load", message, node=node.name, code="invalid-graph"))
    for graph in all_graphs(model):
        for value in graph.outputs:
            if not _is_defined(value):
                message = f"{file} is not a valid graph: nothing defines its output {value.name!r}."
                raise LoadError(message, code="invalid-graph")


def _sort(model: ir.Model, file: str) -> None:
    try:
        sort_nodes(model)
    except ValueError as error:
        raise LoadError(f"{file} is not a valid graph: its nodes form a cycle.", code="invalid-graph") from error


def _is_defined(value: ir.Value) -> bool:
    return value.producer() is not None or value.is_graph_input() or value.is_initializer()


def _attach_weights(
    model: ir.Model, own_file: WeightsFile, sparse: Mapping[str, onnx.SparseTensorProto], find: Callable[[str], Path]
) -> bool:
    """Connect each external tensor to its data, and return whether any of that is in another file."""
    open_file = functools.cache(lambda location: WeightsFile(find(location)))

    def attach(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        location = str(tensor.location)
        offset = tensor.offset or 0
        if location in sparse:
            return SparseWeight(sparse[location], tensor)
        file = own_file if location == wire.OWN_FILE else open_file(location)
        is_inside_file = offset >= 0 and offset + tensor.nbytes <= file.size
        is_long_enough = (tensor.length or tensor.nbytes) >= tensor.nbytes
        if not (is_inside_file and is_long_enough):
            raise LoadError(
                f"{file.path.name} is cut short: it lacks part of the weight {tensor.name}.", code="damaged-file"
            )
        lazy = is_large(tensor) and file.size >= _READ_WHOLE_BYTES
        return file.weight(offset, tensor) if lazy else file.read(offset, tensor)

    replace_tensors(model, attach)
    return open_file.cache_info().currsize > 0


def _weights_beside(model_path: Path, location: str) -> Path:
    path = (model_path.parent / location).resolve()
    # A hub cache links the model and its weights alike into one folder of blobs, so that folder counts too.
    if not path.is_relative_to(model_path.parent.resolve()) and path.parent != model_path.resolve().parent:
        raise LoadError(
            f"{model_path.name} keeps weights in {location!r}, outside its own folder, which would let it read any "
            "file of yours; copy the weights beside the model.",
            code="unsafe-path",
        )
    if not path.is_file():
        raise LoadError(
            f"{model_path.name} keeps its weights in {location}, which is missing from its folder.", code="missing-file"
        )
    refuse_lfs_pointer(path)
    return path
