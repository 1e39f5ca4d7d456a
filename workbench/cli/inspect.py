"""``workbench inspect``: a short summary of a model or a graph."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import flags
from workbench.cli.exit_status import GOOD
from workbench.cli.output import Outcome
from workbench.display import count, file_size, model_summary
from workbench.errors import InputError, listing
from workbench.options.load import LoadOptions

if TYPE_CHECKING:
    from workbench.engines.engine import Engine
    from workbench.graphs.graph import Graph
    from workbench.inputs.tensors import TensorInfo
    from workbench.models.model import Model
    from workbench.outlines.block import Block

_MOST_CHANGES = 60


@flags.with_flags(LoadOptions)
def inspect(
    context: typer.Context,
    source: flags.Source,
    find: Annotated[str | None, typer.Option(help="List the nodes with this name, op, module or line.")] = None,
    against: Annotated[str | None, typer.Option(help="Show how the graph differs from this earlier ONNX file.")] = None,
    outline: Annotated[bool, typer.Option("--outline", help="Show the tree of blocks, with their figures.")] = False,
    values: Annotated[str | None, typer.Option(help="Run the graph as far as this tensor, and describe it.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Summarise a model: its inputs, outputs, weights and operators. For an engine, its GPUs and layers."""
    outcome = Outcome(as_json, source=source)

    def work() -> int:
        from workbench.engines.engine import SUFFIXES, Engine
        from workbench.graphs.graph import Graph
        from workbench.loading.load import load

        if source.lower().endswith(SUFFIXES):
            if find or against or values or outline:
                raise InputError("An engine has only its layers to show.", code="inapplicable-option")
            _report_engine(Engine.open(source), outcome)
            return GOOD
        loaded = load(source, **flags.given(context, LoadOptions))
        if isinstance(loaded, Graph):
            _report_graph(loaded, outcome)
            if find is not None:
                _report_found(loaded, find, outcome)
            if against:
                _report_diff(against, loaded, outcome)
            if values:
                _report_values(loaded, values, outcome)
            if outline:
                _report_outline(loaded.outline(), outcome)
        elif find or against or values:
            raise InputError("--find, --against and --values are for ONNX files.", code="inapplicable-option")
        else:
            _report_model(loaded, outcome, outline=outline)
        outcome.remark(loaded.findings)
        return GOOD

    outcome.run(work)


def _report_engine(engine: Engine, outcome: Outcome) -> None:
    from workbench.engines.engine import plan_summary

    facts = {
        name: getattr(engine, name) for name in ("builder", "gpus", "shapes", "weight_memory", "activation_memory")
    }
    outcome.say(f"Engine   {engine}", **facts, layers=list(map(dataclasses.asdict, engine.layers)))
    _report_interface(engine.inputs, engine.outputs, outcome)
    outcome.say(f"Plan     {plan_summary(engine)}")
    for layer in engine.layers:
        converts = f"  converts {layer.converts}" if layer.converts else ""
        outcome.say(f"  {layer.precision:5} {layer.kind:15} {listing(layer.nodes, 6) or layer.name}{converts}")
    outcome.remark(engine.findings)


def _report_graph(graph: Graph, outcome: Outcome) -> None:
    from workbench.graphs.graph import ir_of

    model = ir_of(graph).model
    nodes = graph.nodes
    producer = f"{model.producer_name or ''} {model.producer_version or ''}".strip() or "an unnamed tool"
    opsets = {domain or "ai.onnx": version for domain, version in model.opset_imports.items()}
    versions = ", ".join(f"{domain} {version}" for domain, version in opsets.items())
    facts = {"ir_version": model.ir_version, "opsets": opsets, "producer": producer, "nodes": len(nodes)}
    outcome.say(f"Graph    {count(len(nodes), 'node')}; IR {model.ir_version}; {versions}; by {producer}", **facts)
    _report_interface(graph.inputs, graph.outputs, outcome)
    _report_weights(graph, outcome)
    _report_operators(Counter(f"{node.domain}::{node.op_type}".removeprefix("::") for node in nodes), outcome)
    if model.metadata_props:
        outcome.say(f"Metadata {listing(model.metadata_props)}", metadata=dict(model.metadata_props))


