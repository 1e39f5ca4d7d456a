"""Finding the nodes whose values overflow or underflow in half precision, or may do so on other inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from workbench.edits.precision.constants import Limits, loss_of
from workbench.edits.precision.exact_nodes import PRODUCTS
from workbench.edits.precision.plan import FULL
from workbench.graphs.operators import stored_tensor
from workbench.precision.ranges import StatsByName
from workbench.precision.simulator import PrecisionSimulator

# Headroom is the factor by which a tensor must be able to grow beyond its measured peak without overflowing.
_LEAST_HEADROOM = 2.0
_HEADROOM_OF_ONE_BATCH = 128.0
# The inputs and outputs of a matrix product vary little between batches, unless a few outliers make their peak.
_STEADY_HEADROOM = 24.0
_STEADY_CREST = 14.0
_MASK = 1e30  # a value above this stands for infinity, and doesn't grow with the input
_KEEP_FROM_ZERO = ("Add", "Max", "Clip")  # the operators with which models apply an epsilon


def headroom_for(batches: int) -> float:
    """Return the headroom to ask for after measuring some batches. A second batch can give 50 times larger values."""
    return max(_LEAST_HEADROOM, _HEADROOM_OF_ONE_BATCH / batches**2)


def at_risk(simulator: PrecisionSimulator, stats: StatsByName, headroom: float) -> dict[str, str]:
    """Return the names of the nodes that must stay in fp32 because of their values, each with the reason."""
    risks = _Risks(simulator.short, simulator.limits, stats, headroom)
    return {name: reason for name, node in simulator.free.items() if (reason := next(risks.of(node), None))}


@dataclass(frozen=True)
class _Risks:
    """Checks of single tensors. Each returns the end of a sentence about the tensor, or None if it passes."""

    short: str
    limits: Limits
    stats: StatsByName
    headroom: float

    def of(self, node: ir.Node) -> Iterator[str]:
        """Yield the reasons to keep a node in fp32, the most serious first."""
        inputs = [value for value in node.inputs if value is not None and value.dtype == FULL]
        for check in (self._overflow, self._underflow, partial(self._near_overflow, node)):
            for value in inputs:
                problem = check(value)
                if problem:
                    yield f"It reads {value.name}, which {problem}."
            for value in node.outputs:
                problem = check(value)
                if problem:
                    yield f"The problem begins here: its output {problem}."
        for value in inputs:
            epsilon = self._lost_epsilon(value)
            if epsilon is not None:
                yield f"The small constant {epsilon.name} keeps its input from being zero, but is zero in {self.short}."

    def _overflow(self, value: ir.Value) -> str | None:
        peak = self._peak(value)
        if peak > self.limits.most:
            return f"reaches {peak:.3g} and overflows, since {self._largest}"
        return None

    def _near_overflow(self, node: ir.Node, value: ir.Value) -> str | None:
        seen = self.stats.get(value.name or "")
        if seen is None:
            return None
        at_product = any(item is not None and item.op_type in PRODUCTS for item in (node, value.producer()))
        is_steady = at_product and seen.crest < _STEADY_CREST
        headroom = min(self.headroom, _STEADY_HEADROOM) if is_steady else self.headroom
        if seen.peak * headroom > self.limits.most and seen.peak < _MASK:
            return f"reaches {seen.peak:.3g} and would overflow if it grew {headroom:.3g}×, since {self._largest}"
        return None

    def _underflow(self, value: ir.Value) -> str | None:
        if self._is_vanishing_constant(value):
            return f"is {self._peak(value):.3g} and underflows to zero in {self.short}"
        seen = self.stats.get(value.name or "")
        # Below this even the largest element keeps fewer than two digits.
        if seen and 0 < seen.lowest_peak < 32 * self.limits.least:
            smallest = f"the smallest positive {self.short} number is {self.limits.least:.2g}"
            return f"stays below {seen.lowest_peak:.3g} and underflows, since {smallest}"
        return None

    @property
    def _largest(self) -> str:
        return f"the largest {self.short} number is {self.limits.most:.5g}"

    def _lost_epsilon(self, value: ir.Value) -> ir.Value | None:
        """Return the constant that keeps a tensor from being zero, if half precision would round it to zero."""
        producer = value.producer()
        if producer is None or producer.op_type not in _KEEP_FROM_ZERO:
            return None
        return next(filter(self._is_vanishing_constant, producer.inputs), None)

    def _is_vanishing_constant(self, value: ir.Value | None) -> bool:
        if value is None or value.dtype != FULL:
            return False
        tensor = stored_tensor(value)
        return tensor is not None and loss_of(tensor, self.limits).vanishes

    def _peak(self, value: ir.Value) -> float:
        seen = self.stats.get(value.name or "")
        if seen:
            return seen.peak
        tensor = stored_tensor(value)
        return 0.0 if tensor is None else loss_of(tensor, self.limits).peak
