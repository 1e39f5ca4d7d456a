"""`build`: from a graph to an engine file."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workbench import jobs
from workbench.display import card, file_size
from workbench.engines.child import run_worker
from workbench.engines.failures import explain_failure
from workbench.engines.installation import PRODUCTS, installed_modules, why_no_tensorrt
from workbench.engines.profiles import GivenProfile, ShapeRange, complete_profiles
from workbench.errors import BuildError, InputError
from workbench.files import StrPath, replacing
from workbench.findings import Finding
from workbench.graphs.graph import Graph


@dataclass(frozen=True)
class Engine:
    """A TensorRT engine file.

    Attributes:
        path: Where it is.
        size: Its size in bytes.
        builder: The TensorRT that built it, with its version.
        shapes: Its profiles: the smallest, usual and largest shape of each dynamic input.
        findings: Remarks on the build.
        log: TensorRT's own warnings.
    """

    path: Path
    size: int
    builder: str
    shapes: tuple[Mapping[str, ShapeRange], ...]
    findings: tuple[Finding, ...]
    log: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.path} ({file_size(self.size)}, {self.builder}): built, not run here"

    def _repr_html_(self) -> str:
        return card(
            "Engine: built, not run here", [f"{self.path} ({file_size(self.size)}, {self.builder})", *self.findings]
        )


def build(graph: Graph, path: StrPath, *, shapes: GivenProfile | Sequence[GivenProfile] | None = None) -> Engine:
    """Build a TensorRT engine in a child process. TensorRT-RTX needs no GPU for that.

    Args:
        graph: The graph. Its types decide the engine's precision.
        path: The engine file. One that is there is replaced only when the build succeeds.
        shapes: For each dynamic input, its smallest, usual and largest shape; or a list of such profiles. A range
            is proposed for an input that is left out, and reported in the engine's findings.

    Raises:
        BuildError: TensorRT is missing, refuses the graph or crashes.
        InputError: The shapes don't fit the graph, or the file can't be written.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"build takes a Graph, from wb.export or wb.load, and got a {type(graph).__name__}.")
    if reason := why_no_tensorrt():
        raise BuildError(reason)
    path = Path(path).expanduser()
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path.name} is a name for an ONNX file; call the engine {path.stem}.engine.")
    profiles, findings = complete_profiles(shapes, graph.inputs, graph._usual_shapes())
    with replacing(path) as scratch, tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        jobs.report("Handing the graph to TensorRT", 0.0)
        onnx_file = graph.save(Path(folder, "model.onnx"), external_data=True)
        request = {"onnx": str(onnx_file), "engine": str(scratch), "profiles": profiles, "modules": installed_modules()}
        transcript = run_worker(request)
        if not transcript.of_kind("built"):
            raise BuildError(*explain_failure(transcript, graph))
        jobs.report("Built", 1.0)
    (started,) = transcript.of_kind("started")
    builder = f"{PRODUCTS[started['module']]} {started['version']}"
    return Engine(path, path.stat().st_size, builder, tuple(profiles), tuple(findings), transcript.log)
