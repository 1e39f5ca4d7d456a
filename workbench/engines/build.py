"""`build`: from a graph to an engine file."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from workbench import jobs
from workbench.engines import silent_changes
from workbench.engines.build_errors import broken_bound, build_error
from workbench.engines.engine import Engine, engine_from_record
from workbench.engines.installation import installed_modules, why_no_tensorrt
from workbench.engines.profiles import Profiles, with_ranks
from workbench.engines.records import Builder, Record, hash_file, hash_graph
from workbench.engines.trtexec import command_for
from workbench.engines.worker.protocol import BuildTask, Built, Parsed, ProbeTask, SettingIgnored, Started
from workbench.engines.worker_process import Transcript, WorkerProcess
from workbench.errors import BuildError, InputError, LoadError
from workbench.files import StrPath, replacing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of, typical_shapes_of
from workbench.loading.graph_files import as_graph
from workbench.options.build import BuildOptions, BuildSettings
from workbench.options.checking import as_json
from workbench.options.definition import takes_keywords
from workbench.options.shape_ranges import Profile

_LARGE_BYTES = 32_000_000


@takes_keywords(BuildOptions)
def build(graph: Graph | StrPath, path: StrPath, options: BuildOptions) -> Engine:
    """Build a TensorRT engine in a child process, unless the one at ``path`` is up to date.

    Args:
        graph: A graph or an ONNX file. Its types decide the engine's precision.
        path: The engine file. One that is there is replaced only when the build succeeds.
        options: See `BuildOptions`.

    Raises:
        BuildError: TensorRT is missing, refuses the graph, crashes or runs out of time.
        InputError: A setting is wrong or doesn't fit the graph, or the file can't be written.
    """
    loaded = as_graph(graph, "build")
    onnx_file = None if loaded is graph else str(graph)
    request = BuildRequest(loaded, Path(path).expanduser(), options, onnx_file)
    engine = None if options.rebuild else request.up_to_date()
    return engine or request.build(loaded)


@dataclass(frozen=True)
class BuildRequest:
    """What is to be built.

    Attributes:
        onnx_file: Where the graph that TensorRT gets lies, if anywhere.
        conversion: What happens to the source on its way there.
    """

    source: Graph
    path: Path
    settings: BuildSettings
    onnx_file: str | None
    conversion: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if reason := why_no_tensorrt():
            raise BuildError(reason, code="no-tensorrt")
        if self.path.suffix.lower() in (".onnx", ".data"):
            raise InputError(
                f"{self.path.name} is a name for an ONNX file; call the engine {self.path.stem}.engine.",
                code="bad-output-path",
            )
        for plugin in self.settings.plugins:
            if not plugin.is_file():
                raise InputError(f"There is no plugin library {plugin}.", code="missing-file")

    def up_to_date(self) -> Engine | None:
        """Give the engine that is there, if this very order would make it again."""
        with contextlib.suppress(LoadError, OSError):
            record = Record.read(self.path)
            if record.settings != self._asked:
                return None
            with WorkerProcess(ProbeTask(installed_modules())) as worker:  # it starts while this hashes
                jobs.report("Checking the engine that is there")
                is_same = record.model_hash == self._model_hash and record.engine_hash == hash_file(self.path)
                started = worker.wait_for(Started) if is_same else None
            if started and _is_as_good(record.builder, Builder.from_event(started), self.settings):
                command = self._command(record.builder, record.shapes)
                return engine_from_record(self.path, record.model_copy(update={"command": command}), reused=True)
        return None

    def build(
        self,
        graph: Graph,
        findings: Sequence[Finding] = (),
        verdict: Literal["match", "mismatch", "inconclusive"] | None = None,
    ) -> Engine:
        """Build the source, or what the conversion made of it."""
        graph = with_ranks(graph, self.settings.shapes)
        settings, profiles = self.settings, Profiles(self.settings.shapes, graph.inputs, typical_shapes_of(graph))
        with replacing(self.path) as scratch:
            hashing = jobs.Job(lambda: self._model_hash)  # while TensorRT works
            transcript = self._from_own_file(graph, scratch, profiles) or run_build(graph, scratch, settings, profiles)
            builder = Builder.from_event(transcript.of_kind(Started)[0])
            (parsed,) = transcript.of_kind(Parsed)
            inputs = silent_changes.as_tensors(parsed.inputs, graph.inputs)
            outputs = silent_changes.as_tensors(parsed.outputs, graph.outputs)
            findings = [*findings, *profiles.findings, *silent_changes.ignored_settings(settings, builder)]
            findings += silent_changes.silent_changes(graph, inputs, outputs)
            findings += (
                Finding("build", event.text, code="setting-ignored") for event in transcript.of_kind(SettingIgnored)
            )
            record = Record(
                model=self.source.name,
                model_hash=hashing.result(),
                settings=self._asked,
                builder=builder,
                engine_hash=hash_file(scratch),
                inputs=inputs,
                outputs=outputs,
                shapes=tuple(profiles.complete),
                dtypes=tuple(sorted(ir_of(graph).float_types)),
                verdict=verdict,
                command=self._command(builder, profiles.complete),
                findings=tuple(findings),
                log=transcript.log,
            )
            jobs.report("Built", 1.0)
            record.write(self.path)
        return engine_from_record(self.path, record, reused=False)

    def _from_own_file(self, graph: Graph, engine: Path, profiles: Profiles) -> Transcript | None:
        """Spare a large model the copy. Its file may lack the node names by which an error is led to its place."""
        if graph is self.source and self.onnx_file and ir_of(graph).weight_bytes > _LARGE_BYTES:
            try:
                return run_build(graph, engine, self.settings, profiles, Path(self.onnx_file).expanduser().absolute())
            except BuildError as error:
                if not error.log or all(finding.node for finding in error.findings):
                    raise
        return None

    def _command(self, builder: Builder, profiles: Sequence[Profile]) -> str:
        onnx_file = self.onnx_file or str(self.path.with_suffix(".onnx"))
        return command_for(builder, onnx_file, str(self.path), self.settings, profiles)

    @functools.cached_property
    def _model_hash(self) -> str:
        return hash_graph(self.source)

    @functools.cached_property
    def _asked(self) -> dict[str, Any]:
        asked = as_json(BuildSettings, self.settings)
        del asked["timeout"], asked["timing_cache"]  # the engine is the same whatever they are
        plugins = [{"name": plugin.name, "hash": hash_file(plugin)} for plugin in self.settings.plugins]
        return asked | {"plugins": plugins, **self.conversion}


def run_build(
    graph: Graph, engine: Path, settings: BuildSettings, profiles: Profiles, file: Path | None = None
) -> Transcript:
    """Have a child write the engine, or raise BuildError. A proposed profile that doesn't fit is narrowed."""
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        jobs.report("Handing the graph to TensorRT", 0.0)
        onnx_file = file or graph.save(Path(folder, "model.onnx"), external_data=True)
        cache = Path(folder, "timing.cache")
        while True:
            task = BuildTask(installed_modules(), onnx_file, engine, cache, settings, profiles.complete)
            with WorkerProcess(task, settings.timeout) as worker:
                transcript = worker.transcript()
            if transcript.of_kind(Built):
                break
            if not ((broken := broken_bound(transcript)) and profiles.narrow(broken[0])):
                error = build_error(transcript, graph)
                if "profile" in error.findings[0].message:
                    error.findings += tuple(profiles.findings)  # the fault may be the proposal's
                raise error
        if settings.timing_cache and cache.exists():
            with replacing(settings.timing_cache) as scratch:
                scratch.write_bytes(cache.read_bytes())
    return transcript


def _is_as_good(old: Builder, new: Builder, settings: BuildSettings) -> bool:
    """Only TensorRT-RTX builds the same engine whatever the GPU."""
    minds_gpu = new.module == "tensorrt" or "current" in settings.targets
    return (old.module, old.version) == (new.module, new.version) and not (minds_gpu and old.gpu != new.gpu)
