"""Saving a session."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from workbench.errors import EditError
from workbench.graphs.graph import metadata_of
from workbench.inputs.batches import Batch
from workbench.logs import log_ignored
from workbench.recipes import recipe_file
from workbench.saving.journal import finish_saves
from workbench.saving.transaction import saving, write_errors
from workbench.session.history import History, recipe_of
from workbench.session.saved.folder import WorkFolder
from workbench.session.saved.index import BATCHES, GRAPH, INDEX, STEPS, Index
from workbench.session.state import SessionState


def write(path: Path, state: SessionState, known: Set[str], *, overwrite: bool) -> Index:
    """Write a session's files, all or none, and return the index. `WorkFolder` explains ``known``."""
    state = dataclasses.replace(state, history=_without_unstorable_undone(state.history))
    steps = (*state.history.steps, *state.history.undone)
    folder = WorkFolder(path, state, known)
    with write_errors(path / INDEX):
        finish_saves(path)
        folder.refuse_if_not_ours()
    with saving(folder.outputs(), overwrite=overwrite) as transaction:
        if folder.backup:
            shutil.copyfile(path / STEPS, transaction.scratch_for(folder.backup))
        recipe_of(steps, state.export_options).save(path / STEPS)
        if steps:
            steps[0].graph.save(path / GRAPH)
        if folder.index.batches:
            _write_batches(transaction.scratch_for(path / BATCHES), metadata_of(steps[0].graph).batches)
        transaction.scratch_for(path / INDEX).write_text(folder.index.model_dump_json(indent=2), "utf-8")
    return folder.index


def _without_unstorable_undone(history: History) -> History:
    """Leave out an undone step that can't be written down, and those after it. Undoing it then allows a save."""
    for number, step in enumerate(history.undone):
        try:
            recipe_file.as_text(recipe_of([history.steps[0], step], {}).steps, {})
        except EditError:
            log_ignored(f"The undone step {step} and those after it are not saved.")
            return History(history.steps, history.undone[:number])
    return history


def _write_batches(path: Path, batches: Sequence[Batch]) -> None:
    arrays = [array for batch in batches for array in batch.arrays.values()]
    with path.open("wb") as file:
        # A .npz file can't hold bfloat16, which NumPy takes for raw bytes.
        np.savez(file, *(array.astype(np.float32) if array.dtype.kind == "V" else array for array in arrays))
