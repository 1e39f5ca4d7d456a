"""Builds that are made to learn what TensorRT refuses."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from workbench.engines.attempts import run_build
from workbench.engines.build import BuildRequest
from workbench.engines.explaining.build_errors import build_error, parser_finding
from workbench.engines.installation import modules_for
from workbench.engines.kept_build import FinishedBuild, Keeper
from workbench.engines.profiles import Profiles, profiles_for, with_ranks
from workbench.engines.shape_check import ShapeCheck, with_doubtful_nodes_in_view
from workbench.engines.worker.protocol import (
    BuildTask,
    FileDone,
    Parsed,
    ParserError,
    ParseTask,
    ProbeTask,
    ShapesTold,
    Started,
)
from workbench.engines.worker_process import WorkerProcess
from workbench.errors import BuildError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings
from workbench.options.shape_ranges import Profile


def can_build(builder: str) -> bool:
    """Return whether the TensorRT that the option ``builder`` asks for is installed, and starts on this machine."""
    modules = modules_for(builder)
    if not modules:
        return False
    with WorkerProcess(ProbeTask(modules)) as worker:
        return worker.wait_for(Started) is not None


def try_and_keep(graph: Graph, settings: BuildSettings, keeper: Keeper) -> Sequence[Finding]:
    """Build a graph as `build` would, and return why that fails. The keeper gets the engine."""
    ranked = with_ranks(graph, settings.shapes)
    profiles = profiles_for(ranked, settings.shapes)
    if _is_built_already(graph, settings, keeper):
        return ()
    keeper.build = None
    try:
        keeper.build = FinishedBuild(graph, settings, profiles, run_build(ranked, keeper.file, settings, profiles))
    except BuildError as error:
        return _failures(error, profiles)
    return ()


def try_quickly(graph: Graph, settings: BuildSettings, profiles: Profiles) -> Sequence[Finding]:
    """Build an engine that is thrown away, with the least search for fast kernels, and return why that fails."""
    quickest = dataclasses.replace(settings, optimization_level=0)
    try:
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            run_build(graph, Path(folder, "trial.engine"), quickest, profiles)
    except BuildError as error:
        return _failures(error, profiles)
    return ()


def shapes_in_tensorrt(graph: Graph, settings: BuildSettings, profiles: Profiles) -> Profile:
    """Parse a graph and return the range of each tensor's shapes, or raise BuildError as a build would by then."""
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        graph = with_doubtful_nodes_in_view(graph)
        file = graph.save(Path(folder, "model.onnx"), external_data=True)
        check = ShapeCheck(graph, profiles.complete)
        task = BuildTask(modules_for(settings.builder), file, None, Path(folder, "cache"), settings, [], check.query)
        with WorkerProcess(task, settings.timeout) as worker:
            transcript = worker.transcript()
    told = transcript.of_kind(ShapesTold)
    differences = told and check.differences(told[0])
    if differences:
        raise BuildError(*differences)
    if not transcript.of_kind(Parsed):
        raise build_error(transcript, graph)
    (parsed,) = transcript.of_kind(Parsed)
    shapes = {tensor.name: tuple(tensor.shape) for tensor in parsed.inputs}
    return {name: (shape, shape, shape) for name, shape in shapes.items()} | check.ranges(told[0])


def try_parsing(graphs: Sequence[Graph], settings: BuildSettings) -> list[list[Finding]]:
    """Parse some graphs in one process, and list the errors of each. If it crashes, the list ends early."""
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        # A folder each, since a save looks through its folder.
        files = [graph.save(Path(folder, str(index), "model.onnx")) for index, graph in enumerate(graphs)]
        with WorkerProcess(ParseTask(modules_for(settings.builder), files), settings.timeout) as worker:
            events = worker.transcript().events
    results: list[list[Finding]] = []
    errors: list[ParserError] = []
    for event in events:
        if isinstance(event, ParserError):
            errors.append(event)
        elif isinstance(event, FileDone):
            graph = graphs[len(results)]
            results.append([parser_finding(error, graph) for error in errors])
            errors = []
    return results


def _is_built_already(graph: Graph, settings: BuildSettings, keeper: Keeper) -> bool:
    return keeper.reusable is not None and BuildRequest(graph, keeper.reusable, settings, None).up_to_date() is not None


def _failures(error: BuildError, profiles: Profiles) -> list[Finding]:
    remarks = profiles.findings
    return [finding for finding in error.findings if finding not in remarks]
