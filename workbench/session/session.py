"""`Session`: one model's workflow from loading to an engine."""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.comparison.compare import compare
from workbench.comparison.comparison import Comparison, with_doubt
from workbench.comparison.edit_checker import UNVERIFIED_DOUBT, EditChecker
from workbench.doctor.diagnose import diagnose
from workbench.doctor.repair import repair
from workbench.doctor.results import Diagnosis, Repair
from workbench.edits import ConvertPrecision, Edit
from workbench.engines.build import build
from workbench.engines.engine import Engine
from workbench.errors import EditError, InputError, listing
from workbench.files import StrPath, as_path
from workbench.graphs.diff import GraphDiff, diff_graphs
from workbench.graphs.graph import Graph, unverified_finding
from workbench.loading.load import load
from workbench.precision.change import PrecisionChange, find_precision
from workbench.precision.mixed_precision import MixedPrecision, source_graph_of
from workbench.recipes.recipe import Recipe
from workbench.sampling.batches import GivenInputs
from workbench.session.code import script, snippet
from workbench.session.history import History, Step
from workbench.session.saved import reading, writing
from workbench.session.saved.index import identity, reloadable_source
from workbench.session.state import SessionState

if TYPE_CHECKING:
    from workbench.models.model import Model
    from workbench.tracing.trace import Trace


