"""``workbench inspect``: a model in a few lines."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import flags
from workbench.cli.output import GOOD, Outcome
from workbench.display import count, file_size, model_summary
from workbench.errors import InputError, listing
from workbench.options.load import LoadOptions

if TYPE_CHECKING:
    from workbench.graphs.graph import Graph
    from workbench.inputs.tensors import TensorInfo
    from workbench.models.model import Model

_MOST_CHANGES = 60


@flags.with_flags(LoadOptions)
def inspect(
    context: typer.Context,
    source: flags.Source,
    find: Annotated[str | None, typer.Option(help="List the nodes with this name, op, module or line.")] = None,
    against: Annotated[str | None, typer.Option(help="Tell how the graph differs from this earlier ONNX file.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Summarise a model: its inputs, outputs, weights and operators."""
    outcome = Outcome(as_json, source=source)

    def work() -> int:
        from workbench.graphs.graph import Graph
        from workbench.loading.graph_files import diff
        from workbench.loading.load import load

        loaded = load(source, **flags.given(context, LoadOptions))
        if isinstance(loaded, Graph):
            _graph(loaded, find, outcome)
        elif find or against:
            raise InputError("--find and --against are for ONNX files.", code="inapplicable-option")
        else:
            _model(loaded, outcome)
        if against and isinstance(loaded, Graph):
            result = diff(against, loaded)
            added, removed = ([node.name for node in nodes] for nodes in (result.added, result.removed))
            changed = {change.after.name: change.changes for change in result.changed}
            facts = {"added": added, "removed": removed, "changed": changed, "interface": result.interface}
            outcome.say(f"Diff     {result._lines()[0]}", diff=facts)
            lines = result._lines()[1:]
            if len(lines) > _MOST_CHANGES:
                lines[_MOST_CHANGES:] = [f"and {len(lines) - _MOST_CHANGES:,} more; --json lists them all"]
            for line in lines:
                outcome.say(f"  {line}")
        outcome.remark(loaded.findings)
        return GOOD

    outcome.run(work)


def _graph(graph: Graph, query: str | None, outcome: Outcome) -> None:
    from workbench.graphs.graph import ir_of

    model, nodes = ir_of(graph).model, graph.nodes
    producer = f"{model.producer_name or ''} {model.producer_version or ''}".strip() or "an unnamed tool"
    opsets = {domain or "ai.onnx": version for domain, version in model.opset_imports.items()}
    versions = ", ".join(f"{domain} {version}" for domain, version in opsets.items())
    facts = {"ir_version": model.ir_version, "opsets": opsets, "producer": producer, "nodes": len(nodes)}
    outcome.say(f"Graph    {count(len(nodes), 'node')}; IR {model.ir_version}; {versions}; by {producer}", **facts)
    _interface(graph.inputs, graph.outputs, outcome)
    stored = ir_of(graph).stored_tensors
    values = sum(math.prod(tensor.shape.numpy()) for tensor in stored)
    size = sum(tensor.nbytes for tensor in stored)
    types = listing(dtype for dtype, _ in Counter(weight.dtype for weight in graph.weights).most_common())
    line = f"{count(len(graph.weights), 'tensor')}, {count(values, 'value')}, {file_size(size)}" + f" ({types})" * bool(
        types
    )
    outcome.say(f"Weights  {line}", weights=len(graph.weights), parameters=values, weight_bytes=size)
    _operators(Counter(f"{node.domain}::{node.op_type}".removeprefix("::") for node in nodes), outcome)
    if model.metadata_props:
        outcome.say(f"Metadata {listing(model.metadata_props)}", metadata=dict(model.metadata_props))
    if query is not None:
        found = graph.find(query)
        outcome.say(f"Found    {count(len(found), 'node')}", found=[node.name for node in found])
        for node in found:
            outcome.say(
                f"  {node.name}  {node.op_type}  {listing(item.sizes for item in node.outputs)}  {node.source or ''}"
            )


def _model(model: Model, outcome: Outcome) -> None:
    from workbench.tracing.trace import trace

    traced = trace(model)
    outcome.say(f"Model    {model_summary(model)}", parameters=traced.modules[0].parameters)
    _interface(model.inputs, model.outputs, outcome)
    outcome.say(f"FLOPs    {traced.flops:,} in matrix products", flops=traced.flops)
    _operators(Counter(call.op for call in traced.nodes or traced._calls_at("aten")), outcome)
    outcome.remark(traced.findings)


def _interface(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], outcome: Outcome) -> None:
    for role, tensors in (("input", inputs), ("output", outputs)):
        outcome.facts[f"{role}s"] = [{"name": item.name, "dtype": item.dtype, "shape": item.shape} for item in tensors]
        for tensor in tensors:
            outcome.say(f"{role.capitalize():9}{tensor}")


def _operators(uses: Counter[str], outcome: Outcome) -> None:
    line = listing((f"{op} {times}" for op, times in uses.most_common()), 30)
    outcome.say(f"Ops      {line}", operators=dict(uses.most_common()))
