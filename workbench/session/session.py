"""`Session`: one model's workflow from loading to an engine."""

from __future__ import annotations

import copy
import dataclasses
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from workbench import jobs
from workbench.comparison.compare import compare
from workbench.comparison.comparison import Comparison, with_doubt
from workbench.comparison.edit_checker import UNVERIFIED_DOUBT, EditChecker
from workbench.doctor.diagnose import diagnose
from workbench.doctor.repair import repair
from workbench.doctor.results import Diagnosis, Repair
from workbench.edits import Edit
from workbench.engines.build import build
from workbench.engines.engine import Engine
from workbench.engines.kept_build import keeping_trial_builds
from workbench.errors import EditError, ExportError, InputError, listing
from workbench.files import StrPath, as_path
from workbench.graphs.diff import GraphDiff, diff_graphs
from workbench.graphs.graph import Graph, unverified_finding
from workbench.options.build import BuildOptions
from workbench.options.sameness import chosen
from workbench.precision.change import find_precision
from workbench.precision.mixed_precision import MixedPrecision
from workbench.precision.quantizing.quantize import quantize
from workbench.precision.quantizing.result import Quantized
from workbench.recipes.recipe import Recipe
from workbench.sampling.batches import GivenInputs
from workbench.saving.rule import check_outputs
from workbench.session import exports, precision
from workbench.session.code import script, snippet
from workbench.session.conversion import ConversionFiles, convert_outputs, write_conversion
from workbench.session.exports import pytorch_model
from workbench.session.history import History, Step
from workbench.session.saved import reading, writing
from workbench.session.saved.index import identity, reloadable_source
from workbench.session.state import Keywords, Outcome, SessionState
from workbench.session.status import asked_mismatch
from workbench.session.store import Store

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
    """

    def __init__(self, source: Any, **options: Any) -> None:
        self._start(exports.loaded_state(source, options))

    def _start(self, state: SessionState, work: str | None = None) -> None:
        self._store = Store(state)
        self._checker = EditChecker(state.model)
        self._diffs: weakref.WeakKeyDictionary[Graph, GraphDiff] = weakref.WeakKeyDictionary()
        # Listeners are never called under these locks, since they take locks of their own.
        self._export_lock = threading.RLock()
        self._save_lock = threading.Lock()
        self._known_work = {work} if work else set()  # of the folders that it came from or was saved in

    @property
    def _state(self) -> SessionState:
        return self._store.state

    @property
    def model(self) -> Model | None:
        """The PyTorch model, or None if the source is an ONNX graph."""
        return self._state.model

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
        self._store.listeners.append(listener)
        return lambda: self._store.listeners.remove(listener)

    def trace(self, **options: Any) -> Trace:
        """Trace the PyTorch model with the options of `trace`, unless that was done already."""
        from workbench.tracing.trace import trace  # torch is slow to import, and an ONNX file needs none

        state = self._state
        last = state.outcome("trace")
        if last and options == last.options:
            return cast("Trace", last.result)
        result = self._store.recorded("trace", options, lambda: trace(pytorch_model(state, "trace"), **options), state)
        self._store.change(lambda state: dataclasses.replace(state, trace_options=options))
        return result

    def export(self, **options: Any) -> Graph:
        """Export the PyTorch model with the options of `export`, and make the edits so far again on the result."""
        return self._export(options, replace=True).history.graph

    def reload(self) -> GraphDiff | None:
        """Load the source again with the same options, export it as before, and make the edits so far again.

        If any of that fails, the session stays as it was.

        Returns:
            How the current graph differs from the one before, or None if there was none.
        """
        before = self._state
        after = exports.reloaded(before)
        changes = diff_graphs(before.history.graph, after.history.graph) if before.history.steps else None
        jobs.stop_if_cancelled()
        self._store.change_from(before, lambda _: after, "reload")
        return changes

    def apply(self, *edits: Edit, check: bool = True) -> Comparison | None:
        """Make the edits as one step, and return its verdict against the original model.

        With ``check=False`` the verdict is left for `compare`, and None is returned.
        """
        if not edits:
            raise EditError("apply needs at least one edit.", code="missing-argument")
        self._exported()
        state = self._change(lambda history: history.apply(edits))
        return self._verdict(state) if check else None

    def replay(self, recipe: Recipe) -> Comparison:
        """Make all of a recipe's steps or none, and return the verdict.

        A PyTorch model is exported with the recipe's options first, where the session has not set them itself.
        """
        if not isinstance(recipe, Recipe):
            message = "replay takes a Recipe, such as wb.Recipe.open('recipe.json')."
            raise InputError(message, code="wrong-argument-type")
        state = replay_unchecked(self, recipe)
        if remark := exports.unused_options(state, recipe):
            warnings.warn(remark, stacklevel=2)
        return self._verdict(state)

    def diagnose(self, **options: Any) -> Diagnosis:
        """Find the blockers of the current graph, with the options of `diagnose`.

        The model is examined in its place if there is no graph, if the last export failed, or if the options ask for
        another export.
        """
        state = self._state
        subject, options = state.for_doctor(options)
        return self._store.recorded("doctor", options, lambda: diagnose(subject, **options), state)

    def repair(self, *, apply: bool = True, **options: Any) -> Repair:
        """Run `repair`, and make each fix a step. With ``apply=False``, leave that to `replay` of its recipe."""
        before = self._state
        subject, options = before.for_doctor(options)
        if not apply:
            return self._store.recorded("repair", options, lambda: repair(subject, **options), before)
        result = repair(subject, **options)
        self._store.change_from(before, lambda now: now.with_repair(result, options), "repair")
        return result

    def convert(
        self, folder: StrPath, *, allow_narrowing: bool = False, overwrite: bool = False, **options: Any
    ) -> Repair:
        """Repair, check and build, and write the files of ``workbench convert`` into a folder.

        It takes the options of `export` and of `build`. If blockers remain, which the result lists, no engine is
        built. If it is cancelled, neither the session nor the folder changes.

        Raises:
            BuildError: TensorRT refused the graph. The repair is kept, and the other files are written.
        """
        files, before = ConversionFiles.of(as_path(folder)), self._state
        check_outputs(convert_outputs(files, before.source), overwrite=overwrite)
        building = chosen(BuildOptions, options)
        repairing = {name: value for name, value in options.items() if name != "rebuild"}
        draft = copy.copy(self)
        draft._store = Store(before)
        refusal = None
        with keeping_trial_builds(None if building.get("rebuild") else files.engine):
            result = draft.repair(allow_narrowing=allow_narrowing, **repairing)
            if result.graph is not None:
                settings = None if result.remaining else building
                verdict = asked_mismatch(draft._state) or draft.compare()
                refusal = write_conversion(draft, files, before.source, verdict, settings, overwrite=overwrite)
        self._store.change_from(before, lambda _: draft._state, "conversion")
        if refusal:
            raise refusal
        return result

    def find_precision(self, inputs: GivenInputs | None = None, **options: Any) -> MixedPrecision:
        """Run `find_precision` on the current graph, with its options. Nothing changes until `apply_precision`.

        If the last step is a conversion, the graph before it is used, so that another choice can be tried.
        """
        state = self._exported()
        work = functools.partial(find_precision, state.before_conversion.graph, inputs, **options)
        return self._store.recorded("precision", {"inputs": inputs, **options}, work, state)

    def quantize(self, inputs: GivenInputs | None = None, **options: Any) -> Quantized:
        """Run `quantize` on the current graph, with its options. Nothing changes until `apply_precision`.

        If the last steps are changes of precision, the graph before them is used.
        """
        state = self._exported()
        work = functools.partial(quantize, state.before_quantization.graph, inputs, **options)
        return self._store.recorded("quantization", {"inputs": inputs, **options}, work, state)

    def apply_precision(self, mixed: MixedPrecision | Quantized, *, check: bool = True) -> Comparison | None:
        """Make a result of `find_precision` or `quantize` a step. It replaces the last steps that it was found without.

        Returns:
            The comparison with the original model, on the inputs and at the tolerance that the result was found with.
            None with ``check=False``.
        """
        if not isinstance(mixed, MixedPrecision | Quantized):
            message = "apply_precision takes what find_precision or quantize returns."
            raise InputError(message, code="wrong-argument-type")
        self._exported()
        state = self._change(lambda _: precision.with_choice(self._state, mixed))
        return self._compare_afresh(state, precision.compare_options(mixed)) if check else None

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
        state = self._exported()
        return self._compare_afresh(state, options, step) if options else self._verdict(state, step)

    def diff(self, step: int = -1) -> GraphDiff:
        """Return what a step changed."""
        return self._diff(self._exported().history.up_to(step))

    def build(self, path: StrPath, *, overwrite: bool = False, **options: Any) -> Engine:
        """Build an engine from the current graph, with the options of `build`."""
        state = self._exported()
        graph = state.history.graph
        engine = self._store.recorded(
            "build", options, lambda: build(graph, path, overwrite=overwrite, **options), state
        )
        self._change(
            lambda history: history.with_engine(graph, engine, options), engine_path=path, build_options=options
        )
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
        self._store.change(lambda state: dataclasses.replace(state, work_folder=folder))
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
            comparison = self._verdict(state)
            history = state.history.with_results(state.history.graph, comparison=comparison)
            state = dataclasses.replace(state, history=history)
        return write_session_report(state, comparison, path, overwrite=overwrite)

    def code(self, step: str | None = None) -> str:
        """Return the Python for the whole workflow, or for load, trace, export, doctor, edit, build or compare."""
        return script(self._state) if step is None else snippet(self._state, step)

    def _exported(self) -> SessionState:
        """Return a state that has a graph."""
        return self._state if self._state.history.steps else self._export({}, replace=False)

    def _export(self, options: Keywords, *, replace: bool, then: Recipe | None = None) -> SessionState:
        """Export the model, and make the steps so far and ``then`` more.

        Without ``replace``, a graph that another thread has brought in the meantime is kept.
        """

        def go_on(first: History, now: SessionState) -> SessionState:
            if now.history.steps and not replace:
                return now
            if now.model is not before.model:
                raise EditError("The model was reloaded during the export; try again.", code="graph-changed")
            return now.with_export(first.followed_by_old(now.recipe, "export").replay(then or Recipe()), options)

        try:
            with self._export_lock:
                before = self._state
                if before.history.steps and not replace:
                    return before
                first = exports.first_step(before, options)
                jobs.stop_if_cancelled()
                state = self._store.change_quietly(functools.partial(go_on, first))
        except ExportError as error:
            failure = Outcome(before.subject, options, error=error)
            self._store.change(lambda state: state.with_outcome("export", failure))
            raise
        self._store.announce()
        return state

    def _verdict(self, state: SessionState, step: int = -1) -> Comparison:
        """Return the verdict on a step, and work it out if it isn't known yet."""
        *_, last = steps = state.history.up_to(step)
        if last.comparison:
            return last.comparison
        checker = self._checker
        if checker.model is not state.model:  # after a reload
            checker = self._checker = EditChecker(state.model)
        comparison = checker.judge([item.graph for item in steps])
        self._change(lambda history: history.with_results(last.graph, comparison=comparison))
        return comparison

    def _compare_afresh(self, state: SessionState, options: dict[str, Any], step: int = -1) -> Comparison:
        steps = state.history.up_to(step)
        result = compare(state.model or steps[0].graph, steps[-1].graph, **options)
        unverified = unverified_finding(steps[-1].graph)
        if unverified and state.model is None:
            result = with_doubt(result, unverified, UNVERIFIED_DOUBT)
        used = {name: value for name, value in options.items() if value is not False and value is not None}
        self._store.change(lambda now: now.with_comparison(Outcome(steps[-1].graph, used, result)))
        return result

    def _diff(self, steps: Sequence[Step]) -> GraphDiff:
        *earlier, last = (step.graph for step in steps)
        if last not in self._diffs:
            self._diffs[last] = diff_graphs(earlier[-1], last) if earlier else GraphDiff((), (), (), ())
        return self._diffs[last]

    def _change(self, change: Callable[[History], History], **fields: Any) -> SessionState:
        """Replace the history, and any other fields of the state, in one step."""
        return self._store.change(lambda state: dataclasses.replace(state, history=change(state.history), **fields))

    def __repr__(self) -> str:
        state = self._state
        return f"<Session {state.name}: {listing(map(str, state.history.steps)) or 'not exported yet'}>"


def state_of(session: Session) -> SessionState:
    """Return a snapshot of a session."""
    return session._state


def store_of(session: Session) -> Store:
    """Return the holder of a session's state."""
    return session._store


def last_change(session: Session, state: SessionState) -> GraphDiff:
    """Return what the last step of one of a session's snapshots changed."""
    return session._diff(state.history.steps)


def check_graph(session: Session, graph: Graph) -> None:
    """Work out the verdict of the step that has a graph, unless that has been undone by now."""
    state = session._state
    for index, step in enumerate(state.history.steps):
        if step.graph is graph:
            session._verdict(state, index)


def replay_unchecked(session: Session, recipe: Recipe) -> SessionState:
    """Do as `Session.replay` does, but leave the verdict for later."""
    options = exports.options_for_replay(session._state, recipe)
    if options is None:
        return session._change(lambda history: history.replay(recipe))
    return session._export(options, replace=True, then=recipe)
