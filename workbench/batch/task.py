"""Building one model of a folder. A task and its result can be pickled, so any executor can run it."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from workbench.batch.config import PRECISIONS, Rule
from workbench.batch.conversion import conversion_key, convert, query_for
from workbench.batch.folder_build import ModelBuild, Status
from workbench.engines.build import BuildRequest
from workbench.engines.engine import Engine, record_of
from workbench.engines.records import Record, engine_outputs
from workbench.errors import CancelledError, LoadError, WorkbenchError, finding_from
from workbench.findings import Finding
from workbench.graphs.formats.quantization import quantized_formats
from workbench.graphs.graph import Graph, graph_outputs, ir_of
from workbench.loading.graph_files import as_graph
from workbench.logs import ignoring
from workbench.number_formats import FP32, HALF_FORMATS, QUANTIZED_FORMATS
from workbench.saving.rule import Output, check_outputs
from workbench.saving.transaction import saving, write_errors

_MARKER_FILE = "made-by-workbench.txt"  # in a folder of converted graphs, it allows replacing them
_CONVERSION_KEYS = frozenset({"keep_fp32", "inputs", "tolerance", "metric"})


@dataclass(frozen=True)
class Task:
    """The build of one ONNX file.

    Attributes:
        source: The ONNX file.
        output: The folder for the engine, or the engine file itself if ``output_is_engine``.
        rule: The settings for this model.
        own_keys: The keys that were set for this model alone. The others may name inputs and nodes that it lacks.
        rebuild: Build even if the engine is up to date.
        overwrite: Replace files that are not from an earlier build too.
    """

    source: Path
    output: Path
    rule: Rule
    own_keys: frozenset[str]
    rebuild: bool
    overwrite: bool
    output_is_engine: bool = False

    def engine_path(self, precision: str) -> Path:
        """Return where the engine of some precision goes."""
        return self.output if self.output_is_engine else self.output / f"{self.source.stem}_{precision}.engine"


class NameInRule(NamedTuple):
    """The ``name`` of an input or of nodes, and the ``key`` of the rule that gives it."""

    key: str
    name: str


@dataclass(frozen=True)
class TaskResult:
    """The result of a task.

    Attributes:
        model: What the user sees of it.
        shared_names: The names in the keys that this model shares with others, and whether its graph has each.
    """

    model: ModelBuild
    shared_names: Mapping[NameInRule, bool] = field(default_factory=dict)


def run_task(task: Task) -> TaskResult:
    """Build one model. Every error but a cancellation is returned as a failed result."""
    start = time.monotonic()
    try:
        graph = as_graph(task.source, "build")
        rule = _fitted_rule(task, graph)
        names = _look_up_names(task.rule, graph, is_converted=rule.precision != FP32.short)
        engine = _engine(task, graph, rule)
    except CancelledError:
        raise
    except Exception as error:
        return failure(task, error, time.monotonic() - start)
    status: Status = "up to date" if engine.reused else "built"
    findings = (*_ineffective_keys(task, rule, names), *engine.findings)
    model = ModelBuild(task.source, status, engine, record_of(engine).verdict, findings, time.monotonic() - start)
    return TaskResult(model, {entry: is_found for entry, is_found in names.items() if entry.key not in task.own_keys})


def failure(task: Task, error: BaseException, seconds: float = 0.0) -> TaskResult:
    """Make the result of a task that raised an error, with a warning about each engine from an earlier build."""
    if isinstance(error, WorkbenchError):
        findings = list(error.findings)
    else:
        findings = [finding_from(error, "build", f"Unexpected {type(error).__name__}", code="unexpected-error")]
    for path in dict.fromkeys(map(task.engine_path, PRECISIONS)):
        if path.is_file():
            findings.append(Finding("build", f"{path.name} is left from an earlier build.", code="stale-engine"))
    return TaskResult(ModelBuild(task.source, "failed", findings=tuple(findings), seconds=seconds))


def _fitted_rule(task: Task, graph: Graph) -> Rule:
    """Return the task's rule without what doesn't apply to this graph."""
    rule = task.rule
    is_quantized_already = rule.precision in ir_of(graph).lookup(quantized_formats)
    if FP32.name not in ir_of(graph).float_types or is_quantized_already:
        rule = dataclasses.replace(rule, precision=FP32.short)  # there is nothing to convert
    if "shapes" not in task.own_keys:
        inputs = {tensor.name for tensor in graph.inputs}
        profiles = [{name: shapes for name, shapes in profile.items() if name in inputs} for profile in rule.shapes]
        rule = dataclasses.replace(rule, shapes=[profile for profile in profiles if profile])
    return rule


def _look_up_names(rule: Rule, graph: Graph, *, is_converted: bool) -> dict[NameInRule, bool]:
    """Return the names of inputs and nodes that a rule gives, and whether the graph has each."""
    inputs = {tensor.name for tensor in graph.inputs}
    names = {NameInRule("shapes", name): name in inputs for profile in rule.shapes for name in profile}
    if is_converted:
        for text in rule.keep_fp32:
            names[NameInRule("keep_fp32", text)] = query_for(graph, text) is not None
    return names


def _ineffective_keys(task: Task, rule: Rule, names: Mapping[NameInRule, bool]) -> Iterator[Finding]:
    """Yield a finding for each key that was set for this model alone, and has no effect on it."""
    if rule.precision == FP32.short:
        for key in sorted(task.own_keys & _CONVERSION_KEYS):
            yield Finding("build", f"{key} does nothing without a lower precision than fp32.", code="setting-ignored")
    for (key, name), is_found in names.items():
        if key in task.own_keys and not is_found:
            yield Finding("build", f"{key} names {name!r}, which matches nothing.", code="setting-ignored")


def _engine(task: Task, graph: Graph, rule: Rule) -> Engine:
    """Return the engine that is up to date, or else convert the graph if the rule says so, and build it."""
    is_converted = rule.precision != FP32.short
    if is_converted:
        path = task.engine_path(rule.precision)
        onnx_file = path.parent / "converted" / f"{path.stem}.onnx"
    else:
        path = task.engine_path(own_precision(graph))
        onnx_file = task.source
    request = BuildRequest(graph, path, rule, str(onnx_file), conversion_key(rule), task.overwrite)
    existing = None if task.rebuild else request.up_to_date()
    if existing:
        return existing
    if is_converted:
        return _convert_and_build(request, rule, onnx_file)
    return request.build(graph)


def _convert_and_build(request: BuildRequest, rule: Rule, onnx_file: Path) -> Engine:
    """Build the converted graph, and save it as ``onnx_file`` if the build succeeds."""
    graph_file, *weights = graph_outputs(request.source, onnx_file)
    if not _is_ours(onnx_file, request.path):
        graph_file = Output(
            onnx_file, lambda _: "is the place for the converted graph, and holds a file which is yours"
        )
    check_outputs([*engine_outputs(request.path), graph_file, *weights], overwrite=request.overwrite)
    conversion = convert(request.source, rule)
    with saving(engine_outputs(request.path), overwrite=request.overwrite):
        engine = request.build(conversion.graph, conversion.findings, conversion.verdict)
        # The graph goes first, so that an engine which is up to date always has its graph.
        _mark_if_empty(onnx_file.parent)
        conversion.graph.save(onnx_file, overwrite=request.overwrite)
    return engine


def _is_ours(onnx_file: Path, engine: Path) -> bool:
    """Return whether a converted graph lies in a folder of ours, or was written for the engine that is there."""
    if onnx_file.with_name(_MARKER_FILE).exists():
        return True
    with ignoring(LoadError, outcome="Without a record, nothing shows that the converted graph is ours."):
        return "precision" in Record.read(engine).settings
    return False


def _mark_if_empty(folder: Path) -> None:
    with write_errors(folder / _MARKER_FILE):
        folder.mkdir(exist_ok=True)
        if not any(folder.iterdir()):
            (folder / _MARKER_FILE).write_text("workbench build writes converted graphs here, and replaces them.\n")


def own_precision(graph: Graph) -> str:
    """Name the least precise format that a graph has, as in the file name of its engine."""
    quantized = (name for name in QUANTIZED_FORMATS if name in ir_of(graph).lookup(quantized_formats))
    half = (item.short for item in HALF_FORMATS.values() if item.name in ir_of(graph).float_types)
    return next(itertools.chain(quantized, half), FP32.short)