def _report_weights(graph: Graph, outcome: Outcome) -> None:
    from workbench.graphs.graph import ir_of

    stored = ir_of(graph).stored_tensors
    values = sum(math.prod(tensor.shape.numpy()) for tensor in stored)
    size = sum(tensor.nbytes for tensor in stored)
    line = f"{count(len(graph.weights), 'tensor')}, {count(values, 'value')}, {file_size(size)}"
    types = listing(dtype for dtype, _ in Counter(weight.dtype for weight in graph.weights).most_common())
    if types:
        line += f" ({types})"
    outcome.say(f"Weights  {line}", weights=len(graph.weights), parameters=values, weight_bytes=size)


def _report_found(graph: Graph, query: str, outcome: Outcome) -> None:
    found = graph.find(query)
    outcome.say(f"Found    {count(len(found), 'node')}", found=[node.name for node in found])
    for node in found:
        shapes = listing(item.sizes for item in node.outputs)
        outcome.say(f"  {node.name}  {node.op_type}  {shapes}  {node.source or ''}")


def _report_diff(earlier: str, graph: Graph, outcome: Outcome) -> None:
    from workbench.loading.graph_files import diff

    result = diff(earlier, graph)
    facts = {
        "added": [node.name for node in result.added],
        "removed": [node.name for node in result.removed],
        "changed": {change.after.name: change.changes for change in result.changed},
        "interface": result.interface,
    }
    summary, *changes = str(result).split("\n")
    outcome.say(f"Diff     {summary}", diff=facts)
    for line in changes[:_MOST_CHANGES]:
        outcome.say(f"  {line}")
    if len(changes) > _MOST_CHANGES:
        outcome.say(f"  and {len(changes) - _MOST_CHANGES:,} more; --json lists them all")


def _report_values(graph: Graph, tensor: str, outcome: Outcome) -> None:
    from workbench.exploring.values import tensor_values

    result = tensor_values(graph, tensor)
    facts = {"name": result.name, "shape": result.values.shape, "origin": result.origin, **result.statistics}
    outcome.say(f"Values   {result}", values=facts)
    outcome.say(f"  {listing(f'{name} {number:.6g}' for name, number in result.statistics.items())}")


def _report_outline(root: Block, outcome: Outcome) -> None:
    from workbench.outlines.block import as_json

    outcome.say("Outline", outline=as_json(root))
    for line in str(root).split("\n"):
        outcome.say(f"  {line}")


def _report_model(model: Model, outcome: Outcome, *, outline: bool) -> None:
    from workbench.tracing.trace import trace

    traced = trace(model)
    outcome.say(f"Model    {model_summary(model)}", parameters=traced.modules[0].parameters)
    _report_interface(model.inputs, model.outputs, outcome)
    outcome.say(f"FLOPs    {traced.flops:,} in matrix products", flops=traced.flops)
    operations = traced.nodes or [call for call in traced.calls if call.level == "aten"]
    _report_operators(Counter(call.op for call in operations), outcome)
    if outline:
        _report_outline(traced.outline(), outcome)
    outcome.remark(traced.findings)


def _report_interface(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], outcome: Outcome) -> None:
    for role, tensors in (("input", inputs), ("output", outputs)):
        outcome.facts[f"{role}s"] = [{"name": item.name, "dtype": item.dtype, "shape": item.shape} for item in tensors]
        for tensor in tensors:
            outcome.say(f"{role.capitalize():9}{tensor}")


def _report_operators(uses: Counter[str], outcome: Outcome) -> None:
    line = listing((f"{op} {times}" for op, times in uses.most_common()), 30)
    outcome.say(f"Ops      {line}", operators=dict(uses.most_common()))
