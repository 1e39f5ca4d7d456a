"""Opening saved work, and saying where the result is not what was saved."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from workbench import jobs
from workbench.comparison.compare import compare
from workbench.display import count
from workbench.engines.engine import Engine, record_of
from workbench.errors import EditError, InputError, LoadError, WorkbenchError
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, ir_of, metadata_of, with_findings
from workbench.inputs.array_files import read_arrays
from workbench.inputs.batches import Batch
from workbench.loading.addresses import parse_address
from workbench.loading.load import load
from workbench.logs import ignoring
from workbench.recipes import recipe_file
from workbench.recipes.recipe import Recipe
from workbench.saving.journal import read_whole
from workbench.session.history import History, Step
from workbench.session.origin import Origin
from workbench.session.saved.index import BATCHES, GRAPH, INDEX, STEPS, Index, identity, read_index
from workbench.session.state import DEFAULT_ENGINE_PATH, AbsentModel, SessionState

if TYPE_CHECKING:
    from workbench.models.model import Model


Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class _Files:
    """The content of a folder. The ``recipe`` ends before a step that can't be read, and ``problem`` says why."""

    index: Index
    graph: Graph | None
    recipe: Recipe
    step_count: int
    problem: WorkbenchError | None


def read(folder: Path, *, trust: bool) -> tuple[SessionState, str | None]:
    """Read a folder, or raise LoadError. Return the state, and the `identity` of the work.

    What can't be brought back is left out, and the findings of the first and the current graph say why.
    """
    files = read_whole(folder / INDEX, lambda: _read_files(folder, trust))
    index, graph = files.index, files.graph
    model = None
    findings = []
    if index.is_pytorch:
        try:
            model = _model(index, graph, trust)
        except WorkbenchError as error:
            if graph is None:
                raise
            findings.append(_without_model(error.findings[0]))
    if model is None and graph is None:
        raise LoadError(f"{folder / INDEX} is damaged: it lists neither a model nor a graph.", code="damaged-file")
    history = _history(graph, files, findings) if graph else History()
    engines = [step.engine.path for step in (*history.steps, *history.undone) if step.engine]
    stored = {name: value for name, value in index.options.get("load", {}).items() if name != "trust" or trust}
    load_options = stored if model else {}  # Reload must not take its trust from a file
    absent = AbsentModel(index.source, index.options.get("load", {}), index.weights_hash)
    state = SessionState(
        model,
        index.source if model else str(folder / GRAPH),
        history,
        Origin.of(index.source, load_options, model) if model else Origin(graph),
        absent_model=absent if index.is_pytorch and model is None else None,
        work_folder=folder,
        engine_path=engines[-1] if engines else DEFAULT_ENGINE_PATH,
        load_options=load_options,
        trace_options=index.options.get("trace", {}),
        export_options=files.recipe.export,
        build_options=index.options.get("build", {}),
        compare_options=index.options.get("compare", {}),
    )
    return state, identity(index) or (ir_of(graph).computation_hash if graph else None)


def _read_files(folder: Path, trust: bool) -> _Files:
    index = read_index(folder)
    stored, export = recipe_file.read(folder / STEPS, trust=trust)
    steps, problem = _until_failure(stored)
    if problem and problem.findings[0].code == "needs-trust":
        raise problem
    graph = _read_graph(folder, index) if index.has_graph else None
    step_count = recipe_file.step_count(folder / STEPS) if problem else len(steps)
    return _Files(index, graph, Recipe(tuple(steps), export), step_count, problem)


def _until_failure(items: Iterable[Item]) -> tuple[list[Item], WorkbenchError | None]:
    done: list[Item] = []
    try:
        for item in items:
            done.append(item)
    except (EditError, InputError, LoadError) as error:
        return done, error
    return done, None


