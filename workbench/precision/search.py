"""Finding the nodes whose rounding is too much, by releasing groups of them from fp32, the costliest first."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Collection, Sequence

import onnx_ir as ir

from workbench import jobs
from workbench.comparison.verdicts import Trial
from workbench.display import count
from workbench.edits.precision.exact_nodes import PRODUCTS
from workbench.graphs.graph import ir_of
from workbench.precision.ranges import Ranges
from workbench.precision.simulator import PrecisionSimulator

_FEWEST_TRIES, _MOST_TRIES = 24, 200
_WORK = 1e10  # in bytes moved; a try moves the weights and the activations, and a node costs as much as 200 kB
_NODE_BYTES = 2e5
_ELEMENT_COST = 8  # multiply-adds that take as long as moving one element


def lossy_nodes(
    simulator: PrecisionSimulator, kept: Collection[str], trials: Sequence[Trial], aim: float, ranges: Ranges
) -> dict[str, str]:
    """Give the nodes to keep beside ``kept`` so that the error is at most ``aim``, with the reason for each."""
    if simulator.error(kept, trials) <= aim:
        return {}
    costs = {name: _cost(node, ranges) for name, node in simulator.free.items() if name not in kept}
    reasons = dict.fromkeys(costs, _reason(simulator, len(costs), simulator.error(kept, trials)))
    groups: list[tuple[float, int, list[str]]] = []
    order, start, tries = itertools.count(), simulator.runs, _tries(simulator, ranges)

    def queue(*parts: list[str]) -> None:
        for part in filter(None, parts):
            heapq.heappush(groups, (-sum(costs[name] for name in part), next(order), part))

    products = [name for name in costs if simulator.free[name].op_type in PRODUCTS]
    queue(products, [name for name in costs if simulator.free[name].op_type not in PRODUCTS])
    while groups and simulator.runs - start < tries:
        jobs.report(f"Looking for lost precision among {count(len(reasons), 'node')}", (simulator.runs - start) / tries)
        group = heapq.heappop(groups)[2]
        error = simulator.error({*kept, *reasons} - set(group), trials)
        if error <= aim:
            for name in group:
                del reasons[name]
        else:
            reasons |= dict.fromkeys(group, _reason(simulator, len(group), error))
            if half := len(group) // 2:
                queue(group[:half], group[half:])
    return reasons


def _reason(simulator: PrecisionSimulator, size: int, error: float) -> str:
    effect = f"raises the error to {error:.2g}" if math.isfinite(error) else "gives NaN, inf or another shape"
    if size == 1:
        return f"Precision is lost here: {simulator.short} {effect}."
    return f"Precision is lost among {size:,} nodes that the search didn't tell apart: {simulator.short} {effect}."


def _tries(simulator: PrecisionSimulator, ranges: Ranges) -> int:
    """Count tries and not seconds, so that the answer is the same on any machine."""
    activations = 4 * len(simulator.trials) * sum(math.prod(item._shape) for item in ranges.values())
    each = 2 * ir_of(simulator.graph).weight_bytes + activations / 4 + _NODE_BYTES * len(simulator.graph.nodes)
    return int(min(_MOST_TRIES, max(_FEWEST_TRIES, _WORK / each)))


def _cost(node: ir.Node, ranges: Ranges) -> float:
    """Estimate a node's share of the running time."""
    first, second = ([_shape(value, ranges) for value in node.inputs] + [(), ()])[:2]
    terms = 0
    if node.op_type in PRODUCTS:
        terms = math.prod(second[1:]) if "Conv" in node.op_type else first[-1] if first else 0
    return float(math.prod(_shape(node.outputs[0], ranges)) * (_ELEMENT_COST + terms))


def _shape(value: ir.Value | None, ranges: Ranges) -> tuple[int, ...]:
    if value is None:
        return ()
    if seen := ranges.get(value.name or ""):
        return seen._shape
    return tuple(size if isinstance(size, int) else 1 for size in value.shape or ())
