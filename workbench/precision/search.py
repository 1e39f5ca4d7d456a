"""Finding the nodes whose rounding errors are too large.

All nodes start in fp32. The search converts them a group at a time, the slowest group first. A group that raises the
error too far goes back to fp32, and its two halves are tried later.
"""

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
from workbench.precision.ranges import StatsByName
from workbench.precision.simulator import PrecisionSimulator

_FEWEST_TRIES, _MOST_TRIES = 24, 200
# The search's budget, in bytes moved. A try moves the weights and the activations, and each node has an overhead.
_BUDGET_BYTES = 1e10
_NODE_BYTES = 2e5
_ELEMENT_COST = 8  # multiply-adds that take as long as moving one element


def lossy_nodes(
    simulator: PrecisionSimulator, kept: Collection[str], trials: Sequence[Trial], aim: float, stats: StatsByName
) -> dict[str, str]:
    """Return the nodes to keep in fp32 besides ``kept``, so that the error is at most ``aim``, each with the reason."""
    first_error = simulator.error(kept, trials)
    if first_error <= aim:
        return {}
    costs = {name: _cost(node, stats) for name, node in simulator.free.items() if name not in kept}
    reasons = dict.fromkeys(costs, _reason(simulator, len(costs), first_error))
    groups: list[tuple[float, int, list[str]]] = []  # a heap, the costliest first
    tie_breaker = itertools.count()

    def try_later(group: list[str]) -> None:
        if group:
            heapq.heappush(groups, (-sum(costs[name] for name in group), next(tie_breaker), group))

    try_later([name for name in costs if simulator.free[name].op_type in PRODUCTS])
    try_later([name for name in costs if simulator.free[name].op_type not in PRODUCTS])
    runs_before = simulator.runs
    most_tries = _most_tries(simulator, stats)
    while groups and simulator.runs - runs_before < most_tries:
        done = (simulator.runs - runs_before) / most_tries
        jobs.report(f"Looking for lost precision among {count(len(reasons), 'node')}", done)
        _, _, group = heapq.heappop(groups)
        error = simulator.error({*kept, *reasons} - set(group), trials)
        if error <= aim:
            for name in group:
                del reasons[name]
            continue
        reasons |= dict.fromkeys(group, _reason(simulator, len(group), error))
        if len(group) > 1:
            half = len(group) // 2
            try_later(group[:half])
            try_later(group[half:])
    return reasons


def _reason(simulator: PrecisionSimulator, group_size: int, error: float) -> str:
    effect = f"raises the error to {error:.2g}" if math.isfinite(error) else "gives NaN, inf or another shape"
    if group_size == 1:
        return f"Precision is lost here: {simulator.short} {effect}."
    return (
        f"It is one of {group_size:,} nodes for which {simulator.short} {effect}. "
        "The search ran out of tries before it found which of them lose the precision."
    )


def _most_tries(simulator: PrecisionSimulator, stats: StatsByName) -> int:
    """Return how many choices the search may try. A limit in seconds would make the result depend on the machine."""
    activations = len(simulator.trials) * sum(math.prod(item.shape) for item in stats.values())
    each_try = 2 * ir_of(simulator.graph).weight_bytes + activations + _NODE_BYTES * len(simulator.graph.nodes)
    return int(min(_MOST_TRIES, max(_FEWEST_TRIES, _BUDGET_BYTES / each_try)))


def _cost(node: ir.Node, stats: StatsByName) -> float:
    """Estimate a node's running time, in multiply-adds."""
    elements = math.prod(_shape(node.outputs[0], stats))
    return float(elements * (_ELEMENT_COST + _terms_per_element(node, stats)))


def _terms_per_element(node: ir.Node, stats: StatsByName) -> int:
    """Return how many terms a matrix product or a convolution adds up for each element of its output."""
    if node.op_type not in PRODUCTS:
        return 0
    first, second, *_ = (*node.inputs, None, None)
    if "Conv" in node.op_type:
        return math.prod(_shape(second, stats)[1:])
    shape = _shape(first, stats)
    return shape[-1] if shape else 0


def _shape(value: ir.Value | None, stats: StatsByName) -> tuple[int, ...]:
    if value is None:
        return ()
    seen = stats.get(value.name or "")
    if seen:
        return seen.shape
    return tuple(size if isinstance(size, int) else 1 for size in value.shape or ())
