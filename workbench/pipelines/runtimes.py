"""Running a pipeline's parts by name, and finding their engines."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from workbench.engines.engine import Engine
from workbench.engines.records import Record
from workbench.errors import LoadError, RunError
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.runners.runner import Runner


class PartRunners:
    """Runs parts by name. Unless it ``keeps_all``, only the one that was used last is in memory."""

    def __init__(self, runners: Mapping[str, Runner], *, keeps_all: bool) -> None:
        self.runners = runners
        self._keeps_all = keeps_all
        self._open: set[str] = set()
        self._cleanup = contextlib.ExitStack()
        self._changes = 0

    def run(self, part: str, inputs: Arrays, step: str) -> Arrays:
        """Run one part. An error says which, and at what step."""
        if part not in self._open:
            self._changes += 1
            takes_turns = self._changes > 2 * len(self.runners)  # loading each anew would then be most of the work
            if not (self._keeps_all or takes_turns):
                self.__exit__()
            self._cleanup.enter_context(self.runners[part])
            self._open.add(part)
        try:
            return self.runners[part].run(inputs)
        except RunError as error:
            cause, *others = error.findings
            message = f"In the part {part}, at {step}: {cause.message}"
            raise RunError(dataclasses.replace(cause, message=message), *others) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.clear()
        self._cleanup.close()


def engine_for(graph_file: Path, graph_hash: str) -> Engine | None:
    """Find the newest engine beside a graph that was built from it, by a conversion or by ``workbench build``."""
    named = [graph_file.with_suffix(".engine"), *graph_file.parent.glob(f"{graph_file.stem}_*.engine")]
    for path in sorted(filter(Path.is_file, named), key=lambda path: -path.stat().st_mtime_ns):
        with ignoring(LoadError, outcome=f"{path} is not used."):
            record = Record.read(path)
            if record.model_hash == graph_hash and "precision" not in record.settings:
                return Engine.open(path)
    return None
