"""Having a worker build an engine, and trying again where the fault lay in a choice that was made for the person."""

from __future__ import annotations

import tempfile
from pathlib import Path

from workbench import jobs
from workbench.engines.explaining.build_errors import broken_bound, build_error, concerns_profile
from workbench.engines.installation import modules_for
from workbench.engines.profiles import Profiles
from workbench.engines.shape_check import ShapeCheck, with_doubtful_nodes_in_view
from workbench.engines.wider_integers import with_wider_integers
from workbench.engines.worker.hardware import rtx_targets
from workbench.engines.worker.protocol import BuildTask, Built, Parsed, ShapesTold, Started, WriteFailed
from workbench.engines.worker_process import Transcript, WorkerProcess
from workbench.errors import BuildError, InputError
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings
from workbench.saving.rule import Output
from workbench.saving.transaction import replacing


def run_build(
    graph: Graph, engine: Path, settings: BuildSettings, profiles: Profiles, file: Path | None = None
) -> Transcript:
    """Have a worker write the engine, or raise BuildError.

    A proposed range of shapes that doesn't fit the graph is narrowed, and the build is tried again. So it is for
    TensorRT-RTX's default GPUs if it fails for this machine's. TensorRT reads ``file`` if it is given, and otherwise a
    temporary copy of the graph.
    """
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        jobs.report("Handing the graph to TensorRT", 0.0)
        given, graph = graph, with_wider_integers(with_doubtful_nodes_in_view(graph))
        onnx_file = file if file and graph is given else graph.save(Path(folder, "model.onnx"), external_data=True)
        cache = Path(folder, "timing.cache")
        modules, ignores_gpu = modules_for(settings.builder), False
        while True:
            check = ShapeCheck(graph, profiles.complete)
            task = BuildTask(modules, onnx_file, engine, cache, settings, profiles.complete, check.query, ignores_gpu)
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
            if not ignores_gpu and _failed_for_own_gpu(transcript, settings):
                ignores_gpu = True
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


def _failed_for_own_gpu(transcript: Transcript, settings: BuildSettings) -> bool:
    """Return whether TensorRT-RTX took the graph, and failed for a GPU that was targeted only for being here."""
    if settings.targets or not transcript.of_kind(Parsed):
        return False
    (started,) = transcript.of_kind(Started)
    return started.module == "tensorrt_rtx" and bool(started.gpu and rtx_targets(started.gpu.capability, settings))
