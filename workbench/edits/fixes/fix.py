"""The definition of a fix."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graphs.draft import Draft


@dataclass(frozen=True)
class Fix:
    """A change to a graph that leaves its results as they are.

    Attributes:
        title: What it does, as a command.
        suits: Whether it may help with a node at which a runtime fails.
        change: Makes the fix at some such nodes, in a sorted model without functions, or raises EditError.
        restores: The graph before the fix may not run at all. In that case the fixed graph becomes the reference.
        whole_graph: It is made on the graph as a whole, so it needs no node that it suits.
        cost: A sentence on the time, memory or exactness that it costs.
        opset: The oldest opset that has the operators it uses. An older model is converted to it first.
    """

    title: str
    suits: Callable[[ir.Model, ir.Node], bool]
    change: Callable[[Draft, Collection[ir.Node]], None]
    restores: bool = False
    whole_graph: bool = False
    cost: str | None = None
    opset: int = 0


def is_op(*op_types: str) -> Callable[[ir.Model, ir.Node], bool]:
    """Make a `Fix.suits` function that accepts the nodes of some standard operators."""
    return lambda _, node: not node.domain and node.op_type in op_types
