"""Calls of the library whose results a session keeps, so that a widget can draw them from there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from workbench.comparison.compare import compare
from workbench.comparison.comparison import Comparison
from workbench.errors import EditError
from workbench.files import StrPath, as_path
from workbench.graphs.graph import Graph
from workbench.graphs.nodes import node_row
from workbench.kits.bundle import bundle
from workbench.options.build import EngineSettings
from workbench.options.sameness import chosen
from workbench.profiling.latency import latency
from workbench.profiling.profile import profile
from workbench.runners.saved import Saved
from workbench.saving.csv_files import write_csv
from workbench.session.exports import pytorch_model
from workbench.session.session import Session, state_of, store_of
from workbench.session.state import TOLERANCE_OPTIONS, Outcome, SessionState

if TYPE_CHECKING:
    from workbench.exporting.torch_formats import ExportedFile


def export_file(session: Session, call: str, path: StrPath, *, overwrite: bool = False, **options: Any) -> ExportedFile:
    """Run ``export_torchscript`` or ``export_pt2``."""
    from workbench.exporting import torch_formats  # torch is slow to import

    state = state_of(session)
    export: Callable[..., ExportedFile] = getattr(torch_formats, call)
    work = functools.partial(export, pytorch_model(state, "export"), path, overwrite=overwrite, **options)
    return store_of(session).recorded(call, options, work, state)


def keep_repair(session: Session) -> None:
    """Apply the repair that `Session.repair` has tried with ``apply=False``."""
    state = state_of(session)
    tried = _current(state, "repair")
    store_of(session).change_from(state, lambda now: now.with_repair(tried.result, tried.options), "repair")


def discard_repair(session: Session) -> None:
    """Forget the repair that was tried."""
    store_of(session).change(lambda state: state.without_outcomes("repair"))


def change_precision(session: Session, verb: str, nodes: str | list[str], call: str = "precision") -> None:
    """``pin`` or ``release`` some nodes in the choice that `Session.find_precision` or `Session.quantize` has found."""
    state = state_of(session)
    found = _current(state, call)
    options = {**found.options, "changes": (*found.options.get("changes", ()), (verb, nodes))}
    store_of(session).recorded(call, options, lambda: getattr(found.result, verb)(nodes), state)


def judge_again(session: Session, tolerance: Any) -> None:
    """Judge the last comparison of the current graph at another tolerance, or at the usual one for None."""
    state = state_of(session)
    last = state.outcome("compare") or Outcome(state.subject, {}, session.compare(len(state.history.steps) - 1))
    options = {name: value for name, value in {**last.options, "tolerance": tolerance}.items() if value is not None}
    result = last.result.with_tolerance(tolerance, atol=options.get("atol"))
    store_of(session).change(lambda now: now.with_comparison(Outcome(last.subject, options, result)))


def lasting_compare_options(state: SessionState) -> dict[str, Any]:
    """Return the options of the last comparison that hold for the next graph too."""
    return {
        name: value for name, value in state.compare_options.items() if name in ("inputs", "metric", *TOLERANCE_OPTIONS)
    }


def layers_of(session: Session, graph: Graph) -> Comparison:
    """Compare the layers of the current graph with the original's, unless that has been done."""
    state = state_of(session)
    if state.subject is not graph:
        raise EditError("The graph has changed; start again.", code="graph-changed")
    last = state.outcome("compare")
    if last and last.result.layers:
        return cast("Comparison", last.result)
    return session.compare(len(state.history.steps) - 1, layers=True, **lasting_compare_options(state))


def time(session: Session, *, by_module: bool, **options: Any) -> None:
    """Time the current graph's modules, or the whole graph beside the original."""
    state = state_of(session)
    graph, original = state.history.graph, state.model or state.history.steps[0].graph
    work = functools.partial(profile, graph) if by_module else functools.partial(latency, original, graph)
    store_of(session).recorded("timing", options, lambda: work(**options), state)


def time_layers(session: Session) -> None:
    """Time the layers of the current graph's engine."""
    state = state_of(session)
    engine = state.history.steps[-1].engine
    store_of(session).recorded("layer_times", {"engine": engine}, lambda: profile(engine), state)


def make_kit(session: Session, folder: StrPath, *, overwrite: bool = False, **options: Any) -> Path:
    """Write a kit of the current graph. Of the options of `build`, it takes those that a kit has."""
    return bundle(session.graph, folder, overwrite=overwrite, **chosen(EngineSettings, options))


def open_run(session: Session, path: StrPath) -> None:
    """Compare saved outputs, such as the result of a kit, with the current graph."""
    state = state_of(session)
    store_of(session).change(lambda now: now.without_outcomes("run"))
    store_of(session).recorded("run", {"path": path}, lambda: compare(state.history.graph, Saved(path)), state)


def node_rows(graph: Graph) -> list[dict[str, str]]:
    """Return the nodes of a graph as a table."""
    return [node_row(node) for node in graph.nodes]


def save_node_rows(graph: Graph, path: StrPath, *, overwrite: bool = False) -> Path:
    """Write that table as CSV."""
    return write_csv(as_path(path), node_rows(graph), overwrite=overwrite)


def _current(state: SessionState, call: str) -> Outcome:
    outcome = state.outcome(call)
    if outcome is None:
        raise EditError("That result belongs to an earlier graph; start again.", code="graph-changed")
    return outcome
