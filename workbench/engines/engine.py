"""`Engine`: an engine file, and the facts from its record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.display import card, count, file_size
from workbench.engines.layers import FusedLayer, layer_table
from workbench.engines.records import Record, hash_file
from workbench.errors import LoadError
from workbench.file_kinds import refuse_lfs_pointer
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.inputs.tensors import TensorInfo
from workbench.options.shape_ranges import ShapeRange
from workbench.saving.journal import read_whole

SUFFIXES = (".engine", ".plan", ".trt")


@dataclass(frozen=True, repr=False)
class Engine:
    """A TensorRT engine file. Engines come from `build` and `Engine.open`.

    Attributes:
        path: The engine file.
        size: Its size in bytes.
        builder: The TensorRT that built it, with its version.
        inputs: Its inputs, as TensorRT has them.
        outputs: Its outputs.
        shapes: Its profiles: the smallest, usual and largest shape of each dynamic input.
        settings: The options that it was built with.
        command: A command line that makes the same build with trtexec, or with TensorRT-RTX's ``tensorrt_rtx``.
        findings: Proposed shapes, ignored settings, and what TensorRT changed.
        log: TensorRT's own warnings.
        reused: Whether it was up to date, so nothing was built.
        gpus: The GPUs that it is for, in words.
        layers: Its layers, each with the nodes that were fused into it. For TensorRT-RTX, this is the plan before the
            last compilation, which is made on the GPU. Empty if the record is of version 1.
        weight_memory: The bytes of GPU memory for its weights, if TensorRT has told them.
        activation_memory: The same for the tensors of one run, at the largest shapes.
    """

    path: Path
    size: int
    builder: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    shapes: tuple[Mapping[str, ShapeRange], ...]
    settings: Mapping[str, Any]
    command: str
    findings: tuple[Finding, ...]
    log: str
    reused: bool
    gpus: str = field(kw_only=True)
    layers: tuple[FusedLayer, ...] = field(kw_only=True)
    weight_memory: int | None = field(kw_only=True)
    activation_memory: int | None = field(kw_only=True)
    _record: Record = field(kw_only=True, compare=False)

    @classmethod
    def open(cls, path: StrPath) -> Engine:
        """Read the record of an engine that `build` wrote. The engine itself isn't loaded."""
        path = as_path(path)
        return read_whole(path, lambda: _read_engine(path))

    def __str__(self) -> str:
        state = "up to date" if self.reused else "built"
        return f"{self.path} ({file_size(self.size)}, {self.builder}): {state}, not run here; for {self.gpus}"

    def __repr__(self) -> str:
        return f"<Engine {self}>"

    def _repr_html_(self) -> str:
        rows = [("input", item) for item in self.inputs] + [("output", item) for item in self.outputs]
        whole = card(f"Engine {self}", [*self.findings, f"The same build: {self.command}"], ("", "tensor"), rows)
        return whole + card(plan_summary(self), (), *layer_table(self.layers)) if self.layers else whole


def plan_summary(engine: Engine) -> str:
    """Say how many layers an engine has, how much memory it needs, and how final that is."""
    if not engine.layers:
        return "Its record lists no layers. One of version 1 has none, until the engine is built again."
    sizes = {"weights": engine.weight_memory, "activations": engine.activation_memory}
    facts = [f"{file_size(size)} of {purpose}" for purpose, size in sizes.items() if size is not None]
    summary = f"{', '.join([count(len(engine.layers), 'layer'), *facts])}."
    if record_of(engine).builder.module == "tensorrt_rtx":
        summary += " This is TensorRT-RTX's plan before the last compilation, which is made on the GPU."
    return summary


def _read_engine(path: Path) -> Engine:
    if not path.is_file():
        raise LoadError(f"There is no file {path}.", code="missing-file")
    refuse_lfs_pointer(path)
    record = Record.read(path)
    if record.engine_hash != hash_file(path):
        message = f"{path.name} is not the file that its record describes; build it again."
        raise LoadError(message, code="changed-file")
    return engine_from_record(path, path.stat().st_size, record, reused=False)


def engine_from_record(path: Path, size: int, record: Record, *, reused: bool) -> Engine:
    """Describe an engine file by its record."""
    shared = ("inputs", "outputs", "shapes", "settings", "command", "findings", "log")
    facts = {name: getattr(record, name) for name in (*shared, "layers", "weight_memory", "activation_memory")}
    return Engine(path, size, str(record.builder), **facts, reused=reused, gpus=str(record.built_for), _record=record)


def record_of(engine: Engine) -> Record:
    """Return all that was recorded about an engine's build."""
    return engine._record
