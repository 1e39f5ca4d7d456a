"""Builds that are made to learn what TensorRT refuses."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from workbench.engines.build import BuildRequest, run_build
from workbench.engines.kept_build import FinishedBuild, Keeper, current_keeper
from workbench.engines.profiles import Profiles, profiles_for, with_ranks
from workbench.errors import BuildError, InputError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings


def try_whole(graph: Graph, settings: BuildSettings) -> Sequence[Finding]:
    """Build a graph for the profiles that `build` would give it, and return why that fails."""
    try:
        ranked = with_ranks(graph, settings.shapes)
    except InputError as error:
        return [dataclasses.replace(error.findings[0], stage="build")]
    profiles, keeper = profiles_for(ranked, settings.shapes), current_keeper()
    if keeper is None:
        return try_part(ranked, settings, profiles)
    if _is_built_already(graph, settings, keeper):
        return ()
    keeper.build = None
    try:
        keeper.build = FinishedBuild(graph, settings, profiles, run_build(ranked, keeper.file, settings, profiles))
    except BuildError as error:
        return _failures(error, profiles)
    return ()


def try_part(graph: Graph, settings: BuildSettings, profiles: Profiles) -> Sequence[Finding]:
    """Build an engine that is thrown away, with the least search for fast kernels, and return why that fails."""
    quickest = dataclasses.replace(settings, optimization_level=0)
    try:
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            run_build(graph, Path(folder, "trial.engine"), quickest, profiles)
    except BuildError as error:
        return _failures(error, profiles)
    return ()


def _is_built_already(graph: Graph, settings: BuildSettings, keeper: Keeper) -> bool:
    return keeper.reusable is not None and BuildRequest(graph, keeper.reusable, settings, None).up_to_date() is not None


def _failures(error: BuildError, profiles: Profiles) -> list[Finding]:
    remarks = profiles.findings
    return [finding for finding in error.findings if finding not in remarks]
