"""Reading an ONNX file."""

from __future__ import annotations

import functools
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import TopologicalSortPass

from workbench.display import count
from workbench.errors import LoadError, first_line, listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.naming import name_nodes
from workbench.graphs.shapes import fill_in_shapes
from workbench.graphs.walking import all_graphs, all_nodes, proto_parts
from workbench.graphs.weights import WeightsFile, is_large, replace_tensors


def open_graph(path: Path) -> Graph:
    """Open an ONNX file, or raise LoadError with the cause."""
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise LoadError(f"{path.name} starts like an ONNX file but is cut short or damaged.") from error
    model = _deserialize(proto, path.name)
    has_weights_file = _attach_external_weights(model, path)
    findings = []
    if renamed := name_nodes(model):
        changes = listing((f"{old} to {new}" for new, old in renamed.items()), limit=5)
        findings.append(Finding("load", f"Renamed {count(len(renamed), 'node')} with a duplicate name: {changes}."))
    _sort(model, path.name)
    fill_in_shapes(model)
    return Graph(model, name=path.stem, findings=findings, external_data=has_weights_file)


def _deserialize(proto: onnx.ModelProto, file: str) -> ir.Model:
    if not proto.HasField("graph") or not proto.graph.output or not (proto.opset_import or proto.ir_version < 3):
        raise LoadError(f"{file} is cut short or is no ONNX model: it lacks a graph, its outputs or its opset.")
    if any(isinstance(part, onnx.GraphProto) and part.sparse_initializer for part in proto_parts(proto)):
        raise LoadError(f"{file} holds sparse initializers, which can't be kept; store them as dense tensors.")
    try:
        return ir.serde.deserialize_model(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise LoadError(f"{file} holds something that can't be read: {first_line(cause)}") from error


def _sort(model: ir.Model, file: str) -> None:
    for node in all_nodes(model):
        for value in node.inputs:
            if value is not None and not _is_defined(value):
                message = f"{file} is not a valid graph: {node.name} reads {value.name!r}, which nothing defines."
                raise LoadError(Finding("load", message, node=node.name))
    for value in (output for graph in all_graphs(model) for output in graph.outputs):
        if not _is_defined(value):
            raise LoadError(f"{file} is not a valid graph: nothing defines its output {value.name!r}.")
    try:
        TopologicalSortPass()(model)
    except ValueError as error:
        raise LoadError(f"{file} is not a valid graph: its nodes form a cycle.") from error


def _is_defined(value: ir.Value) -> bool:
    return value.producer() is not None or value.is_graph_input() or value.is_initializer()


def _attach_external_weights(model: ir.Model, path: Path) -> bool:
    open_file = functools.cache(functools.partial(_open_weights_file, path))

    def attach(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        file, offset = open_file(str(tensor.location)), tensor.offset or 0
        if offset < 0 or offset + tensor.nbytes > file.size:
            raise LoadError(f"{file.path.name}, the weights file of {path.name}, is cut short.")
        return file.weight(offset, tensor) if is_large(tensor) else file.read(offset, tensor)

    replace_tensors(model, attach)
    return open_file.cache_info().currsize > 0


def _open_weights_file(model_path: Path, location: str) -> WeightsFile:
    path = (model_path.parent / location).resolve()
    # A hub cache links the model and its weights alike into one folder of blobs, so that folder counts too.
    if not path.is_relative_to(model_path.parent.resolve()) and path.parent != model_path.resolve().parent:
        raise LoadError(
            f"{model_path.name} keeps weights in {location!r}, outside its own folder, which would let it read any "
            "file of yours; copy the weights beside the model."
        )
    if not path.is_file():
        raise LoadError(f"{model_path.name} keeps its weights in {location}, which is missing from its folder.")
    return WeightsFile(path)
