"""Exporting a session's model, and loading it again. Both end with the steps so far on a new first graph."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from workbench import jobs
from workbench.errors import ExportError, InputError
from workbench.graphs.graph import Graph
from workbench.loading.load import load
from workbench.options.as_text import as_text
from workbench.options.export import ExportOptions, recordable
from workbench.options.sameness import chosen, is_same
from workbench.recipes.recipe import Recipe, after_code_change
from workbench.session.history import History
from workbench.session.origin import Origin
from workbench.session.state import Keywords, Outcome, SessionState

if TYPE_CHECKING:
    from workbench.models.model import Model


def loaded_state(source: Any, options: Keywords) -> SessionState:
    """Load a source, and return the state that work on it starts in."""
    loaded = load(source, **options)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    jobs.stop_if_cancelled()
    origin = Origin.of(source, options, loaded)
    if isinstance(loaded, Graph):
        return SessionState(None, name, History.starting_at(loaded), origin, load_options=options)
    return SessionState(loaded, name, History(), origin, load_options=options)


def pytorch_model(state: SessionState, action: str) -> Model:
    """Return the PyTorch model, or raise InputError."""
    if state.model is None:
        message = f"This is an ONNX graph already; only a PyTorch model has something to {action}."
        raise InputError(message, code="wrong-argument-type")
    return state.model


def first_step(state: SessionState, options: Keywords) -> History:
    """Export the model, and begin a history with the result."""
    from workbench.exporting.onnx_export import export  # torch is slow to import, and an ONNX file needs none

    return History.starting_at(export(pytorch_model(state, "export"), **options))


def reloaded(state: SessionState) -> SessionState:
    """Load the source again, export it as before, and make the steps again. An export that failed is tried again."""
    fresh = loaded_state(state.origin.source, state.load_options)
    new = dataclasses.replace(state, model=fresh.model, origin=fresh.origin, history=fresh.history)

    def edited(first: History) -> History:
        return first.followed_by_old(after_code_change(state.recipe, first.graph), "model")

    if fresh.model is None:
        return dataclasses.replace(new, history=edited(fresh.history))
    options = state.last_options("export")
    if state.history.steps:
        return new.with_export(edited(first_step(new, options)), options)
    if not state.outcome("export"):
        return new
    try:
        return new.with_export(first_step(new, options), options)
    except ExportError as error:  # there is no graph to lose, and the doctor should see the new code
        return new.with_outcome("export", Outcome(new.subject, options, error=error))


def options_for_replay(state: SessionState, recipe: Recipe) -> Keywords | None:
    """Return the options of the export that a recipe needs first, or None if the current graph will do."""
    if state.model is None:
        return None
    own = chosen(ExportOptions, state.export_options) if state.history.steps else {}
    merged = {**chosen(ExportOptions, recipe.export), **own}
    return None if state.history.steps and merged.keys() == own.keys() else merged


def unused_options(state: SessionState, recipe: Recipe) -> str | None:
    """Say which of a recipe's export options the graph was not made with, if any."""
    own = recordable(state.export_options)
    unused = [
        f"{name}={value!r}"
        for name, value in chosen(ExportOptions, recipe.export).items()
        if state.model and not is_same(as_text(name, value), as_text(name, own.get(name)))
    ]
    return f"The recipe was made with {', '.join(unused)}, and this export has other options." if unused else None
