"""Exporting a PyTorch module so that it fits before or after a graph."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from workbench.comparison.compare import required_baseline
from workbench.doctor.export_search import ExportSearch
from workbench.errors import EditError, LoadError, listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, axis_limits_of
from workbench.inputs.tensors import Arrays, TensorInfo
from workbench.loading.load import load
from workbench.models.arrays import to_tensor
from workbench.models.model import Model, caller_of
from workbench.models.signature import parameters_of
from workbench.runners.selection import runner_for


def export_part(source: Any, graph: Graph, linked: Sequence[str], side: str) -> tuple[Graph, Model]:
    """Export a part for some of a graph's inputs or outputs, by default all. Return the model that it is, too."""
    ends = graph.inputs if side == "input" else graph.outputs
    tensors = {tensor.name: tensor for tensor in ends}
    has_example = isinstance(source, Model) and caller_of(source).example is not None
    if has_example:
        model = source
        own_ends = model.outputs if side == "input" else model.inputs
        own = [tensor.name for tensor in own_ends]
        names = linked or (own if set(own) <= tensors.keys() else list(tensors))
    else:
        module = copy.deepcopy(source.module if isinstance(source, Model) else source)  # later cells may change it
        names = linked or _names_for(module, tensors, side)
        model = _loaded(module, _example(graph, side), names)
    axes = _free_axes(graph, model, [tensors[name] for name in names], only_batch=has_example and side == "input")
    route = ExportSearch(model).route({"dynamic": axes} if axes else {})
    if route.graph is None:
        raise EditError(*route.unsolved)
    return route.graph, model


def _names_for(module: Any, tensors: Mapping[str, TensorInfo], side: str) -> list[str]:
    """Choose the tensors that ``forward`` names, or else all. Before a graph, those with floats are preferred."""
    parameters = [item.name for item in parameters_of(module.forward)] if isinstance(module, torch.nn.Module) else []
    if parameters and set(parameters) <= tensors.keys():
        return parameters
    floats = [name for name, tensor in tensors.items() if "float" in tensor.dtype]
    return floats if side == "input" and len(floats) == len(parameters) else list(tensors)


def _example(graph: Graph, side: str) -> Arrays:
    runner = runner_for(graph)
    trial = required_baseline(runner, runner, None).trials[0]
    return trial.batch.arrays if side == "input" else trial.expected


def _loaded(module: Any, example: Arrays, names: Sequence[str]) -> Model:
    try:
        model = load(module, example=tuple(to_tensor(example[name]) for name in names))
    except LoadError as error:
        message = (
            f"The module doesn't run on {listing(names)}. Name the tensors that it takes, or give it an example of its "
            "own with wb.load(module, example=...)."
        )
        raise EditError(Finding("edit", message, code="edit-not-applicable"), *error.findings) from error
    assert isinstance(model, Model)
    return model


def _free_axes(
    graph: Graph, model: Model, linked: Sequence[TensorInfo], *, only_batch: bool
) -> dict[str, dict[int, str]]:
    """Free the part's axes that are free in the graph. Of a part with other inputs than the graph's, only the first."""
    limits, axes = axis_limits_of(graph), {}
    partners = [linked[0]] * len(model.inputs) if only_batch else linked
    for own, tensor in zip(model.inputs, partners, strict=False):
        sizes = list(tensor.shape or ())[: min(len(own.shape or ()), 1) if only_batch else len(own.shape or ())]
        axes[own.name] = {
            axis: limits.text(size) if size and size.isidentifier() else f"axis_{axis}"
            for axis, size in enumerate(sizes)
            if not isinstance(size, int)
        }
    return {name: places for name, places in axes.items() if places}
