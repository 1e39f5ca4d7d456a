"""Comparing two runs layer by layer.

A layer that differs is computed again from the other side's values of the layers before it. If it then agrees, it
has merely inherited its error. Only the tensors that later layers still read are kept in memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from workbench.comparison.layers.culprits import culprit, main_node, spoiled_by_rounding
from workbench.comparison.layers.paired_runs import PairedRuns, Side, fetch
from workbench.comparison.layers.pairing import pair_layers
from workbench.comparison.tensor_results import LayerComparison, OutputComparison, Status, metrics_of
from workbench.comparison.tolerances import Tolerances
from workbench.errors import InputError, RunError
from workbench.graphs.dependence import random_values
from workbench.graphs.graph import ir_of
from workbench.graphs.provenance import module_of, source_of
from workbench.graphs.regions import outer_reads
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.logs import ignoring
from workbench.runners.layers import Layers
from workbench.runners.processed.runner import made_by_processing
from workbench.runners.runner import ProviderError, Runner, UnsupportedError, aliases_between
from workbench.sampling.batches import inputs_for


@dataclass(eq=False, kw_only=True)
class LayerScan:
    """What `scan_layers` found.

    Attributes:
        runs: Both sides, to run them again.
        layers: Each layer that was compared, in order.
        reads: For each layer, the earlier layers that it is computed from.
        final_layers: The outputs, and the floating-point layers behind outputs of other types.
        failure: The layer that the candidate can't compute, if there is one. The scan ended there.
        reference_outputs: The reference's outputs for the batch, if the scan gave them.
        candidate_outputs: The same for the candidate.
    """

    runs: PairedRuns
    layers: dict[str, LayerComparison]
    reads: Mapping[str, Sequence[str]]
    final_layers: Sequence[str]
    failure: LayerComparison | None
    reference_outputs: Mapping[Batch, Arrays]
    candidate_outputs: Mapping[Batch, Arrays]
    _last_fetched: OutputComparison | None = field(default=None, init=False)

    def values(self, layer: LayerComparison) -> OutputComparison:
        """Run both sides again as far as one layer, and return its values."""
        if layer.counterpart is None:
            raise InputError(f"{layer.name} has no values: it {layer.reason}.", code="nothing-to-do")
        if self._last_fetched is None or self._last_fetched.name != layer.name:
            with self.runs.open() as (own, other):
                theirs = fetch(other, [layer.counterpart])[layer.counterpart]
                mine = fetch(own, [layer.name])[layer.name]
                self._last_fetched = self.runs.measure(layer.name, mine, theirs)
        return self._last_fetched


def scan_layers(reference: Runner, candidate: Runner, batch: Batch, tolerances: Tolerances) -> LayerScan:
    """Run both sides on one batch, and compare each inner tensor that they share."""
    names = aliases_between(candidate, reference)
    processed = made_by_processing(reference) | made_by_processing(candidate)  # one side's layers end before these
    processed |= {name for name, its in names.items() if its in processed}
    reference_side = Side(reference, batch.arrays)
    candidate_side = Side(candidate, inputs_for(candidate, batch, names))
    with reference_side.open() as reference_run, candidate_side.open() as candidate_run:
        own_is_candidate = candidate_run.graph is not None or reference_run.graph is None
        if own_is_candidate:
            own, other = candidate_run, reference_run
        else:
            own, other = reference_run, candidate_run
            names = {old: new for new, old in names.items()}
        runs = PairedRuns(
            reference=reference_side,
            candidate=candidate_side,
            own_is_candidate=own_is_candidate,
            pairs={mine: its for mine, its in _layer_pairs(own, other, names).items() if mine not in processed},
            batch_label=batch.label,
            tolerances=tolerances,
        )
        walk = _Walk(runs, own, other)
        failure = walk.compare_all()
        return LayerScan(
            runs=runs,
            layers=walk.layers,
            reads=walk.reads,
            final_layers=walk.final_layers(),
            failure=failure,
            reference_outputs={batch: reference_run.outputs} if reference_run.outputs and not processed else {},
            candidate_outputs={batch: candidate_run.outputs} if candidate_run.outputs and not processed else {},
        )


def _layer_pairs(own: Layers, other: Layers, renamed: Mapping[str, str]) -> dict[str, str]:
    """Pair the tensors to compare. Outputs always pair by name, and random values are left out."""
    pairs = pair_layers(own, other)
    their_outputs = set(_output_names(other)).intersection(other.names)
    outputs = {name: renamed.get(name, name) for name in _output_names(own)}
    outputs = {name: its for name, its in outputs.items() if its in their_outputs}
    pairs = {name: its for name, its in pairs.items() if its not in outputs.values()} | outputs
    random = {value.name for value in random_values(ir_of(own.graph).model)} if own.graph is not None else set()
    return {name: pairs[name] for name in own.names if name in pairs and name not in random}


def _output_names(run: Layers) -> list[str]:
    if run.graph is not None:
        return [tensor.name for tensor in run.graph.outputs]
    return list(run.outputs or ())


class _Walk:
    """One pass through two open runs, in the order of the own one."""

    def __init__(self, runs: PairedRuns, own: Layers, other: Layers) -> None:
        self.layers: dict[str, LayerComparison] = {}
        self.reads: dict[str, list[str]] = {}
        self._runs = runs
        self._own = own
        self._other = other
        self._floats: set[str] = set()
        self._kept: dict[str, Array] = {}  # the other side's values of the layers that later ones read

    def compare_all(self) -> LayerComparison | None:
        """Fill `layers` and `reads`. If a node of the candidate fails, stop there and return its layer."""
        pairs = self._runs.pairs
        names = list(pairs)
        regions = {name: self._runs.region(self._own, name) for name in names}
        self.reads = self._find_reads(regions)
        last_reader = {read: name for name in names for read in self.reads[name]}
        own_arrays = self._own.in_order(names)
        their_arrays = self._other.in_order(list(pairs.values()))
        for name in [*names, ""]:  # one more step takes both runs to their end
            try:
                mine = next(own_arrays, None)
            except RunError as error:
                return self._failed_layer(error)
            theirs = next(their_arrays, None)
            if mine is None or theirs is None:
                continue
            if theirs.size == mine.size and (self._other.roles or name != pairs[name]):
                theirs = theirs.reshape(mine.shape)  # a reshape may have moved across the pair
            self.layers[name] = self._compare(name, regions[name], mine, theirs)
            if is_float(mine):
                self._floats.add(name)
            if name in last_reader and theirs.shape == mine.shape:
                self._kept[name] = theirs
            for read in self.reads[name]:
                if last_reader[read] == name:
                    self._kept.pop(read, None)
        return None

    def final_layers(self) -> list[str]:
        """Name the outputs, and the floats behind those that are integers, since a class index hides most errors."""
        final = [name for name in _output_names(self._own) if name in self.layers]
        for name in final:  # the list grows until each branch has reached a float
            if name not in self._floats:
                final += [read for read in self.reads[name] if read in self.layers and read not in final]
        return final

    def _find_reads(self, regions: Mapping[str, Sequence[ir.Node]]) -> dict[str, list[str]]:
        names = list(regions)
        if self._own.graph is None:  # only the order is known, so each layer is taken to read the previous one
            return {name: names[max(index - 1, 0) : index] for index, name in enumerate(names)}
        reads = {}
        for name, nodes in regions.items():
            tensors = dict.fromkeys(value.name or "" for node in nodes for value in outer_reads(node))
            reads[name] = [tensor for tensor in tensors if tensor in self._runs.pairs]
        return reads

    def _compare(self, name: str, nodes: Sequence[ir.Node], mine: Array, theirs: Array) -> LayerComparison:
        result = self._runs.measure(name, mine, theirs)
        status: Status = "match"
        if result.verdict == "mismatch":
            status = "introduced" if self._introduces_error(result, theirs) else "inherited"
        place: dict[str, Any] = {}
        if nodes:
            node = self._culprit(name, nodes, theirs) if status == "introduced" else main_node(nodes)
            place = place_of(node, nodes)
        counterpart = self._runs.pairs[name]
        roles = self._own.roles.get(name) or self._other.roles.get(counterpart)
        if roles and place.get("module") is None:
            place["module"] = roles[0][0]
        shape = result.reference.shape
        return LayerComparison(name, counterpart, status, result.reason, shape, **place, **metrics_of(result))

    def _culprit(self, name: str, nodes: Sequence[ir.Node], theirs: Array) -> ir.Node:
        """Choose the node to blame. If half precision is the cause, that is known, and needn't be guessed."""
        if len(nodes) > 1 and self._own.simulation is not None:
            given = {read: self._kept[read] for read in self.reads[name] if read in self._kept}
            with ignoring(RunError, outcome="The likeliest of the layer's nodes is blamed."):
                unrounded = self._own.on_the_way_to(name, given, rounding=False)
                if self._runs.measure(name, unrounded[name], theirs).verdict == "match":
                    rounded = self._own.on_the_way_to(name, given)
                    nodes = spoiled_by_rounding(nodes, rounded, unrounded, self._runs.default_tolerance(name)) or nodes
        return culprit(nodes, self._other)

    def _introduces_error(self, result: OutputComparison, theirs: Array) -> bool:
        """Return whether a layer that differs would also differ without the errors of earlier layers."""
        reads = self.reads[result.name]
        before = [self.layers[read] for read in reads if read in self.layers]
        if all(layer.status == "match" and not layer.max_error for layer in before):
            return True
        if _overflows(result) and any(map(_overflows, before)):
            return False  # it would overflow by itself too, but it isn't the first
        if self._own.graph is None:  # the order of the calls is all that is known
            before = list(self.layers.values())
        elif all(read in self._kept for read in reads):
            with ignoring(RunError, outcome="The layer is blamed only if all layers that it reads agree."):
                again = self._own.rerun(result.name, {read: self._kept[read] for read in reads})
                return self._runs.measure(result.name, again, theirs).verdict == "mismatch"
        return all(layer.status == "match" for layer in before)

    def _failed_layer(self, error: RunError) -> LayerComparison:
        """Describe the failure of a candidate's node as a layer. Any other error is raised again."""
        finding = error.findings[0]
        graph = self._own.graph
        node = None if graph is None else ir_of(graph).nodes.get(finding.node or "")
        if node is None or not self._runs.own_is_candidate or isinstance(error, UnsupportedError | ProviderError):
            raise error
        reason = f"can't be computed: {finding.message.rstrip('.')}"
        return LayerComparison(node.outputs[0].name or "", None, "introduced", reason, None, **place_of(node, [node]))


def _overflows(result: OutputComparison | LayerComparison) -> bool:
    in_reference, in_candidate = result.infs
    return in_candidate > in_reference


def place_of(node: ir.Node, nodes: Sequence[ir.Node]) -> dict[str, Any]:
    """Return the fields of a `LayerComparison` that say where the layer is."""
    return {
        "node": node.name,
        "op_type": node.op_type,
        "module": module_of(node),
        "source": source_of(node),
        "nodes": tuple(item.name or "" for item in nodes),
    }
