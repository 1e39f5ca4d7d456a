"""One model of a folder, from its file to its engine. A task and its result can be pickled, for any executor."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path

from workbench.batch.config import PRECISIONS, Rule
from workbench.batch.folder_build import ModelBuild, Status
from workbench.batch.half_precision import conversion_key, convert, query_for
from workbench.engines.build import BuildRequest
from workbench.engines.engine import Engine, record_of
from workbench.errors import CancelledError, InputError, WorkbenchError, finding_from
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.loading.graph_files import as_graph
from workbench.number_formats import FP32, HALF_FORMATS

_SIGN = "made-by-workbench.txt"


@dataclass(frozen=True)
class Task:
    """What is to be done for one file.

    Attributes:
        own: The keys that were set for this model alone. The others may name inputs and nodes that it lacks.
        output: The folder of engines, or with ``is_named`` the engine itself.
    """

    source: Path
    output: Path
    rule: Rule
    own: frozenset[str]
    rebuild: bool
    is_named: bool = False


def run_task(task: Task) -> ModelBuild:
    """Build, or say why not. Only a cancel is raised."""
    start = time.monotonic()
    try:
        graph = as_graph(task.source, "build")
        rule, names = _fitted(task, graph)
        engine = _engine(task, graph, rule)
    except CancelledError:
        raise
    except Exception as error:
        return failure(task, error, time.monotonic() - start)
    idle = sorted(task.own & {"keep_fp32", "inputs", "tolerance"}) if rule.precision == "fp32" else []
    remarks = [f"{key} does nothing without a precision of fp16 or bf16." for key in idle]
    remarks += [
        f"{key} names {name!r}, which matches nothing."
        for (key, name), fits in names.items()
        if key in task.own and not fits
    ]
    findings = (*(Finding("build", remark, code="setting-ignored") for remark in remarks), *engine.findings)
    shared = {entry: fits for entry, fits in names.items() if entry[0] not in task.own}
    status: Status = "up to date" if engine.reused else "built"
    return ModelBuild(
        task.source, status, engine, record_of(engine).verdict, findings, time.monotonic() - start, shared
    )


def failure(task: Task, error: BaseException, seconds: float = 0.0) -> ModelBuild:
    """Make the row of a model that failed."""
    lead = f"Unexpected {type(error).__name__}"
    findings = (
        error.findings
        if isinstance(error, WorkbenchError)
        else (finding_from(error, "build", lead, code="unexpected-error"),)
    )
    names = [task.output / f"{task.source.stem}_{precision}.engine" for precision in PRECISIONS]
    old = [path.name for path in ([task.output] if task.is_named else names) if path.is_file()]
    findings += tuple(Finding("build", f"{name} is left from an earlier build.", code="stale-engine") for name in old)
    return ModelBuild(task.source, "failed", findings=findings, seconds=seconds)


def _fitted(task: Task, graph: Graph) -> tuple[Rule, dict[tuple[str, str], bool]]:
    """Drop from a rule what this graph lacks. Tells for each key and name whether the graph has it."""
    rule, inputs = task.rule, {tensor.name for tensor in graph.inputs}
    names = {("shapes", name): name in inputs for profile in rule.shapes for name in profile}
    if "float32" not in ir_of(graph).float_types:
        rule = dataclasses.replace(rule, precision="fp32")  # there is nothing to convert
    if rule.precision != "fp32":
        names |= {("keep_fp32", text): query_for(graph, text) is not None for text in rule.keep_fp32}
    if "shapes" not in task.own:
        shapes = [{key: value for key, value in profile.items() if key in inputs} for profile in rule.shapes]
        rule = dataclasses.replace(rule, shapes=list(filter(None, shapes)))
    return rule, names


def _engine(task: Task, graph: Graph, rule: Rule) -> Engine:
    converts = rule.precision != "fp32"
    name = f"{task.source.stem}_{rule.precision if converts else _own_precision(graph)}"
    path = task.output if task.is_named else task.output / f"{name}.engine"
    file = path.parent / "converted" / f"{path.stem}.onnx" if converts else task.source
    request = BuildRequest(graph, path, rule, str(file), conversion_key(rule))
    if not task.rebuild and (engine := request.up_to_date()):
        return engine
    if not converts:
        return request.build(graph)
    if file.exists() and not file.with_name(_SIGN).exists():
        raise InputError(
            f"The converted graph would replace {file}, which is yours; choose another folder for engines.",
            code="would-overwrite",
        )
    conversion = convert(graph, rule)
    engine = request.build(conversion.graph, conversion.findings, conversion.verdict)
    if not file.parent.exists():
        file.parent.mkdir(exist_ok=True)
        file.with_name(_SIGN).write_text("workbench build writes converted graphs here, and replaces them.\n")
    conversion.graph.save(file)
    return engine


def _own_precision(graph: Graph) -> str:
    types = ir_of(graph).float_types
    return next((item.short for item in HALF_FORMATS.values() if item.name in types), FP32.short)
