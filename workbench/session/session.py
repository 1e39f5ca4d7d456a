"""One model's trip from loading to an engine."""

from __future__ import annotations

import dataclasses
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.comparison.compare import compare
from workbench.comparison.comparison import Comparison
from workbench.comparison.edit_checker import EditChecker
from workbench.comparison.exported_graph import export_verdict
from workbench.doctor.diagnose import diagnose
from workbench.doctor.repair import repair
from workbench.doctor.results import Diagnosis, Repair
from workbench.edits import Edit
from workbench.engines.build import build
from workbench.engines.engine import Engine
from workbench.errors import EditError, InputError, listing
from workbench.files import StrPath
from workbench.graphs.diff import GraphDiff, diff_graphs
from workbench.graphs.graph import Graph
from workbench.loading.load import load
from workbench.recipes.recipe import Recipe, apply_line, recorded_step
from workbench.recipes.recipe_file import RecipeStep
from workbench.session import code, saved_work

if TYPE_CHECKING:
    from workbench.models.model import Model
    from workbench.tracing.trace import Trace


@dataclass(frozen=True, eq=False)
class Step:
    """One state of the graph.

    Attributes:
        edits: What led to it from the step before. Empty for the first.
        graph: The graph.
        comparison: Its verdict against the original model, once that is known.
        engine: The engine that was built from it, if any.
    """

    edits: tuple[Edit, ...]
    graph: Graph
    comparison: Comparison | None = None
    engine: Engine | None = None
    _recorded: RecipeStep = dataclasses.field(default=RecipeStep(()), repr=False)

    def __str__(self) -> str:
        return "; ".join(map(str, self.edits)) or "Original"


