"""Comparing two runs layer by layer, and finding where an error begins.

A layer that differs is computed again from the other side's values of the layers before it. If it then agrees, it
has merely inherited its error. Only the tensors that later layers still read are held.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.comparison.layers.culprits import answerable, culprit
from workbench.comparison.layers.pairing import pair_layers
from workbench.comparison.metrics import measure
from workbench.comparison.tensor_results import LayerComparison, OutputComparison, Status
from workbench.comparison.tolerances import Tolerances
from workbench.errors import InputError, RunError
from workbench.graphs.graph import ir_of
from workbench.graphs.provenance import module_of, source_of
from workbench.graphs.randomness import random_values
from workbench.graphs.regions import nodes_behind, outer_reads
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.number_formats import default_tolerance
from workbench.runners.layers import Layers
from workbench.runners.runner import ProviderError, Runner, UnsupportedError, aliases
from workbench.sampling.batches import inputs_for

_MOST_ORIGINS_TESTED = 6


class LayerScan:
    """Walks the side that has a graph, the candidate if both do. That side is "own", and the rest "theirs"."""

    def __init__(self, reference: Runner, candidate: Runner, batch: Batch, tolerances: Tolerances) -> None:
        self._runners, self._tolerances, self.batch = (reference, candidate), tolerances, batch
        self._default = default_tolerance(*reference._dtypes(), *candidate._dtypes())
        former = aliases(candidate._former_names(), reference._former_names())
        self._inputs = batch.arrays, inputs_for(candidate, batch, former)
        self._layers: dict[str, LayerComparison] = {}
        self._reads: dict[str, list[str]] = {}
        self._floats: set[str] = set()
        self._fetched: OutputComparison | None = None
        self._failure: LayerComparison | None = None
        with self.sides() as (own, other):
            self.pairs = self._pair(own, other, former)
            self._walk(own, other)
            self._ends = self._last_floats(own)
            outputs = (other.outputs, own.outputs)[:: 1 if self._own_is_candidate else -1]
        first, second = ({batch: found} if found else {} for found in outputs)
        self.outputs: tuple[Mapping[Batch, Arrays], Mapping[Batch, Arrays]] = first, second

    @contextlib.contextmanager
    def sides(self) -> Iterator[tuple[Layers, Layers]]:
        """Open both runs, own first."""
        with contextlib.ExitStack() as stack:
            sides = []
            for runner, inputs in zip(self._runners, self._inputs, strict=True):
                if (layers := stack.enter_context(runner)._layers(inputs)) is None:
                    raise UnsupportedError(f"{runner.label} shows nothing but its outputs.", code="no-layers")
                sides.append(stack.enter_context(layers))
            self._own_is_candidate = sides[1].graph is not None or sides[0].graph is None
            yield (sides[1], sides[0]) if self._own_is_candidate else (sides[0], sides[1])

    @property
    def runners(self) -> Sequence[Runner]:
        """Both runners, own first."""
        return self._runners[:: -1 if self._own_is_candidate else 1]

    @property
    def own_inputs(self) -> Arrays:
        """The inputs, as the own side takes them."""
        return self._inputs[self._own_is_candidate]

    def values(self, layer: LayerComparison) -> OutputComparison:
        """Run both sides again, as far as one layer."""
        if layer.counterpart is None:
            raise InputError(f"{layer.name} has no values: it {layer.reason}.", code="nothing-to-do")
        if self._fetched is None or self._fetched.name != layer.name:
            with self.sides() as (own, other):
                theirs = fetch(other, [layer.counterpart])[layer.counterpart]
                self._fetched = self._measure(layer.name, fetch(own, [layer.name])[layer.name], theirs)
        return self._fetched

    def conclude(self, *, outputs_differ: bool) -> tuple[tuple[LayerComparison, ...], LayerComparison | None]:
        """Give the layers and the first divergence."""
        origins = [layer for layer in self._layers.values() if layer.status == "introduced"]
        reaching = self._reaching(self._ends)
        found = [layer for layer in origins if layer.name in reaching]
        if self._failure:
            found = [layer for layer in origins if layer.max_error is None][:1] or [self._failure]
        elif outputs_differ and not found:
            found = origins or self._amplifier(reaching)
        layers = self._layers | {layer.name: layer for layer in found} | ({"": self._failure} if self._failure else {})
        return tuple(dict.fromkeys(layers.values())), self._first_that_matters(found) if found else None

    def _pair(self, own: Layers, other: Layers, former: Mapping[str, str]) -> dict[str, str]:
        pairs, theirs = pair_layers(own, other), set(other.names)
        renamed = former if self._own_is_candidate else {old: new for new, old in former.items()}
        outputs = [tensor.name for tensor in own.graph.outputs] if own.graph is not None else own.outputs or ()
        their_outputs = (
            {tensor.name for tensor in other.graph.outputs} if other.graph is not None else other.outputs or {}
        )
        ends = {name: its for name in outputs if (its := renamed.get(name, name)) in theirs and its in their_outputs}
        pairs = {name: its for name, its in pairs.items() if its not in ends.values()} | ends
        random = {value.name for value in random_values(ir_of(own.graph).model)} if own.graph is not None else set()
        return {name: pairs[name] for name in own.names if name in pairs and name not in random}

    def _walk(self, own: Layers, other: Layers) -> None:
        names = list(self.pairs)
        regions = {name: self.region(own, name) for name in names}
        for index, name in enumerate(names):
            reads = (value.name or "" for node in regions[name] for value in outer_reads(node))
            before = [read for read in dict.fromkeys(reads) if read in self.pairs]
            self._reads[name] = before if own.graph is not None else names[max(index - 1, 0) : index]
        last_use = {read: name for name in names for read in self._reads[name]}
        held: dict[str, Array] = {}
        mine, theirs = own.in_order(names), other.in_order(list(self.pairs.values()))
        for name in [*names, ""]:  # one more step takes both runs to their end
            try:
                array = next(mine, None)
            except RunError as error:
                self._failure = self._failed(own, error)
                return
            its = next(theirs, None)
            if array is None or its is None:
                continue
            if its.size == array.size and (other.roles or name != self.pairs[name]):
                its = its.reshape(array.shape)  # a reshape may have moved across the pair
            self._layers[name] = self._judge(own, other, regions[name], self._measure(name, array, its), its, held)
            self._floats.update([name] * is_float(array))
            if name in last_use and its.shape == array.shape:
                held[name] = its
            for read in self._reads[name]:
                if last_use[read] == name:
                    held.pop(read, None)

    def region(self, own: Layers, name: str) -> list[ir.Node]:
        """List the nodes that compute a tensor from the layers before it."""
        return [] if own.graph is None else nodes_behind(ir_of(own.graph).values[name], self.pairs)

    def _measure(self, name: str, mine: Array, theirs: Array) -> OutputComparison:
        if mine.size == theirs.size and name != self.pairs[name]:
            theirs = theirs.reshape(mine.shape)
        reference, candidate = (theirs, mine) if self._own_is_candidate else (mine, theirs)
        return measure(
            name, self.batch.label, reference, candidate, *self._tolerances.of(name, self._default, mine, theirs)
        )

    def _judge(
        self, own: Layers, other: Layers, nodes: list[ir.Node], result: OutputComparison, theirs: Array, held: Arrays
    ) -> LayerComparison:
        name, reason = result.name, result.reason
        status: Status = "match"
        if result.verdict == "mismatch":
            status = "introduced" if self._is_origin(own, result, theirs, held) else "inherited"
        node = None if not nodes else culprit(nodes, other) if status == "introduced" else answerable(nodes)
        place = _place(node, nodes)
        if place.get("module") is None and (roles := own.roles.get(name) or other.roles.get(self.pairs[name])):
            place["module"] = roles[0][0]
        shape = result.reference.shape
        return LayerComparison(name, self.pairs[name], status, reason, shape, **place, **result._figures())

    def _is_origin(self, own: Layers, result: OutputComparison, theirs: Array, held: Arrays) -> bool:
        reads = self._reads[result.name]
        before = [self._layers[read] for read in reads if read in self._layers]
        if all(layer.status == "match" and not layer.max_error for layer in before):
            return True
        if result.infs[1] > result.infs[0] and any(layer.infs[1] > layer.infs[0] for layer in before):
            return False  # it would overflow by itself too, but it isn't the first
        if own.graph is not None and all(read in held for read in reads):
            with contextlib.suppress(RunError):
                again = own.rerun(result.name, {read: held[read] for read in reads})
                return self._measure(result.name, again, theirs).verdict == "mismatch"
        if own.graph is None:  # the order of the calls is all that is known
            before = list(self._layers.values())
        return all(layer.status == "match" for layer in before)

    def _failed(self, own: Layers, error: RunError) -> LayerComparison:
        finding = error.findings[0]
        node = ir_of(own.graph).nodes.get(finding.node or "") if own.graph is not None else None
        if node is None or not self._own_is_candidate or isinstance(error, UnsupportedError | ProviderError):
            raise error
        reason = f"can't be computed: {finding.message.rstrip('.')}"
        return LayerComparison(node.outputs[0].name or "", None, "introduced", reason, None, **_place(node, [node]))

    def _last_floats(self, own: Layers) -> list[str]:
        """Name the outputs, and the floats behind those that are integers, since a class hides most errors."""
        outputs = [tensor.name for tensor in own.graph.outputs] if own.graph is not None else own.outputs or ()
        ends = [name for name in outputs if name in self._layers]
        for name in ends:
            ends += (
                [] if name in self._floats else [r for r in self._reads[name] if r in self._layers and r not in ends]
            )
        return ends

    def _reaching(self, ends: Collection[str]) -> set[str]:
        """Name the layers from which an unbroken line of differing layers leads to an end."""
        wanted, reaching = set(ends), set()
        for name, layer in reversed(self._layers.items()):
            if name in wanted and layer.status != "match":
                reaching.add(name)
                wanted.update(self._reads[name])
        if not any(layer.node for layer in self._layers.values()) and reaching:
            return set(self._layers)  # without a graph there are no lines to follow
        return reaching

    def _amplifier(self, reaching: Collection[str]) -> list[LayerComparison]:
        """Give the layer that magnifies rounding errors most, for when none is wrong by itself."""
        gains = {}
        for name in (name for name in self._layers if name in reaching):
            before = [self._layers[read].relative_l2 or 0 for read in self._reads[name] if read in self._layers]
            error = self._layers[name].relative_l2
            gains[name] = (math.inf if error is None else error) / max(*before, self._default / 10, 1e-30)
        if not gains:
            return []
        layer = self._layers[max(gains, key=gains.__getitem__)]
        reason = f"{layer.reason}; no node is wrong by itself, but this one magnifies small errors most"
        return [dataclasses.replace(layer, status="introduced", reason=reason)]

    def _first_that_matters(self, origins: Sequence[LayerComparison]) -> LayerComparison:
        """Pass over an origin, such as a mask's -inf for -1e9, whose repair leaves the outputs as they are."""
        ends = [name for name in self._ends if self._layers[name].status != "match"][:1]
        if len(origins) == 1 or not ends or origins[0].node is None:
            return origins[0]
        tested = origins[:-1][:_MOST_ORIGINS_TESTED]
        with self.sides() as (own, other), contextlib.suppress(RunError, ValueError):
            unrepaired, theirs = own.rerun(ends[0], {}), fetch(other, [self.pairs[layer.name] for layer in tested])
            for layer in tested:
                repaired = own.rerun(ends[0], {layer.name: theirs[self.pairs[layer.name]].reshape(layer.shape or ())})
                if layer.name == ends[0] or not np.allclose(
                    repaired, unrepaired, self._default / 100, 0, equal_nan=True
                ):
                    return layer
            return origins[len(tested)]
        return origins[0]


def fetch(layers: Layers, names: Sequence[str]) -> dict[str, Array]:
    """Run as far as some tensors, and give them."""
    found = zip(names, layers.in_order(names), strict=False)  # ends before the run does
    return {name: array for name, array in found if array is not None}


def _place(node: ir.Node | None, nodes: Sequence[ir.Node]) -> dict[str, Any]:
    if node is None:
        return {}
    names = tuple(item.name or "" for item in nodes)
    return {
        "node": node.name,
        "op_type": node.op_type,
        "module": module_of(node),
        "source": source_of(node),
        "nodes": names,
    }
