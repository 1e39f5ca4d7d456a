"""`build`: from a graph to an engine file."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from workbench import jobs
from workbench.engines import silent_changes
from workbench.engines.build_errors import broken_bound, build_error, concerns_profile
from workbench.engines.engine import Engine, engine_from_record
from workbench.engines.installation import installed_modules, why_no_tensorrt
from workbench.engines.kept_build import FinishedBuild, current_keeper
from workbench.engines.profiles import Profiles, profiles_for, with_ranks
from workbench.engines.records import Builder, Record, engine_outputs, hash_file, hash_graph, record_path
from workbench.engines.shape_check import ShapeCheck, has_doubtful_shapes, with_doubtful_nodes_in_view
from workbench.engines.trtexec import command_for
from workbench.engines.wider_integers import with_wider_integers
from workbench.engines.worker.protocol import (
    BuildTask,
    Built,
    Parsed,
    ProbeTask,
    SettingIgnored,
    ShapesTold,
    Started,
    WriteFailed,
)
from workbench.engines.worker_process import Transcript, WorkerProcess
from workbench.errors import BuildError, InputError, LoadError
from workbench.file_kinds import refuse_lfs_pointer
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of, unverified_finding
from workbench.loading.graph_files import as_graph
from workbench.logs import ignoring, log_ignored
from workbench.options.build import BuildOptions, BuildSettings
from workbench.options.checking import as_json
from workbench.options.definition import takes_keywords
from workbench.options.shape_ranges import Profile
from workbench.saving.journal import finish_saves
from workbench.saving.rule import Output
from workbench.saving.transaction import replacing, saving

_LARGE_BYTES = 32_000_000  # of weights; a larger model is first built from its own file


@takes_keywords(BuildOptions)
def build(graph: Graph | StrPath, path: StrPath, options: BuildOptions, *, overwrite: bool = False) -> Engine:
    """Build a TensorRT engine in a child process, unless the one at ``path`` is up to date.

    Args:
        graph: A graph or an ONNX file. Its types decide the engine's precision.
        path: The engine file. One that is there is replaced only when the build succeeds.
        overwrite: Replace a file that is no engine too, or a ``PATH.json`` that is no record of one.
        options: See `BuildOptions`.

    Raises:
        BuildError: TensorRT is missing, refuses the graph, gives a tensor another shape, crashes or runs out of time.
        InputError: A setting is wrong or doesn't fit the graph, or the file can't be written.
    """
    loaded = as_graph(graph, "build")
    onnx_file = None if loaded is graph else str(graph)
    request = BuildRequest(loaded, as_path(path), options, onnx_file, overwrite=overwrite)
    engine = None if options.rebuild else request.up_to_date()
    return engine or request.build(loaded)


@dataclass(frozen=True)
class BuildRequest:
    """The plan of one build. It can tell whether the engine is up to date before any conversion is made.

    Attributes:
        source: The graph, before any conversion to half precision.
        path: The engine file.
        settings: The build options.
        onnx_file: The file that holds the graph which TensorRT gets, if there is one.
        conversion: A description of that conversion for the engine's record. Empty if there is none.
        overwrite: Replace files that are no engine and no record too.
    """

    source: Graph
    path: Path
    settings: BuildSettings
    onnx_file: str | None
    conversion: dict[str, Any] = field(default_factory=dict)
    overwrite: bool = False

    def __post_init__(self) -> None:
        reason = why_no_tensorrt()
        if reason:
            raise BuildError(reason, code="no-tensorrt")
        if self.path.suffix.lower() in (".onnx", ".data"):
            raise InputError(
                f"{self.path.name} is a name for an ONNX file; call the engine {self.path.stem}.engine.",
                code="bad-output-path",
            )
        for plugin in self.settings.plugins:
            if not plugin.is_file():
                raise InputError(f"There is no plugin library {plugin}.", code="missing-file")
            refuse_lfs_pointer(plugin, InputError)

    def up_to_date(self) -> Engine | None:
        """Return the existing engine, if this request would only build the same one again."""
        finish_saves(self.path.parent)
        with ignoring(LoadError, OSError, outcome="No earlier engine and record can be read, so the engine is built."):
            record = Record.read(self.path)
            if self._matches(record):
                command = self._command(record.builder, record.shapes)
                record = record.model_copy(update={"command": command})
                return engine_from_record(self.path, self.path.stat().st_size, record, reused=True)
        return None

    def _matches(self, record: Record) -> bool:
        """Return whether the settings, profiles, graph, engine file and TensorRT are still those in the record."""
        if record.settings != self._recorded_settings:
            return False
        if not profiles_for(self.source, self.settings.shapes).may_become(record.shapes):
            return False
        if not record.shapes_compared and has_doubtful_shapes(self.source):
            return False
        with WorkerProcess(ProbeTask(installed_modules())) as worker:  # it starts up while the hashes are computed
            jobs.report("Checking the engine that is there")
            if record.model_hash != self._model_hash or record.engine_hash != hash_file(self.path):
                return False
            started = worker.wait_for(Started)
        return started is not None and _builds_the_same(record.builder, Builder.from_event(started), self.settings)

    def build(
        self,
        graph: Graph,
        findings: Sequence[Finding] = (),
        verdict: Literal["match", "mismatch", "inconclusive"] | None = None,
    ) -> Engine:
        """Build the engine and write its record.

        Args:
            graph: The source, or the result of converting it.
            findings: The conversion's findings.
            verdict: The conversion's verdict.
        """
        profiles_for(graph, self.settings.shapes)  # a mistake in them shows before any folder is made
        with saving(engine_outputs(self.path), overwrite=self.overwrite) as transaction:
            scratch = transaction.scratch_for(self.path)
            hashing = jobs.Job(lambda: self._model_hash)  # while TensorRT works
            finished = self._write_engine(graph, scratch)
            profiles, transcript = finished.profiles, finished.transcript
            builder = Builder.from_event(transcript.of_kind(Started)[0])
            (parsed,) = transcript.of_kind(Parsed)
            inputs = silent_changes.as_tensors(parsed.inputs, graph.inputs)
            outputs = silent_changes.as_tensors(parsed.outputs, graph.outputs)
            all_findings = (
                *findings,
                *filter(None, [unverified_finding(graph)]),
                *profiles.findings,
                *silent_changes.ignored_settings(self.settings, builder),
                *silent_changes.silent_changes(graph, inputs, outputs),
                *(Finding("build", event.text, code="setting-ignored") for event in transcript.of_kind(SettingIgnored)),
            )
            record = Record(
                model=self.source.name,
                model_hash=hashing.result(),
                settings=self._recorded_settings,
                builder=builder,
                engine_hash=hash_file(scratch),
                inputs=inputs,
                outputs=outputs,
                shapes=tuple(profiles.complete),
                dtypes=tuple(sorted(ir_of(graph).float_types)),
                verdict=verdict,
                command=self._command(builder, profiles.complete),
                findings=all_findings,
                log=transcript.log,
                shapes_compared=True,
            )
            jobs.report("Built", 1.0)
            transaction.scratch_for(record_path(self.path)).write_text(record.model_dump_json(indent=2), "utf-8")
            return engine_from_record(self.path, scratch.stat().st_size, record, reused=False)

    def _write_engine(self, graph: Graph, engine: Path) -> FinishedBuild:
        """Build the engine, unless a trial build has just done so."""
        keeper = current_keeper()
        kept = keeper and keeper.hand_over(graph, self.settings, engine)
        if kept:
            return kept
        ranked = with_ranks(graph, self.settings.shapes)
        profiles = profiles_for(ranked, self.settings.shapes)
        transcript = self._build_from_own_file(ranked, engine, profiles)
        if transcript is None:
            transcript = run_build(ranked, engine, self.settings, profiles)
        return FinishedBuild(graph, self.settings, profiles, transcript)

    def _build_from_own_file(self, graph: Graph, engine: Path, profiles: Profiles) -> Transcript | None:
        """Build a large model from its own file, which saves writing a copy. Return None if a copy is needed.

        The file may lack node names. If TensorRT fails and no node can be found, the copy, which has them, is tried.
        """
        if graph is not self.source or not self.onnx_file or ir_of(graph).weight_bytes <= _LARGE_BYTES:
            return None
        try:
            return run_build(graph, engine, self.settings, profiles, as_path(self.onnx_file).absolute())
        except BuildError as error:
            if not error.log or all(finding.node for finding in error.findings):
                raise
            log_ignored("TensorRT's error names no node, so the build is repeated on a copy with node names.")
            return None

    def _command(self, builder: Builder, profiles: Sequence[Profile]) -> str:
        onnx_file = self.onnx_file or str(self.path.with_suffix(".onnx"))
        return command_for(builder, onnx_file, str(self.path), self.settings, profiles)

    @functools.cached_property
    def _model_hash(self) -> str:
        return hash_graph(self.source)

    @functools.cached_property
    def _recorded_settings(self) -> dict[str, Any]:
        """All settings that affect the engine, as its record stores them."""
        settings = as_json(BuildSettings, self.settings)
        del settings["timeout"], settings["timing_cache"]  # the engine is the same whatever they are
        plugins = [{"name": plugin.name, "hash": hash_file(plugin)} for plugin in self.settings.plugins]
        return settings | {"plugins": plugins, **self.conversion}


def run_build(
    graph: Graph, engine: Path, settings: BuildSettings, profiles: Profiles, file: Path | None = None
) -> Transcript:
    """Have a worker write the engine, or raise BuildError.

    A proposed range of shapes that doesn't fit the graph is narrowed, and the build is tried again. TensorRT reads
    ``file`` if it is given, and otherwise a temporary copy of the graph.
    """
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        jobs.report("Handing the graph to TensorRT", 0.0)
        given, graph = graph, with_wider_integers(with_doubtful_nodes_in_view(graph))
        onnx_file = file if file and graph is given else graph.save(Path(folder, "model.onnx"), external_data=True)
        cache = Path(folder, "timing.cache")
        while True:
            check = ShapeCheck(graph, profiles.complete)
            task = BuildTask(installed_modules(), onnx_file, engine, cache, settings, profiles.complete, check.query)
            with WorkerProcess(task, settings.timeout) as worker:
                told = worker.wait_for(ShapesTold)
                differences = told and check.differences(told)  # while TensorRT builds
                if differences:
                    raise BuildError(*differences, *profiles.findings)
                transcript = worker.transcript()
            if transcript.of_kind(Built):
                break
            for failed in transcript.of_kind(WriteFailed):
                raise InputError(f"Can't write the engine into {engine.parent}: {failed.reason}.", code="write-failed")
            broken = broken_bound(transcript)
            if broken and profiles.narrow(broken.bound):
                continue
            error = build_error(transcript, graph)
            if concerns_profile(transcript):
                error.findings += tuple(profiles.findings)  # a proposed range may be the cause
            raise error
        if settings.timing_cache and cache.exists():
            # The worker writes a cache only if TensorRT has accepted the file that was there as one.
            with replacing(Output(settings.timing_cache, lambda _: None), overwrite=True) as scratch:
                scratch.write_bytes(cache.read_bytes())
    return transcript


def _builds_the_same(old: Builder, new: Builder, settings: BuildSettings) -> bool:
    """Return whether two builders make the same engine. Only TensorRT-RTX can do so on different GPUs."""
    if (old.module, old.version) != (new.module, new.version):
        return False
    depends_on_gpu = new.module == "tensorrt" or "current" in settings.targets
    return old.gpu == new.gpu or not depends_on_gpu