def _history(graph: Graph, files: _Files, about_model: Sequence[Finding]) -> History:
    start = History.starting_at(graph)
    made, problem = _until_failure(start.replayed_steps(files.recipe))
    steps = [*start.steps, *made]
    saved_hashes = files.index.graph_hashes
    changed = [
        number
        for number, (step, saved) in enumerate(zip(steps, saved_hashes, strict=False))
        if ir_of(step.graph).computation_hash != saved
    ]
    for number, (path, digest) in files.index.engines.items():
        if number in range(len(steps)) and number not in changed:
            steps[number] = dataclasses.replace(steps[number], engine=_engine(path, digest))

    losses = list(about_model)
    if changed:
        losses.append(_changed_graph(changed[0], steps[changed[0]]))
    saved_count = max(files.step_count, len(saved_hashes) - 1)
    if len(made) < saved_count:
        losses.append(_lost_steps(len(made), saved_count, problem or files.problem))
    if not jobs.in_job():
        for finding in losses:
            warnings.warn(finding.message, stacklevel=4)

    current = min(max(saved_count - files.index.undone, 0), len(made))
    if losses:
        for number in {0, current}:
            steps[number] = dataclasses.replace(steps[number], graph=with_findings(steps[number].graph, losses))
    return History(tuple(steps[: current + 1]), tuple(steps[current + 1 :]))


def _changed_graph(number: int, step: Step) -> Finding:
    if number == 0:
        cause = f"{GRAPH} has been changed since."
    else:
        cause = f"Step {number} ({step}) now gives another result, because code or a file that it uses has changed."
    return Finding("load", f"This is not the graph that was saved. {cause}", code="work-differs")


def _lost_steps(made: int, saved: int, problem: WorkbenchError | None) -> Finding:
    cause = problem.findings[0] if problem else Finding("load", f"{STEPS} lacks the others.", code="damaged-file")
    message = f"{count(saved - made, 'saved step')} of {saved} can't be made again. {cause.message}"
    fix = f"All of them are still in {STEPS}. Mend the cause, and open the work again."
    return dataclasses.replace(cause, stage="load", message=message, fix=fix if problem else None, code="steps-lost")


def _engine(path: str, digest: str) -> Engine | None:
    """Open a step's engine, if that file is still the one that the step built."""
    with ignoring(LoadError, outcome=f"The step is opened without its engine {path}"):
        engine = Engine.open(path)
        if record_of(engine).engine_hash == digest:
            return engine
    return None


def _without_model(cause: Finding) -> Finding:
    message = f"The PyTorch model is not loaded, so steps are compared with its export. {cause.message}"
    return dataclasses.replace(cause, stage="load", message=message, code="model-not-reloaded")


def _read_graph(folder: Path, index: Index) -> Graph:
    graph = load(folder / GRAPH)
    if not isinstance(graph, Graph):
        raise LoadError(f"{folder / GRAPH} is not an ONNX file.", code="wrong-file-kind")
    stored = read_arrays(folder / BATCHES) if index.batches else {}
    arrays = iter(dict(stored).values())  # of all batches, one after the other
    dtypes = {item.name: item.dtype for item in graph.inputs}
    batches = []
    for item in index.batches:
        inputs = {
            name: array.astype(dtypes.get(name, array.dtype)) for name, array in zip(item.names, arrays, strict=False)
        }
        batches.append(Batch(item.label, inputs, item.slack, frozenset(item.ignored), item.needs_fp32))
    metadata = dataclasses.replace(metadata_of(graph), batches=tuple(batches), former_names=index.former_names)
    return Graph(ir_of(graph).model, index.name, graph.findings, metadata)


def _model(index: Index, graph: Graph | None, trust: bool) -> Model:
    if index.source is None:
        raise LoadError(
            "It was given as a Python object, or with options that can't be saved.", code="model-not-reloaded"
        )
    if not trust and parse_address(index.source).kind == "factory":
        raise LoadError(f"{index.source} is code, which is run only with {mention('trust', True)}.", code="needs-trust")
    options: Mapping[str, Any] = index.options.get("load", {})
    model = load(index.source, **{**options, "trust": trust})
    if isinstance(model, Graph):
        raise LoadError(f"{index.source} is no longer a PyTorch model.", code="wrong-file-kind")
    if graph is not None and compare(model, graph).verdict == "mismatch":
        raise LoadError(f"{index.source} now computes something else than it did.", code="changed-file")
    return model
