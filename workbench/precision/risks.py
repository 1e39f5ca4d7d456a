"""The nodes that must stay in fp32 because a value of theirs doesn't fit, or may not on other inputs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import onnx_ir as ir

from workbench.edits.precision.constants import loss_of
from workbench.edits.precision.exact_nodes import PRODUCTS
from workbench.edits.precision.plan import FULL
from workbench.graphs.operators import stored_tensor
from workbench.precision.ranges import Ranges
from workbench.precision.simulator import PrecisionSimulator

_LEAST_HEADROOM, _HEADROOM_OF_ONE_BATCH = 2.0, 128.0
# What goes into or comes out of a product varies little, unless a few outliers make its peak.
_STEADY_HEADROOM, _STEADY_CREST = 24.0, 14.0
_MASK = 1e30  # a value above this stands for infinity, and doesn't grow with the input


def headroom_for(batches: int) -> float:
    """Give the factor by which a tensor may exceed all that was seen. A second batch can be 50 times louder."""
    return max(_LEAST_HEADROOM, _HEADROOM_OF_ONE_BATCH / batches**2)


def at_risk(simulator: PrecisionSimulator, ranges: Ranges, headroom: float) -> dict[str, str]:
    """Give each such node with the reason."""
    risks = _Risks(simulator, ranges, headroom)
    return {name: reason for name, node in simulator.free.items() if (reason := next(risks.of(node), None))}


class _Risks:
    def __init__(self, simulator: PrecisionSimulator, ranges: Ranges, headroom: float) -> None:
        self._short, self._limits, self._ranges, self._headroom = simulator.short, simulator.limits, ranges, headroom

    def of(self, node: ir.Node) -> Iterator[str]:
        """Yield what speaks against a node, the gravest first."""
        reads = [value for value in node.inputs if value is not None and value.dtype == FULL]
        for check in (self._overflow, self._underflow, partial(self._too_close, node)):
            yield from (f"It reads {value.name}, which {why}." for value in reads if (why := check(value)))
            yield from (f"It begins here: its result {why}." for value in node.outputs if (why := check(value)))
        for maker in filter(None, map(ir.Value.producer, reads)):
            if maker.op_type in ("Add", "Max", "Clip") and (guard := next(filter(self._vanishes, maker.inputs), None)):
                yield f"It reads a value that {guard.name} keeps from zero, which {self._short} can't."

    def _overflow(self, value: ir.Value) -> str | None:
        if (peak := self._peak(value)) > self._limits.most:
            return f"reaches {peak:.3g} and overflows, since {self._short} ends at {self._limits.most:.5g}"
        return None

    def _too_close(self, node: ir.Node, value: ir.Value) -> str | None:
        if (seen := self._ranges.get(value.name or "")) is None:
            return None
        at_product = any(item is not None and item.op_type in PRODUCTS for item in (node, value.producer()))
        is_steady = at_product and seen._crest < _STEADY_CREST
        headroom = min(self._headroom, _STEADY_HEADROOM) if is_steady else self._headroom
        if seen.peak * headroom > self._limits.most and seen.peak < _MASK:
            return f"reaches {seen.peak:.3g}, too near overflow at {self._limits.most:.5g} for {headroom:.3g}× headroom"
        return None

    def _underflow(self, value: ir.Value) -> str | None:
        if self._vanishes(value):
            return f"is {self._peak(value):.3g} and underflows to zero in {self._short}"
        seen = self._ranges.get(value.name or "")
        # Below this even the largest element keeps fewer than two digits.
        if seen and 0 < seen._quietest_peak < 32 * self._limits.least:
            start = f"{self._short} begins at {self._limits.least:.2g}"
            return f"stays below {seen._quietest_peak:.3g} and underflows, since {start}"
        return None

    def _vanishes(self, value: ir.Value | None) -> bool:
        tensor = stored_tensor(value) if value is not None and value.dtype == FULL else None
        return tensor is not None and loss_of(tensor, self._limits).vanishes

    def _peak(self, value: ir.Value) -> float:
        if seen := self._ranges.get(value.name or ""):
            return seen.peak
        tensor = stored_tensor(value)
        return 0.0 if tensor is None else loss_of(tensor, self._limits).peak
