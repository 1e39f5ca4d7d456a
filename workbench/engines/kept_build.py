"""Keeping the engine of a trial build, so that the real build that follows it needn't be made."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from workbench.engines.profiles import Profiles
from workbench.engines.worker_process import Transcript
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings
from workbench.options.checking import as_json


@dataclass(frozen=True)
class FinishedBuild:
    """What a build was made from, the ``profiles`` that it ended with, and what TensorRT reported."""

    graph: Graph
    settings: BuildSettings
    profiles: Profiles
    transcript: Transcript


@dataclass
class Keeper:
    """Holds the last trial build.

    Attributes:
        file: Where trial builds write their engine.
        reusable: The engine that the real build would use again if it is up to date, if there may be one.
        build: The build whose engine is in ``file``.
    """

    file: Path
    reusable: Path | None
    build: FinishedBuild | None = None

    def hand_over(self, graph: Graph, settings: BuildSettings, target: Path) -> FinishedBuild | None:
        """Move the engine to ``target`` and return its build, if that was of this graph with these settings."""
        build, self.build = self.build, None
        if build is None or build.graph is not graph:
            return None
        if as_json(BuildSettings, build.settings) != as_json(BuildSettings, settings):
            return None
        shutil.move(self.file, target, shutil.copyfile)
        return build


_keeper: ContextVar[Keeper | None] = ContextVar("keeper", default=None)


@contextlib.contextmanager
def keeping_trial_builds(reusable: Path | None) -> Iterator[None]:
    """Inside this block, whole graphs are tried with the real settings, and `build` takes the last such engine."""
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        token = _keeper.set(Keeper(Path(folder, "kept.engine"), reusable))
        try:
            yield
        finally:
            _keeper.reset(token)


def current_keeper() -> Keeper | None:
    """Return the keeper of the surrounding `keeping_trial_builds`, if there is one."""
    return _keeper.get()
