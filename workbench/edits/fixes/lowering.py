"""Lowerings: fixes that write one operator with simpler ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder, replacing
from workbench.edits.builder.terms import Size, Term
from workbench.edits.fixes.fix import Fix
from workbench.errors import EditError
from workbench.graphs.draft import refusal
from workbench.graphs.operators import opset_of, schema_of
from workbench.inputs.tensors import Array

_MAX_ELEMENTS = 2**26  # of a tensor that a lowering makes only as a step on the way
TERMS_OPSET = 13


class Call:
    """The node that is being lowered, with its inputs as terms and its attributes as plain values."""

    def __init__(self, builder: NodeBuilder) -> None:
        self.builder = builder
        self.node = builder.node
        self.op_type = builder.node.op_type

    def input(self, index: int) -> Term:
        """Return an input that the operator requires."""
        term = self.optional(index)
        if term is None:
            raise self.refusal(f"it lacks its input number {index + 1}")
        return term

    def optional(self, index: int) -> Term | None:
        """Return an input, or None if it is left out."""
        value = self.builder.input(index)
        return None if value is None else term_of(self.builder, value)

    def sizes(self, index: int) -> list[Size]:
        """Return the elements of an input that is a list of sizes, or a single size."""
        term = self.input(index).cast(ir.DataType.INT64)
        constant = term.constant
        if constant is not None:
            return list(map(int, constant.numpy().ravel()))
        if not term.rank:
            return [term]
        content = self.builder.inference[term.value].content or [None] * self.builder.size(term.value, 0)
        return [size if isinstance(size, int) else term.take(at) for at, size in enumerate(content)]

    def fixed(self, index: int) -> Array:
        """Return the elements of an input that has to be constant."""
        constant = self.input(index).constant
        if constant is None:
            raise self.refusal(f"its input {self.input(index).value.name} isn't constant")
        return constant.numpy()

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return an attribute's value, or else ONNX's default for it, or else ``default``."""
        node = self.node
        if name in node.attributes:
            return node.attributes[name].value
        schema = schema_of(node.op_type, node.domain, opset_of(self.builder.model, node.domain))
        declared = schema.attributes.get(name) if schema else None
        if declared is None or not declared.default_value.type:
            return default
        return ir.serde.deserialize_attribute(declared.default_value).value

    def refusal(self, reason: str) -> EditError:
        """Make the error for a case that the lowering doesn't cover."""
        return refusal(self.node, f"This {self.op_type} isn't rewritten, since {reason}.", code="fix-not-applicable")

    def limit(self, what: str, *sizes: Size) -> None:
        """Refuse a tensor that is too large already by its fixed sizes."""
        elements = math.prod(size for size in sizes if isinstance(size, int))
        if elements > _MAX_ELEMENTS:
            message = (
                f"This {self.op_type} is too large to rewrite: {what} would have {elements:,} elements, "
                f"and the limit is {_MAX_ELEMENTS:,}."
            )
            raise refusal(self.node, message, code="past-limit")


def term_of(builder: NodeBuilder, value: ir.Value) -> Term:
    """Return an existing tensor as a term. What only its annotation knows is passed on to the nodes that read it."""
    known = builder.inference[value].shape
    if value.shape is not None and (known is None or len(known) == len(value.shape)):
        sizes = builder.shape(value)
        merged = [old if size is None else size for size, old in zip(sizes, known or sizes, strict=True)]
        if known is None or merged != list(known):
            builder.inference.assume(value, merged)
    return Term(builder, value)


def lowering(
    title: str,
    suits: Callable[[ir.Model, ir.Node], bool],
    lower: Callable[[Call], Term | Sequence[Term]],
    *,
    cost: str,
    opset: int = TERMS_OPSET,
    restores: bool = False,
) -> Fix:
    """Make a fix from a function that computes a node's outputs."""
    change = replacing(functools.partial(lowered_outputs, lower))
    return Fix(title, suits, change, restores=restores, cost=cost, opset=opset)


def lowered_outputs(lower: Callable[[Call], Term | Sequence[Term]], builder: NodeBuilder) -> list[ir.Value]:
    """Add what ``lower`` computes for a node, cast to the types that the node's outputs have."""
    builder.inference.visit(builder.node)
    results = lower(Call(builder))
    pairs = zip([results] if isinstance(results, Term) else results, builder.node.outputs, strict=False)
    return [term.cast(builder.inference[old].dtype or term.dtype).value for term, old in pairs]
