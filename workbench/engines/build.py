"""`build`: from a graph to an engine file."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from workbench import jobs
from workbench.engines.attempts import run_build
from workbench.engines.engine import Engine, engine_from_record
from workbench.engines.explaining import silent_changes
from workbench.engines.explaining.machine import remarks_on_machine
from workbench.engines.explaining.quantized_layers import layers_left_in_floats
from workbench.engines.installation import modules_for, why_no_tensorrt
from workbench.engines.kept_build import FinishedBuild, current_keeper
from workbench.engines.layers import planned_layers
from workbench.engines.profiles import Profiles, profiles_for, with_ranks
from workbench.engines.records import Builder, Record, engine_outputs, hash_file, hash_graph, record_path
from workbench.engines.shape_check import has_doubtful_shapes
from workbench.engines.trtexec import command_for
from workbench.engines.worker.hardware import RTX_DEFAULT
from workbench.engines.worker.protocol import (
    Built,
    MemoryNeeded,
    Parsed,
    Planned,
    ProbeTask,
    SettingIgnored,
    Started,
)
from workbench.engines.worker_process import Transcript, WorkerProcess
from workbench.errors import BuildError, InputError, LoadError
from workbench.file_kinds import refuse_lfs_pointer
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.graphs.formats.quantization import allowed_error, quantized_formats
from workbench.graphs.graph import Graph, ir_of, processing_of, unverified_finding
from workbench.loading.graph_files import as_graph
from workbench.logs import ignoring, log_ignored
from workbench.number_formats import FP8
from workbench.options.build import BuildOptions, BuildSettings
from workbench.options.checking import as_json
from workbench.options.definition import takes_keywords
from workbench.saving.journal import finish_saves
from workbench.saving.transaction import saving

_LARGE_BYTES = 32_000_000  # of weights; a larger model is first built from its own file

Verdict = Literal["match", "mismatch", "inconclusive"] | None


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
        reason = why_no_tensorrt(builder=self.settings.builder)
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
                return engine_from_record(self.path, self.path.stat().st_size, self._with_command(record), reused=True)
        return None

    def _matches(self, record: Record) -> bool:
        """Return whether the settings, profiles, graph, engine file and TensorRT are still those in the record."""
        if record.settings != self._recorded_settings:
            return False
        if not profiles_for(self.source, self.settings.shapes).may_become(record.shapes):
            return False
        if not record.shapes_compared and has_doubtful_shapes(self.source):
            return False
        with WorkerProcess(ProbeTask(modules_for(self.settings.builder))) as worker:  # it starts during the hashing
            jobs.report("Checking the engine that is there")
            if record.model_hash != self._model_hash or record.engine_hash != hash_file(self.path):
                return False
            started = worker.wait_for(Started)
        return started is not None and _builds_the_same(record, Builder.from_event(started), self.settings)

    def build(
        self,
        graph: Graph,
        findings: Sequence[Finding] = (),
        verdict: Verdict = None,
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
            record = self._record(finished, findings, verdict, hashing.result(), hash_file(scratch))
            jobs.report("Built", 1.0)
            transaction.scratch_for(record_path(self.path)).write_text(record.model_dump_json(indent=2), "utf-8")
            return engine_from_record(self.path, scratch.stat().st_size, record, reused=False)

    def _record(
        self, finished: FinishedBuild, findings: Sequence[Finding], verdict: Verdict, model_hash: str, engine_hash: str
    ) -> Record:
        graph, profiles, transcript = finished.graph, finished.profiles, finished.transcript
        builder = Builder.from_event(transcript.of_kind(Started)[0])
        (parsed,), (built,) = transcript.of_kind(Parsed), transcript.of_kind(Built)
        hardware = RTX_DEFAULT if built.ignores_gpu else builder.hardware_for(self.settings)
        inputs = silent_changes.as_tensors(parsed.inputs, graph.inputs)
        outputs = silent_changes.as_tensors(parsed.outputs, graph.outputs)
        plans, quantized = transcript.of_kind(Planned), ir_of(graph).lookup(quantized_formats)
        layers = planned_layers(plans[-1].layers, graph, len(profiles.complete)) if plans else ()
        all_findings = (
            *findings,
            *filter(None, [unverified_finding(graph)]),
            *remarks_on_machine(transcript, builder, hardware, self.settings),
            *profiles.findings,
            *silent_changes.ignored_settings(self.settings, builder),
            *silent_changes.silent_changes(graph, inputs, outputs),
            *(Finding("build", event.text, code="setting-ignored") for event in transcript.of_kind(SettingIgnored)),
            *layers_left_in_floats(graph, layers),
        )
        record = Record(
            model=self.source.name,
            model_hash=model_hash,
            settings=self._recorded_settings,
            builder=builder,
            engine_hash=engine_hash,
            inputs=inputs,
            outputs=outputs,
            shapes=tuple(profiles.complete),
            dtypes=tuple(sorted(ir_of(graph).float_types)),
            verdict=verdict,
            command="",
            findings=all_findings,
            log=transcript.log,
            shapes_compared=True,
            hardware=hardware.with_fp8 if FP8.short in quantized else hardware,
            layers=layers,
            weight_memory=_memory(transcript, "Weights"),
            activation_memory=_memory(transcript, "Activation"),
            static_plugins=tuple(built.static_plugins),
            processing=processing_of(graph),
            allowed_error=ir_of(graph).lookup(allowed_error),
            quantized=tuple(sorted(quantized)),
        )
        return self._with_command(record)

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

    def _with_command(self, record: Record) -> Record:
        onnx_file = self.onnx_file or str(self.path.with_suffix(".onnx"))
        return record.model_copy(update={"command": command_for(record, onnx_file, str(self.path), self.settings)})

    @functools.cached_property
    def _model_hash(self) -> str:
        return hash_graph(self.source)

    @functools.cached_property
    def _recorded_settings(self) -> dict[str, Any]:
        """All settings that affect the engine, as its record stores them."""
        settings = as_json(BuildSettings, self.settings)
        del settings["timeout"], settings["timing_cache"]  # the engine is the same whatever they are
        del settings["builder"]  # the record names the TensorRT that this led to
        plugins = [{"name": plugin.name, "hash": hash_file(plugin)} for plugin in self.settings.plugins]
        return settings | {"plugins": plugins, **self.conversion}


def _memory(transcript: Transcript, purpose: str) -> int | None:
    return max((item.size for item in transcript.of_kind(MemoryNeeded) if item.purpose == purpose), default=None)


def _builds_the_same(record: Record, new: Builder, settings: BuildSettings) -> bool:
    """Return whether a builder makes a record's engine, with its findings. Only TensorRT-RTX can on another GPU."""
    old = record.builder
    if (old.module, old.version) != (new.module, new.version):
        return False
    is_for_the_same = record.built_for == new.hardware_for(settings)
    if old.gpu == new.gpu:
        return is_for_the_same or record.version > 1  # a build of version 1 didn't look at its GPU
    if new.module == "tensorrt" or "current" in settings.targets:
        return False
    return is_for_the_same and all(record.built_for.includes(gpu.capability) for gpu in (old.gpu, new.gpu) if gpu)