class Session:
    """A model and all that was done to it, which is what a `Workbench` widget shows.

    Several threads may use one session. Changes take turns, each call returns the result of its own step, and reading
    never waits.

    Args:
        source: Anything that `load` takes or returns.
        **options: The options of `load`.

    Attributes:
        model: The PyTorch model, or None if the source is an ONNX graph.
    """

    def __init__(self, source: Any, **options: Any) -> None:
        loaded = load(source, **options)
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(loaded, Graph):
            self._start(SessionState(None, name, History.starting_at(loaded), load_options=options))
        else:
            self._start(SessionState(loaded, name, History(), load_options=options))

    def _start(self, state: SessionState, work: str | None = None) -> None:
        self.model: Model | None = state.model
        self._state = state
        self._checker = EditChecker(state.model)
        self._diffs: weakref.WeakKeyDictionary[Graph, GraphDiff] = weakref.WeakKeyDictionary()
        self._listeners: list[Callable[[], None]] = []
        # Listeners are never called under these locks, since they take locks of their own. The change lock is taken
        # last, and no model runs under it.
        self._change_lock = threading.RLock()
        self._export_lock = threading.RLock()
        self._save_lock = threading.Lock()
        self._known_work = {work} if work else set()  # of the folders that it came from or was saved in

    @property
    def graph(self) -> Graph:
        """The current graph. A PyTorch model is exported when this is first needed."""
        return self._exported().history.graph

    @property
    def history(self) -> tuple[Step, ...]:
        """The original graph and each step since, up to the current one. Empty until there is a graph."""
        return self._state.history.steps

    @property
    def undone(self) -> tuple[Step, ...]:
        """The steps that `redo` would bring back, the next one first."""
        return self._state.history.undone

    @property
    def recipe(self) -> Recipe:
        """The export options and the steps so far, to save or to replay."""
        return self._state.recipe

    def observe(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Call ``listener()`` after each change, on the thread that made it. Returns a function that ends that."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def trace(self, **options: Any) -> Trace:
        """Trace the PyTorch model with the options of `trace`, unless that was done already."""
        from workbench.tracing.trace import trace  # torch is slow to import, and an ONNX file needs none

        state = self._state
        if state.trace is not None and options == state.trace_options:
            return state.trace
        result = trace(self._pytorch_model("trace"), **options)
        self._update(trace=result, trace_options=options)
        return result

    def export(self, **options: Any) -> Graph:
        """Export the PyTorch model with the options of `export`, and make the edits so far again on the result."""
        state = self._export(options, replace=True)
        self._announce()
        return state.history.graph

    def apply(self, *edits: Edit, check: bool = True) -> Comparison | None:
        """Make the edits as one step, and return its verdict against the original model.

        With ``check=False`` the verdict is left for `compare`, and None is returned.
        """
        if not edits:
            raise EditError("apply needs at least one edit.", code="missing-argument")
        self._exported()
        history = self._change(lambda history: history.apply(edits))
        return self._verdict(history.steps) if check else None

    def replay(self, recipe: Recipe) -> Comparison:
        """Make all of a recipe's steps or none, and return the verdict. A model not yet exported gets its options."""
        if not isinstance(recipe, Recipe):
            message = "replay takes a Recipe, such as wb.Recipe.open('recipe.json')."
            raise InputError(message, code="wrong-argument-type")
        self._exported(**recipe.export)
        return self._verdict(self._change(lambda history: history.replay(recipe)).steps)

    def diagnose(self, **options: Any) -> Diagnosis:
        """Find the blockers of the current graph, or of the model if it has none, with the options of `diagnose`."""
        state = self._state
        return diagnose(state.subject, **{**state.doctor_options, **options})

    def repair(self, *, apply: bool = True, **options: Any) -> Repair:
        """Run `repair`, and make each fix a step. With ``apply=False``, leave that to `replay` of its recipe."""
        before = self._state
        result = repair(before.subject, **{**before.doctor_options, **options})
        if not apply or result.graph is None:
            return result
        with self._change_lock:
            now = self._state
            if now.subject is not before.subject:
                raise EditError("The graph was changed during the repair; repair it again.", code="graph-changed")
            export_options = now.export_options if now.history.steps else dict(result.recipe.export)
            self._update(history=now.history.add_repair(result), export_options=export_options)
        self._announce()
        return result

    def find_precision(self, inputs: GivenInputs | None = None, **options: Any) -> MixedPrecision:
        """Run `find_precision` on the current graph, with its options. Nothing changes until `apply_precision`.

        If the last step is a conversion, the graph before it is used, so that another choice can be tried.
        """
        return find_precision(_before_conversion(self._exported().history).graph, inputs, **options)

    def apply_precision(self, mixed: MixedPrecision, *, check: bool = True) -> Comparison | None:
        """Make a result of `find_precision` a step. If the last step is a conversion, the new one replaces it.

        Returns:
            The comparison with the original model, on the inputs and at the tolerance that the result was found with.
            None with ``check=False``.
        """
        if not isinstance(mixed, MixedPrecision):
            raise InputError("apply_precision takes what find_precision returns.", code="wrong-argument-type")

        def convert(history: History) -> History:
            base = history if history.graph is source_graph_of(mixed) else _before_conversion(history)
            if base.graph is not source_graph_of(mixed):
                message = "This precision was found for another graph than the current one; find it again."
                raise EditError(message, code="graph-changed")
            return base.apply((mixed.edit,))

        self._exported()
        history = self._change(convert)
        if not check:
            return None
        change = PrecisionChange.behind(mixed)
        return self._compare_afresh(history.steps, {"inputs": change.inputs, "tolerance": change.element_tolerance})

    def undo(self) -> None:
        """Go back one step."""
        self._change(History.undo)

    def redo(self) -> None:
        """Bring back the step that was undone last."""
        self._change(History.redo)

    def compare(self, step: int = -1, **options: Any) -> Comparison:
        """Compare a step's graph with the PyTorch model, or with the ONNX graph as it was loaded.

        With options, which are those of `compare`, it runs afresh and leaves the step's own verdict as it is.
        """
        steps = self._exported().history.up_to(step)
        return self._compare_afresh(steps, options) if options else self._verdict(steps)

    def diff(self, step: int = -1) -> GraphDiff:
        """Return what a step changed."""
        *earlier, last = (item.graph for item in self._exported().history.up_to(step))
        if last not in self._diffs:
            self._diffs[last] = diff_graphs(earlier[-1], last) if earlier else GraphDiff((), (), (), ())
        return self._diffs[last]

    def build(self, path: StrPath, *, overwrite: bool = False, **options: Any) -> Engine:
        """Build an engine from the current graph, with the options of `build`."""
        graph = self.graph
        engine = build(graph, path, overwrite=overwrite, **options)
        self._change(lambda history: history.with_engine(graph, engine), engine_path=path, build_options=options)
        return engine

    def save(self, folder: StrPath, *, overwrite: bool = False) -> Path:
        """Write the first graph and every step, undone ones too, into a folder that `open` reads.

        ``overwrite`` replaces the work on another model too. A folder of other files is never replaced.
        """
        folder = as_path(folder)
        if reloadable_source(self._state) is None:  # such a model is kept as its graph
            self._exported()
        with self._save_lock:  # so that the last save has the latest state
            index = writing.write(folder, self._state, self._known_work, overwrite=overwrite)
            self._known_work.add(identity(index) or "")
        return folder

    @classmethod
    def open(cls, folder: StrPath, *, trust: bool = False) -> Session:
        """Read what `save` wrote. ``trust`` allows steps and models that are Python code.

        A PyTorch model is loaded again. If it can't be, or has changed, the steps are compared with its export.
        A step that can't be made again is left out with those after it. The graph's findings report both.
        """
        session = cls.__new__(cls)
        session._start(*reading.read(as_path(folder), trust=trust))
        return session

    def save_report(self, path: StrPath, *, comparison: Comparison | None = None, overwrite: bool = False) -> Path:
        """Write the whole workflow as one HTML file, with the plots of the current verdict or of another comparison.

        ``overwrite`` replaces a file that is no earlier report too.
        """
        from workbench.session.report import write_session_report  # matplotlib is slow to import

        state = self._exported()
        if comparison is None:
            comparison = self._verdict(state.history.steps)
            history = state.history.with_results(state.history.graph, comparison=comparison)
            state = dataclasses.replace(state, history=history)
        return write_session_report(state, comparison, path, overwrite=overwrite)

    def code(self, step: str | None = None) -> str:
        """Return the Python for the whole workflow, or for load, trace, export, doctor, edit, build or compare."""
        return script(self._state) if step is None else snippet(self._state, step)

    def _exported(self, **options: Any) -> SessionState:
        """Return a state that has a graph. Of several threads that need the first export, only one makes it."""
        if self._state.history.steps:
            return self._state
        with self._export_lock:
            if self._state.history.steps:
                return self._state
            state = self._export(options, replace=False)
        self._announce()
        return state

    def _export(self, options: dict[str, Any], *, replace: bool) -> SessionState:
        """Export the model. Without ``replace``, a graph that a repair has brought in the meantime is kept."""
        from workbench.exporting.onnx_export import export

        with self._export_lock:
            self._update(attempted_export=options)
            graph = export(self._pytorch_model("export"), **options)
            with self._change_lock:
                if self._state.history.steps and not replace:
                    return self._state
                try:
                    history = History.starting_at(graph).replay(self._state.recipe)
                except EditError as error:
                    message = "The old export is kept; undo the steps that don't fit the new one."
                    raise EditError(message, *error.findings, code="replay-mismatch") from error
                return self._update(history=history, export_options=options)

    def _verdict(self, steps: Sequence[Step]) -> Comparison:
        """Return the verdict on the last of some steps, and work it out if it isn't known yet."""
        last = steps[-1]
        if last.comparison:
            return last.comparison
        comparison = self._checker.judge([step.graph for step in steps])
        self._change(lambda history: history.with_results(last.graph, comparison=comparison))
        return comparison

    def _compare_afresh(self, steps: Sequence[Step], options: dict[str, Any]) -> Comparison:
        result = compare(self.model or steps[0].graph, steps[-1].graph, **options)
        unverified = unverified_finding(steps[-1].graph)
        if unverified and self.model is None:
            result = with_doubt(result, unverified, UNVERIFIED_DOUBT)
        used = {name: value for name, value in options.items() if value is not False and value is not None}
        self._update(compare_options=used)
        return result

    def _pytorch_model(self, action: str) -> Model:
        if self.model is None:
            message = f"This is an ONNX graph already; only a PyTorch model has something to {action}."
            raise InputError(message, code="wrong-argument-type")
        return self.model

    def _change(self, change: Callable[[History], History], **fields: Any) -> History:
        """Replace the history, and any other fields of the state, in one step. Then tell the listeners."""
        with self._change_lock:
            state = self._update(history=change(self._state.history), **fields)
        self._announce()
        return state.history

    def _update(self, **fields: Any) -> SessionState:
        with self._change_lock:
            self._state = dataclasses.replace(self._state, **fields)
            return self._state

    def _announce(self) -> None:
        for listener in list(self._listeners):
            listener()

    def __repr__(self) -> str:
        state = self._state
        return f"<Session {state.name}: {listing(map(str, state.history.steps)) or 'not exported yet'}>"


def state_of(session: Session) -> SessionState:
    """Return a snapshot of a session."""
    return session._state


def _before_conversion(history: History) -> History:
    """Leave out the last step if it is a change of precision and nothing else."""
    edits = history.steps[-1].edits
    return history.undo() if len(edits) == 1 and isinstance(edits[0], ConvertPrecision) else history
