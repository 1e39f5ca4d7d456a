"""The source ``hf:OWNER/NAME/path/file.onnx``: an ONNX file on the hub, with the files of its weights."""

from __future__ import annotations

import dataclasses
import posixpath
from pathlib import Path

from workbench.errors import LoadError, listing, similar_names
from workbench.file_kinds import FileKind, kind_of
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.inputs.processor import Processor
from workbench.loading.onnx_file import open_graph
from workbench.models.sources.hub import fetch, onnx_files_in


def open_hub_graph(place: str) -> Graph:
    """Download an ONNX file and open it."""
    owner, name, file = place.split("/", 2)
    repository = f"{owner}/{name}"
    path = fetch(repository, file)
    if path is None:
        raise LoadError(f"hf:{repository} has no file {file}.{_other_files(repository, file)}", code="missing-file")
    kind = kind_of(path)
    if kind is not FileKind.ONNX:
        raise LoadError(f"hf:{place} is {kind.value}, not an ONNX model.", code="wrong-file-kind")
    # The cache names a folder after the commit. The weights come from the same one, even if the branch moves on.
    commit = path.parents[file.count("/")].name
    graph = open_graph(path, lambda location: _fetch_weights(repository, commit, file, location))
    metadata = dataclasses.replace(metadata_of(graph), processor=Processor(repository))
    return Graph(ir_of(graph), graph.name, graph.findings, metadata)


def _fetch_weights(repository: str, commit: str, file: str, location: str) -> Path:
    weights = posixpath.normpath(posixpath.join(posixpath.dirname(file), location.replace("\\", "/")))
    if weights.partition("/")[0] in ("", ".."):
        raise LoadError(f"{file} keeps weights in {location!r}, outside its repository.", code="unsafe-path")
    path = fetch(repository, weights, commit)
    if path is None:
        raise LoadError(f"{file} keeps its weights in {weights}, which hf:{repository} lacks.", code="missing-file")
    return path


def _other_files(repository: str, file: str) -> str:
    files = onnx_files_in(repository)
    similar = similar_names(file, files)
    if similar:
        return f" Did you mean {similar}?"
    return f" It has {listing(files, 8)}." if files else ""
