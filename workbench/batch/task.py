"""One model of a folder, from its file to its engine. A task and its result can be pickled, for any executor."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from workbench.batch.config import Rule
from workbench.batch.halving import conversion_key, convert
from workbench.batch.results import ModelBuild
from workbench.engines.building import Order
from workbench.engines.engine import Engine
from workbench.errors import CancelledError, InputError, WorkbenchError, finding_from
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.walking import float_types
from workbench.loading.graph_files import as_graph

CONVERTED = "converted"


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


def carry_out(task: Task) -> ModelBuild:
    """Build, or say why not. Only a cancel is raised."""
    start = time.monotonic()
    try:
        engine = _engine(task)
    except CancelledError:
        raise
    except Exception as error:
        return failure(task, error, time.monotonic() - start)
    status = "up to date" if engine.reused else "built"
    return ModelBuild(task.source, status, engine, engine._record.verdict, engine.findings, time.monotonic() - start)  # type: ignore[arg-type]


def failure(task: Task, error: BaseException, seconds: float = 0.0) -> ModelBuild:
    """Make the row of a model that failed."""
    lead = f"Unexpected {type(error).__name__}"
    findings = error.findings if isinstance(error, WorkbenchError) else (finding_from(error, "build", lead),)
    names = [task.output / f"{task.source.stem}_{precision}.engine" for precision in ("fp32", "fp16", "bf16")]
    old = [path.name for path in ([task.output] if task.is_named else names) if path.is_file()]
    findings += tuple(Finding("build", f"{name} is left from an earlier build.") for name in old)
    return ModelBuild(task.source, "failed", findings=findings, seconds=seconds)


def _engine(task: Task) -> Engine:
    graph, rule = as_graph(task.source, "build"), task.rule
    name = f"{task.source.stem}_{rule.precision if rule.precision != 'fp32' else _own_precision(graph)}"
    path = task.output if task.is_named else task.output / f"{name}.engine"
    if "shapes" not in task.own:
        inputs = {tensor.name for tensor in graph.inputs}
        shapes = [{key: value for key, value in profile.items() if key in inputs} for profile in rule.shapes]
        rule = rule.model_copy(update={"shapes": list(filter(None, shapes))})
    order = Order(graph, path, rule.settings, conversion_key(rule))
    if not task.rebuild and (engine := order.up_to_date()):
        return engine
    if rule.precision == "fp32":
        idle = sorted(task.own & {"keep_fp32", "inputs", "tolerance"})
        findings = [Finding("build", f"{key} does nothing without a precision of fp16 or bf16.") for key in idle]
        return order.build(graph, str(task.source), findings)
    if (folder := path.parent / CONVERTED).resolve() == task.source.parent.resolve():
        raise InputError(f"Converted graphs go to {folder}, where the models lie; choose another folder for engines.")
    half, verdict, findings = convert(graph, rule, is_strict="keep_fp32" in task.own)
    file = folder / f"{path.stem}.onnx"
    engine = order.build(half, str(file), findings, verdict)
    half.save(file)
    return engine


def _own_precision(graph: Graph) -> str:
    types = float_types(graph._ir)
    return "fp16" if "float16" in types else "bf16" if "bfloat16" in types else "fp32"
