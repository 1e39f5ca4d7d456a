"""The record beside an engine: what it was built from, and how."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

import pydantic
import xxhash

from workbench.engines.installation import PRODUCTS
from workbench.engines.layers import FusedLayer
from workbench.engines.worker.hardware import AMPERE, AMPERE_PLUS, RTX_DEFAULT, Hardware, hardware_for
from workbench.engines.worker.protocol import Started
from workbench.errors import LoadError
from workbench.file_formats import FileFormat, StoredFinding
from workbench.file_kinds import head_of, refuse_lfs_pointer
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.io.hashes import model_hash
from workbench.inputs.tensors import TensorInfo
from workbench.logs import ignoring
from workbench.options.build import BuildSettings
from workbench.options.shape_ranges import Profile
from workbench.saving.rule import Output, unless

FORMAT = FileFormat("onnx-workbench engine", 2, "record of an engine")
_ENGINE_SIGNS = (b"ftrt", b"vtrt", b"ptrt")


class Gpu(pydantic.BaseModel, frozen=True):
    """A GPU. Its compute ``capability`` is 86 for 8.6."""

    name: str
    capability: int


class Builder(pydantic.BaseModel, frozen=True):
    """The TensorRT package that builds an engine, and the GPU of its machine."""

    module: Literal["tensorrt", "tensorrt_rtx"]
    version: str
    gpu: Gpu | None

    @classmethod
    def from_event(cls, started: Started) -> Builder:
        """Describe the TensorRT that a worker imported."""
        return cls.model_validate(dataclasses.asdict(started))

    @property
    def capability(self) -> int | None:
        """The GPU's compute capability."""
        return self.gpu.capability if self.gpu else None

    def hardware_for(self, settings: BuildSettings) -> Hardware:
        """Return the GPUs that it builds for."""
        return hardware_for(self.module, self.capability, settings)

    def __str__(self) -> str:
        return f"{PRODUCTS[self.module]} {self.version}"


class Record(pydantic.BaseModel, frozen=True):
    """An engine's record, in version 1 or 2 of the format. Hashes are XXH3-128, which detects changes but not forgery.

    Attributes:
        model_hash: The hash of the graph and all its weights, without annotations.
        settings: All options that affect the engine. Files are given by name and hash.
        shapes: The profiles that were built, proposed ones included.
        dtypes: The types that the engine computes in.
        verdict: The verdict of the conversion to half precision that came before the build, if there was one.
        shapes_compared: Whether TensorRT's shapes were compared with the graph's. Older records lack it.
        hardware: The GPUs that the engine is for. This and all that follows came with version 2.
        static_plugins: The names of the plugin libraries that are not inside the engine.
        processing: The steps that edits have put before and after the model, as the graph's metadata has them.
        allowed_error: For a quantized model, the relative L2 error that it may have against the original.
        quantized: The formats that it is quantized to.
    """

    format: str = FORMAT.name
    version: Literal[1, 2] = 2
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
    findings: tuple[StoredFinding, ...]
    log: str
    shapes_compared: bool = False
    hardware: Hardware | None = None
    layers: tuple[FusedLayer, ...] = ()
    weight_memory: int | None = None
    activation_memory: int | None = None
    static_plugins: tuple[str, ...] = ()
    processing: str = ""
    allowed_error: float | None = None
    quantized: tuple[str, ...] = ()

    @property
    def built_for(self) -> Hardware:
        """The GPUs that the engine is for. For version 1 they follow from the settings."""
        if self.hardware:
            return self.hardware
        settings = BuildSettings(targets=self.settings.get("targets", ()))
        if self.builder.module == "tensorrt_rtx":
            return self.builder.hardware_for(settings) if settings.targets else RTX_DEFAULT
        compatibility, capability = self.settings.get("compatibility"), self.builder.capability or 0
        if compatibility == "ampere_plus" or (compatibility == "auto" and capability >= AMPERE):
            return AMPERE_PLUS
        return self.builder.hardware_for(BuildSettings(compatibility="none"))

    @classmethod
    def read(cls, engine: Path) -> Record:
        """Read an engine's record, or raise LoadError."""
        path = record_path(engine)
        refuse_lfs_pointer(path)
        try:
            data = path.read_bytes()
        except OSError as error:
            message = f"Can't read {path}, the record that belongs beside the engine: {error.strerror}."
            raise LoadError(message, code="unreadable-file") from error
        return FORMAT.read(data, cls, path.name)


def record_path(engine: Path) -> Path:
    """Return the path of an engine's record."""
    return engine.with_name(f"{engine.name}.json")


def engine_outputs(engine: Path) -> list[Output]:
    """List the files that a build writes: the engine, and its record."""
    record = record_path(engine)

    # Either file may be damaged, if the other shows that they are ours.
    def is_engine(path: Path) -> bool:
        return head_of(path).startswith(_ENGINE_SIGNS) or (record.is_file() and not FORMAT.objection(record))

    def objection_to_record(path: Path) -> str | None:
        is_beside_engine = engine.is_file() and head_of(engine).startswith(_ENGINE_SIGNS)
        return None if is_beside_engine and _is_broken_json(path) else FORMAT.objection(path)

    return [Output(engine, unless(is_engine, "a TensorRT engine")), Output(record, objection_to_record)]


def _is_broken_json(path: Path) -> bool:
    if not head_of(path).startswith((b"{", b"[")):
        return False
    with ignoring(ValueError, RecursionError, outcome=f"{path} is taken for a damaged record."):
        json.loads(path.read_bytes())
        return False
    return True


def hash_file(path: Path) -> str:
    """Hash a file's bytes."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def hash_graph(graph: Graph) -> str:
    """Hash a graph's nodes, names and weights, however those are stored. Comments and source lines don't count."""
    return model_hash(ir_of(graph).skeleton(), ir_of(graph).weights)
