"""Two runs on the same batch, and which of their inner tensors belong together."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from workbench.comparison.metrics import measure
from workbench.comparison.tensor_results import OutputComparison
from workbench.comparison.tolerances import Tolerances
from workbench.graphs.dependence import float_types_behind
from workbench.graphs.graph import ir_of
from workbench.graphs.regions import nodes_behind
from workbench.inputs.tensors import Array, Arrays
from workbench.number_formats import default_tolerance
from workbench.runners.layers import Layers
from workbench.runners.runner import Runner, UnsupportedError, facts_of, layers_of


@dataclass(frozen=True, eq=False)
class Side:
    """The reference or the candidate, with the batch under its own names and types."""

    runner: Runner
    inputs: Arrays

    @contextlib.contextmanager
    def open(self) -> Iterator[Layers]:
        """Start a run whose inner tensors can be read, or raise UnsupportedError."""
        with self.runner:
            layers = layers_of(self.runner, self.inputs)
            if layers is None:
                raise UnsupportedError(f"{self.runner.label} shows only its outputs.", code="no-layers")
            with layers:
                yield layers

    def types_behind(self, name: str) -> Set[str]:
        """Name the number formats that a tensor was computed in. Without a graph, that may be any of the model's."""
        return self._types_by_tensor.get(name, self._all_types)

    @cached_property
    def _types_by_tensor(self) -> Mapping[str, Set[str]]:
        graph = facts_of(self.runner).graph
        return {} if graph is None else float_types_behind(ir_of(graph).model)

    @cached_property
    def _all_types(self) -> Set[str]:
        return facts_of(self.runner).dtypes()


@dataclass(frozen=True, eq=False, kw_only=True)
class PairedRuns:
    """Both sides of a comparison by layers. It holds no inner tensors, so reading one runs both sides again.

    Layers are named after the "own" side. That is the candidate, unless only the reference has a graph.

    Attributes:
        reference: The side that is taken to be right.
        candidate: The side that is checked.
        own_is_candidate: Which of them is the own side.
        pairs: The other side's name for each layer, in the order of the own side's run.
        batch_label: What the batch is called.
        tolerances: The tolerances that the user set.
    """

    reference: Side
    candidate: Side
    own_is_candidate: bool
    pairs: Mapping[str, str]
    batch_label: str
    tolerances: Tolerances

    @property
    def own(self) -> Side:
        """The side whose names the layers have."""
        return self.candidate if self.own_is_candidate else self.reference

    @property
    def other(self) -> Side:
        """The side that the own one is compared with."""
        return self.reference if self.own_is_candidate else self.candidate

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[Layers, Layers]]:
        """Start both runs, and yield the own one and the other."""
        with self.reference.open() as reference, self.candidate.open() as candidate:
            yield (candidate, reference) if self.own_is_candidate else (reference, candidate)

    def region(self, own: Layers, name: str) -> list[ir.Node]:
        """List the nodes that compute a tensor from the layers before it."""
        return [] if own.graph is None else nodes_behind(ir_of(own.graph).values[name], self.pairs)

    def default_tolerance(self, name: str) -> float:
        """Return the tolerance of the least precise type that lies behind a layer, on either side."""
        return default_tolerance(*self.own.types_behind(name), *self.other.types_behind(self.pairs[name]))

    def measure(self, name: str, mine: Array, theirs: Array) -> OutputComparison:
        """Compare a layer's values on the own side with those on the other."""
        if mine.size == theirs.size and name != self.pairs[name]:
            theirs = theirs.reshape(mine.shape)
        reference, candidate = (theirs, mine) if self.own_is_candidate else (mine, theirs)
        bounds = self.tolerances.of(name, self.default_tolerance(name), mine, theirs)
        return measure(name, self.batch_label, reference, candidate, *bounds)


def fetch(layers: Layers, names: Sequence[str]) -> dict[str, Array]:
    """Run only as far as the named tensors, and return them."""
    found = zip(names, layers.in_order(names), strict=False)  # stops before the run ends
    return {name: array for name, array in found if array is not None}
