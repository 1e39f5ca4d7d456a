"""The record beside an engine: what it was built from, and how."""

from __future__ import annotations

import dataclasses
import json
import types
from pathlib import Path
from typing import Any, Final, Literal

import pydantic
import xxhash

from workbench.engines.installation import PRODUCTS
from workbench.errors import LoadError
from workbench.files import replacing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.io.writer import take_weight
from workbench.graphs.traversal import proto_parts, proto_tensors
from workbench.inputs.tensors import TensorInfo
from workbench.options.shape_ranges import Profile

FORMAT: Final = "onnx-workbench engine"
VERSION: Final = 1


class Gpu(pydantic.BaseModel, frozen=True):
    """A device. Its ``capability`` is 86 for 8.6."""

    name: str
    capability: int


class Builder(pydantic.BaseModel, frozen=True):
    """A TensorRT, and the GPU that it saw."""

    module: Literal["tensorrt", "tensorrt_rtx"]
    version: str
    gpu: Gpu | None

    def __str__(self) -> str:
        return f"{PRODUCTS[self.module]} {self.version}"


class Record(pydantic.BaseModel, frozen=True):
    """Version 1 of the format. Hashes are XXH3-128, which tells changes and is no defence against forgery.

    Attributes:
        model_hash: Of the graph and all its weights, without annotations.
        settings: All that was asked for and bears on the engine. Files are given by name and hash.
        shapes: The profiles that were built, proposed ones included.
        dtypes: The types that the engine computes in.
        verdict: That of a conversion which came before the build, if one did.
    """

    format: Literal["onnx-workbench engine"]
    version: Literal[1]
    model: str
    model_hash: str
    settings: dict[str, Any]
    builder: Builder
    engine_hash: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    shapes: tuple[Profile, ...]
    dtypes: tuple[str, ...]
    verdict: Literal["match", "mismatch", "inconclusive"] | None
    command: str
    findings: tuple[Finding, ...]
    log: str

    @classmethod
    def read(cls, engine: Path) -> Record:
        """Read an engine's record, or raise LoadError."""
        path = record_path(engine)
        try:
            data = json.loads(path.read_bytes())
            if data["format"] == FORMAT and data["version"] > VERSION:
                raise LoadError(
                    f"{path.name} is at version {data['version']}, and needs a newer onnx-workbench.",
                    code="newer-version",
                )
            return cls.model_validate(data)
        except OSError as error:
            raise LoadError(
                f"Can't read {path}, the record that belongs beside the engine: {error.strerror}.",
                code="unreadable-file",
            ) from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise LoadError(f"{path.name} is damaged, or is no record of an engine.", code="damaged-file") from error

    def write(self, engine: Path) -> None:
        """Write it beside an engine. Source lines lose their folders."""
        findings = [
            dataclasses.replace(item, source=dataclasses.replace(item.source, file=Path(item.source.file).name))
            if item.source
            else item
            for item in self.findings
        ]
        with replacing(record_path(engine)) as scratch:
            scratch.write_text(self.model_copy(update={"findings": tuple(findings)}).model_dump_json(indent=2), "utf-8")


def record_path(engine: Path) -> Path:
    """Name an engine's record."""
    return engine.with_name(f"{engine.name}.json")


def hash_file(path: Path) -> str:
    """Hash a file's bytes."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def hash_graph(graph: Graph) -> str:
    """Hash what a graph computes and its names, wherever its weights lie. Comments and source lines don't count."""
    digest, skeleton = xxhash.xxh3_128(), ir_of(graph).skeleton()
    for tensor in proto_tensors(skeleton):
        if weight := take_weight(tensor, ir_of(graph).weights):
            weight.tofile(types.SimpleNamespace(write=digest.update))
    for part in proto_parts(skeleton):
        part.ClearField("value_info")
        for node in part.node:
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
    digest.update(skeleton.SerializeToString(deterministic=True))
    return digest.hexdigest()