class Session:
    """A model and all that was done to it: what a `Workbench` widget shows.

    Args:
        source: Anything that `load` takes or returns.
        **options: The options of `load`.

    Attributes:
        model: The PyTorch model, or None if the source is an ONNX graph.
    """

    def __init__(self, source: Any, **options: Any) -> None:
        self._begin(load(source, **options), source, options)

    def _begin(self, loaded: Model | Graph, source: Any, options: dict[str, Any]) -> None:
        self.model: Model | None = None if isinstance(loaded, Graph) else loaded
        self._steps = [Step((), loaded)] if isinstance(loaded, Graph) else []
        self._undone: list[Step] = []
        self._trace: Trace | None = None
        self._checker = EditChecker(self.model)
        self._diffs: weakref.WeakKeyDictionary[Graph, GraphDiff] = weakref.WeakKeyDictionary()
        self._source = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._options: dict[str, dict[str, Any]] = {
            "load": options,
            "trace": {},
            "export": {},
            "build": {},
            "compare": {},
        }
        self._wanted_export: dict[str, Any] = {}  # the options of the last attempt, failed or not
        self._engine_path: StrPath = "model.engine"
        self._listeners: list[Callable[[], None]] = []
        self._lock = threading.RLock()

    @property
    def graph(self) -> Graph:
        """The current graph. A PyTorch model is exported when this is first needed."""
        return self._current.graph

    @property
    def history(self) -> tuple[Step, ...]:
        """The original graph and each step since, up to the current one. Empty until there is a graph."""
        return tuple(self._steps)

    @property
    def undone(self) -> tuple[Step, ...]:
        """The steps that `redo` would bring back, the next one first."""
        return tuple(reversed(self._undone))

    @property
    def recipe(self) -> Recipe:
        """The export options and the steps so far, to save or to replay."""
        return Recipe(tuple(step._recorded for step in self.history[1:]), dict(self._options["export"]))

    def observe(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Call ``listener()`` after each change, on the thread that made it. Returns a function that ends that."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def trace(self, **options: Any) -> Trace:
        """Trace the PyTorch model with the options of `trace`, unless that was done already."""
        from workbench.tracing.trace import trace  # torch is slow to import, and an ONNX file needs none

        if self._trace is None or options != self._options["trace"]:
            self._trace, self._options["trace"] = trace(self._pytorch_model("trace"), **options), options
        return self._trace

    def export(self, **options: Any) -> Graph:
        """Export the PyTorch model with the options of `export`, and make the edits so far again on the result."""
        from workbench.exporting.onnx_export import export

        self._wanted_export = options
        graph = export(self._pytorch_model("export"), **options)
        with self._lock:
            try:
                steps = _replayed(self.recipe, graph)
            except EditError as error:
                raise EditError(
                    "The old export is kept; undo the steps that don't fit the new one.",
                    *error.findings,
                    code="replay-mismatch",
                ) from error
            self._steps, self._undone = [Step((), graph, graph.comparison), *steps], []
            self._options["export"] = options
        self._announce()
        return self.graph

    def apply(self, *edits: Edit, check: bool = True) -> Comparison | None:
        """Make the edits as one step, and return the verdict against the original model.

        With ``check=False`` the verdict is left for `compare`, and None is returned.
        """
        if not edits:
            raise EditError("apply needs at least one edit.", code="missing-argument")
        with self._lock:
            step = _step(edits, self.graph, self.graph.apply(*edits))
            self._steps.append(step)
            self._undone.clear()
        self._announce()
        return self.compare() if check else None

    def replay(self, recipe: Recipe) -> Comparison:
        """Make a recipe's steps, all or none, and return the verdict. A model not yet exported gets its options."""
        if not isinstance(recipe, Recipe):
            raise InputError(
                "replay takes a Recipe, such as wb.Recipe.open('recipe.json').", code="wrong-argument-type"
            )
        if not self._steps:
            self.export(**recipe.export)
        with self._lock:
            self._steps += _replayed(recipe, self.graph)
            self._undone.clear()
        self._announce()
        return self.compare()

    def diagnose(self, **options: Any) -> Diagnosis:
        """Find the blockers of the current graph, or of the model if it has none, with the options of `diagnose`."""
        return diagnose(self._subject, **self._export_options | options)

    def repair(self, *, apply: bool = True, **options: Any) -> Repair:
        """Make `repair`'s fixes steps of the history. With ``apply=False``, leave that to `replay` of its recipe."""
        before = self._subject
        result = repair(before, **self._export_options | options)
        if apply and result.graph is not None:
            first, *graphs = result._graphs
            fixes = [fix for fix in result.applied if fix.edits]
            with self._lock:
                if self._subject is not before:
                    raise EditError("The graph was changed during the repair; repair it again.", code="graph-changed")
                if not self._steps:
                    self._steps = [Step((), first, export_verdict(first))]
                    self._options["export"] = dict(result.recipe.export)
                # A fix was held against the graph before it, which is the original only if nothing was edited.
                is_original = len(self._steps) == 1
                self._steps += [
                    Step(fix.edits, graph, fix.comparison if is_original else None, _recorded=recorded)
                    for fix, graph, recorded in zip(fixes, graphs, result.recipe.steps, strict=True)
                ]
                self._undone = [] if fixes else self._undone
            self._announce()
        return result

    def undo(self) -> None:
        """Go back one step."""
        with self._lock:
            if len(self._steps) < 2:
                raise EditError("There is nothing to undo.", code="nothing-to-do")
            self._undone.append(self._steps.pop())
        self._announce()

    def redo(self) -> None:
        """Bring back the step that was undone last."""
        with self._lock:
            if not self._undone:
                raise EditError("There is nothing to redo.", code="nothing-to-do")
            self._steps.append(self._undone.pop())
        self._announce()

    def compare(self, step: int = -1, **options: Any) -> Comparison:
        """Judge a step's graph against the PyTorch model, or against the ONNX graph as it was loaded.

        With options, which are those of `compare`, it runs afresh and leaves the step's own verdict as it is.
        """
        steps = self._up_to(step)
        if options:
            result = compare(self.model or steps[0].graph, steps[-1].graph, **options)
            self._options["compare"] = {
                name: value for name, value in options.items() if value is not False and value is not None
            }
            return result
        if not (comparison := steps[-1].comparison):
            comparison = self._checker.judge([step.graph for step in steps])
            self._record(steps[-1].graph, comparison=comparison)
        return comparison

    def diff(self, step: int = -1) -> GraphDiff:
        """Tell what a step changed."""
        *earlier, last = (step.graph for step in self._up_to(step))
        if last not in self._diffs:
            self._diffs[last] = diff_graphs(earlier[-1], last) if earlier else GraphDiff((), (), (), ())
        return self._diffs[last]

    def build(self, path: StrPath, **options: Any) -> Engine:
        """Build an engine from the current graph, with the options of `build`."""
        graph = self.graph
        engine = build(graph, path, **options)
        self._engine_path, self._options["build"] = path, options
        for step in (*self._steps, *self._undone):
            if step.engine and step.engine.path == engine.path:  # that file now holds another graph
                self._record(step.graph, engine=None)
        self._record(graph, engine=engine)
        return engine

    def save(self, folder: StrPath) -> Path:
        """Write the first graph and every step, undone ones too, into a folder that `open` reads."""
        folder, options = (
            Path(folder).expanduser(),
            {name: code.storable(given) for name, given in self._options.items()},
        )
        source = self._source if options["load"].keys() == self._options["load"].keys() else None
        with self._lock:
            # A model that can't be loaded again is kept as its graph.
            steps = (*(self.history or ((self._current,) if source is None else ())), *self.undone)
            recipe = Recipe(tuple(step._recorded for step in steps[1:]), dict(self._options["export"]))
            index = saved_work.Index(
                name=self.model.name if self.model else steps[0].graph.name,
                source=source,
                is_pytorch=self.model is not None,
                has_graph=bool(steps),
                undone=len(self._undone),
                options={name: given for name, given in options.items() if name != "export"},
                engines={
                    at: (str(step.engine.path), step.engine._record.engine_hash)
                    for at, step in enumerate(steps)
                    if step.engine
                },
            )
        saved_work.write(folder, index, steps[0].graph if steps else None, recipe)
        return folder

    @classmethod
    def open(cls, folder: StrPath, *, trust: bool = False) -> Session:
        """Read what `save` wrote. ``trust`` allows steps that are code, and a model that is.

        A PyTorch model is loaded again. If it can't be, or has changed, the steps are held against its export.
        """
        folder = Path(folder).expanduser()
        work, session = saved_work.read(folder, trust=trust), cls.__new__(cls)
        subject, index = work.model or work.graph, work.index
        assert subject is not None
        session._begin(subject, index.source if work.model else folder / "original.onnx", {})
        session._options |= {**index.options, "export": dict(work.recipe.export)} | ({} if work.model else {"load": {}})
        if work.graph is not None:
            steps = [Step((), work.graph), *_replayed(work.recipe, work.graph)]
            steps = [dataclasses.replace(step, engine=work.engine(at)) for at, step in enumerate(steps)]
            done = max(1, len(steps) - index.undone)
            session._steps, session._undone = steps[:done], steps[done:][::-1]
            session._engine_path = next((step.engine.path for step in reversed(steps) if step.engine), "model.engine")
        return session

    def save_report(self, path: StrPath, *, comparison: Comparison | None = None) -> Path:
        """Write the whole trip as one HTML file, with the plots of the current verdict or of another comparison."""
        from workbench.session.report import write_session_report  # matplotlib is slow to import

        return write_session_report(self, comparison or self.compare(), path)

    def code(self, step: str | None = None) -> str:
        """Give the Python for the whole trip, or for one step: load, trace, export, doctor, edit, build or compare."""
        original = "model" if self.model else "original"
        loading = code.call(
            "load", "source" if self._source is None else repr(self._source), options=self._options["load"]
        )
        tracing = code.call("trace", "model", options=self._options["trace"])
        building = code.call("build", "graph", code.literal(self._engine_path, "path"), options=self._options["build"])
        comparing = code.call("compare", original, "graph", options=self._options["compare"])
        editing = "\n".join(apply_line(step.edits) for step in self._steps[1:])
        numpy = "import numpy as np\n" * ("np.array(" in editing)
        steps = {
            "load": f"{numpy}import workbench as wb\n\n{'model' if self.model else 'graph = original'} = {loading}",
            "trace": f"trace = {tracing}" if self.model else "nodes = graph.nodes",
            "export": f"graph = {code.call('export', 'model', options=self._options['export'])}" if self.model else "",
            "edit": editing,
            "build": f"engine = {building}",
            "compare": f"result = {comparing}\nwb.plot_differences(result)",
        }
        if step is None:
            untaken = {"trace": self._trace is None, "build": not any(item.engine for item in self._steps)}
            return "\n".join(text for name, text in steps.items() if text and not untaken.get(name))
        steps["doctor"] = "diagnosis = " + code.call(
            "diagnose", "graph" if self._steps else "model", options=self._export_options
        )
        if step not in steps:
            raise InputError(f"There is no step {step!r}; the steps are {listing(steps)}.", code="unknown-name")
        return steps[step]

    @property
    def _subject(self) -> Graph | Model | None:
        return self._steps[-1].graph if self._steps else self.model

    @property
    def _export_options(self) -> dict[str, Any]:
        return {} if self._steps else self._wanted_export

    @property
    def _current(self) -> Step:
        if not self._steps:
            self.export()
        return self._steps[-1]

    def _up_to(self, step: int) -> tuple[Step, ...]:
        steps = self.history or (self._current,)
        if not -len(steps) <= step < len(steps):
            raise InputError(
                f"There is no step {step}; the history has the steps 0 to {len(steps) - 1}.", code="unknown-name"
            )
        return steps[: step % len(steps) + 1]

    def _pytorch_model(self, action: str) -> Model:
        if self.model is None:
            raise InputError(
                f"This is an ONNX graph already; only a PyTorch model has something to {action}.",
                code="wrong-argument-type",
            )
        return self.model

    def _record(self, graph: Graph, **results: Any) -> None:
        """Attach results to a graph's step, wherever undo and redo have put it meanwhile."""
        with self._lock:
            for steps in (self._steps, self._undone):
                steps[:] = [dataclasses.replace(step, **results) if step.graph is graph else step for step in steps]
        self._announce()

    def _announce(self) -> None:
        for listener in list(self._listeners):
            listener()

    def __repr__(self) -> str:
        name = self.model.name if self.model else self.graph.name
        return f"<Session {name}: {listing(map(str, self._steps)) or 'not exported yet'}>"


def _step(edits: tuple[Edit, ...], before: Graph, after: Graph) -> Step:
    return Step(edits, after, _recorded=recorded_step(edits, before, after))


def _replayed(recipe: Recipe, graph: Graph) -> list[Step]:
    graphs = itertools.pairwise([graph, *recipe._graphs(graph)])
    return [_step(step.edits, *pair) for step, pair in zip(recipe.steps, graphs, strict=True)]
