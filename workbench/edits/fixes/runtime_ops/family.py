"""Fixes that lower every node of a family of operators at once.

Nothing can infer shapes through ONNX Runtime's own operators, so each node needs those before it lowered.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, in_order, replace_node
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

Outputs: TypeAlias = "Term | Sequence[Term]"
Lower: TypeAlias = Callable[[Call], "Outputs | None"]  # None leaves the node as it is
Table = Mapping[tuple[str, str], Lower]  # by domain and operator

MICROSOFT = "com.microsoft"
# These lowerings use nothing newer, so that old files need no conversion. They do without <=, >= and integer Max.
OPSET = 11


def in_domain(domain: str, **lowerings: Lower) -> Table:
    """Make a table of one domain's operators."""
    return {(domain, op_type): lower for op_type, lower in lowerings.items()}


def is_in(table: Table) -> Callable[[ir.Model, ir.Node], bool]:
    """Make a `Fix.suits` function that accepts the operators of a table."""
    return lambda _, node: (node.domain, node.op_type) in table


def lowering_all(table: Table) -> Callable[[Draft, Collection[ir.Node]], None]:
    """Make a `Fix.change` function that lowers all nodes that a table has, whichever were named."""

    def act(builder: NodeBuilder) -> None:
        node = builder.node
        lower = table.get((node.domain, node.op_type))
        results = lower(Call(builder)) if lower else None
        if results is None:
            return
        terms = [results] if isinstance(results, Term) else results
        if any(value.uses() or value.is_graph_output() for value in node.outputs[len(terms) :]):
            raise Call(builder).refusal(f"it has more than {len(terms)} outputs")
        replace_node(builder.draft, node, [term.value for term in terms])

    return lambda draft, _: in_order(draft, SymbolicShapeInference(draft.model), act)


def given_attributes(call: Call, *names: str) -> dict[str, Any]:
    """Return those of some attributes that the node has."""
    return {name: call.node.attributes[name].value for name in names if name in call.node.attributes}


def window_attributes(call: Call) -> dict[str, Any]:
    """Return the attributes that describe the window of a convolution or a pooling."""
    names = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "group", "ceil_mode", "count_include_pad")
    return given_attributes(call, *names)


def plus(term: Term, other: Term | None) -> Term:
    """Add an input that may be left out."""
    return term if other is None else term + other


def in_channels_first(term: Term, act: Callable[[Term], Term], *, channels_last: bool) -> Term:
    """Apply a function that wants the channels on axis 1 to a tensor that may have them last."""
    return act(term.moveaxis(-1, 1)).moveaxis(1, -1) if channels_last else act(term)
