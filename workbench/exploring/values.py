"""`tensor_values`: what a tensor holds when the graph runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench import jobs
from workbench.display import card
from workbench.edits import Extract
from workbench.errors import InputError, RunError
from workbench.files import StrPath
from workbench.findings import mention
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.tensors import statistics_of
from workbench.inputs.tensors import Array, format_shape
from workbench.loading.graph_files import as_graph
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs
from workbench.sampling.choosing import batch_choices


@dataclass(frozen=True, eq=False, repr=False)
class TensorValues:
    """The ``values`` of the tensor ``name``, and the ``origin``: what computed them, on which inputs."""

    name: str
    values: Array = field(repr=False)
    origin: str

    @cached_property
    def statistics(self) -> dict[str, float]:
        """The counts of ``zeros`` and ``non-finite``, and ``min``, ``max``, ``mean`` and ``std`` of the finite."""
        return statistics_of(self.values)

    def __str__(self) -> str:
        return f"{self.name}: {self.values.dtype} {format_shape(self.values.shape)}, {self.origin}"

    def __repr__(self) -> str:
        return f"<TensorValues {self}>"

    def _repr_html_(self) -> str:
        rows = [[f"{number:.6g}" for number in self.statistics.values()]] if self.statistics else []
        return card(str(self), (), list(self.statistics), rows)


def tensor_values(graph: Graph | StrPath, tensor: Any, *, inputs: GivenInputs | None = None) -> TensorValues:
    """Run a graph as far as one tensor, and return that tensor's values.

    Args:
        graph: The graph, or its file.
        tensor: The name of an input, a weight or a node's output.
        inputs: As for `compare`; the first batch is used. By default that is the export's example, if there is one.
    """
    graph = as_graph(graph, "tensor_values")
    if isinstance(tensor, list | tuple):
        raise InputError("tensor_values takes one tensor, such as block.outputs[0].", code="wrong-argument-type")
    described = graph.tensor(tensor)
    name, frozen = described.name, ir_of(graph)
    if described.values is not None:
        return TensorValues(name, described.values, "as stored")
    if frozen.value(name).graph is not frozen.model.graph:
        message = f"{name} lies in a branch, a loop or a function, where it has no single value."
        raise InputError(message, code="inapplicable-option")
    jobs.report(f"Running as far as {name}")
    whole = runner_for(graph)
    batches = (choice[0] for choice in batch_choices(whole, whole, inputs) if choice)
    if described.is_input:
        batch = next(batches, None)
        if batch:
            return TensorValues(name, batch.arrays[name], f"from {batch.label}")
    failure = RunError(f"There are no inputs to run on; pass {mention('inputs')}.", code="no-inputs")
    with runner_for(graph.apply(Extract(outputs=(name,)))) as part:
        for batch in batches:
            try:
                (values,) = part.run({item.name: batch.arrays[item.name] for item in part.inputs}).values()
            except RunError as error:
                failure = error
            else:
                return TensorValues(name, values, f"in {part.label}, on {batch.label}")
    raise failure
