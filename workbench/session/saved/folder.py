"""What a folder holds already, and whether saving a session there may replace that."""

from __future__ import annotations

import filecmp
import functools
import itertools
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import InputError, LoadError
from workbench.file_kinds import has_only_members
from workbench.graphs.graph import graph_outputs, ir_of, metadata_of
from workbench.loading.graph_files import as_graph
from workbench.logs import ignoring
from workbench.recipes import recipe_file
from workbench.saving.rule import Output, own_files, unless
from workbench.session.saved.index import (
    BATCHES,
    FORMAT,
    GRAPH,
    INDEX,
    STEPS,
    Index,
    identity,
    index_of,
    read_index,
)
from workbench.session.state import SessionState


@dataclass(frozen=True)
class WorkFolder:
    """A folder that a session is about to be saved in.

    Attributes:
        path: The folder.
        state: The session.
        known: The `identity` of all the work that this session has opened or saved.
    """

    path: Path
    state: SessionState
    known: Set[str] = frozenset()

    @functools.cached_property
    def index(self) -> Index:
        """The index that will be written."""
        return index_of(self.state)

    def outputs(self) -> list[Output]:
        """List the files that the save writes."""
        outputs = [Output(self.path / INDEX, self._objection), recipe_file.recipe_output(self.path / STEPS)]
        if self.state.history.steps:
            graph = self.state.history.steps[0].graph
            outputs += graph_outputs(graph, self.path / GRAPH)
            if metadata_of(graph).batches:
                outputs.append(Output(self.path / BATCHES, unless(_has_unnamed_arrays, "the inputs of saved work")))
        if self.backup:
            outputs.append(recipe_file.recipe_output(self.backup))
        return outputs

    @functools.cached_property
    def backup(self) -> Path | None:
        """Where to keep the folder's steps, if it has more than the session and no copy of them yet."""
        if self._old_step_count() <= self._step_count or not (self.path / STEPS).is_file():
            return None
        for number in itertools.count(1):
            path = self.path / ("earlier-steps.json" if number == 1 else f"earlier-steps-{number}.json")
            if not path.exists():
                return path
            if filecmp.cmp(path, self.path / STEPS, shallow=False):
                break
        return None

    def refuse_if_not_ours(self) -> None:
        """Raise InputError for a folder that not even ``overwrite`` replaces."""
        index = self.path / INDEX
        data = index.read_bytes() if index.is_file() else b""
        if not FORMAT.is_named_in(data):
            for name in (INDEX, GRAPH, STEPS, BATCHES):
                if (self.path / name).exists():
                    message = f"{self.path} holds no saved work, and saving would replace {self.path / name}."
                    raise InputError(f"{message} Choose a new folder.", code="would-overwrite")
        elif FORMAT.is_newer(data):
            message = f"{index} is the work of a newer onnx-workbench, which is never replaced. Choose a new folder."
            raise InputError(message, code="would-overwrite")

    @property
    def _step_count(self) -> int:
        return len(self.state.history.steps[1:]) + len(self.state.history.undone)

    def _objection(self, _: Path) -> str | None:
        self.refuse_if_not_ours()
        try:
            old = read_index(self.path)
            is_same_model = self._is_same_model(old)
        except LoadError as error:
            return f"belongs to work that can't be read ({error.findings[0].message.removesuffix('.')})"
        if not is_same_model:
            other = "another model that is also called" if old.name == self.index.name else "another model,"
            return f"holds the work on {other} {old.name}"
        return recipe_file.fewer_steps(self._old_step_count(), self._step_count) if own_files() else None

    def _is_same_model(self, old: Index) -> bool:
        if not old.has_graph and old.weights_hash is None:  # older work, with nothing in it but its source
            return old.source == self.index.source
        old_identity = identity(old) or ir_of(as_graph(self.path / GRAPH, "save")).computation_hash
        if old_identity == identity(self.index) or old_identity in self.known:
            return True
        if old.weights_hash is None or old.weights_hash != self.index.weights_hash:
            return False
        # One model gives one graph, unless it is exported in another way.
        old_export = recipe_file.read(self.path / STEPS, trust=False)[1]
        is_exported_alike = (
            old_export == self.state.export_options and old.options.get("load") == self.index.options["load"]
        )
        return not (old.has_graph and self.index.has_graph and is_exported_alike)

    def _old_step_count(self) -> int:
        with ignoring(LoadError, outcome="The folder has no steps that could be lost."):
            hashes = read_index(self.path).graph_hashes
            return len(hashes) - 1 if hashes else recipe_file.step_count(self.path / STEPS)
        return 0


def _has_unnamed_arrays(path: Path) -> bool:
    return has_only_members(path, r"arr_\d+\.npy")
