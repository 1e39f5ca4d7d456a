"""Functions on terms, named as in NumPy."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.builder.terms import Operand, Size, Term, apply, as_term

BOOL, FLOAT, INT32, INT64 = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64


def arange(builder: NodeBuilder, size: Size, dtype: ir.DataType = INT64) -> Term:
    """Count from 0 up to a size."""
    return as_term(builder, 0).op("Range", size, 1).cast(dtype)


def where(condition: Term, chosen: Operand, other: Operand) -> Term:
    """Select. At least one side must be a term, whose type a number takes."""
    typed = chosen if isinstance(chosen, Term) else other
    assert isinstance(typed, Term)
    if typed.dtype == BOOL:  # ONNX Runtime has no such Where
        return (condition & typed.like(chosen)) | (~condition & typed.like(other))
    return condition.op("Where", typed.like(chosen), typed.like(other))


def concatenate(terms: Sequence[Term], axis: int) -> Term:
    """Join tensors along an axis that they have."""
    return terms[0].op("Concat", *terms[1:], axis=axis) if len(terms) > 1 else terms[0]


def stack(terms: Sequence[Term], axis: int) -> Term:
    """Join tensors along a new axis."""
    return concatenate([term.unsqueeze(axis) for term in terms], axis)


def along(term: Term, axis: int, rank: int) -> Term:
    """Give a vector more axes, so that it broadcasts along one axis of a tensor of some rank."""
    return term.unsqueeze(*(other for other in range(rank) if other != axis % rank))


def product(sizes: Iterable[Size]) -> Size:
    """Multiply sizes."""
    start: Size = 1
    return functools.reduce(operator.mul, sizes, start)


def maximum(first: Size, second: Size) -> Size:
    """Return the larger of two sizes."""
    if isinstance(first, Term):
        return first.op("Max", second)
    return second.op("Max", first) if isinstance(second, Term) else max(first, second)


def minimum(first: Size, second: Size) -> Size:
    """Return the smaller of two sizes."""
    if isinstance(first, Term):
        return first.op("Min", second)
    return second.op("Min", first) if isinstance(second, Term) else min(first, second)


def argmax(term: Term, axis: int) -> Term:
    """Find the first largest element along an axis. TensorRT takes no vector for that, and no booleans."""
    axis %= term.rank
    numbers = term.cast(FLOAT) if term.dtype == BOOL else term
    if term.rank == 1:
        return numbers.unsqueeze(0).op("ArgMax", axis=1, keepdims=0).squeeze(0)
    return numbers.op("ArgMax", axis=axis, keepdims=0)


def top_k(term: Term, count: Size, axis: int = -1) -> tuple[Term, Term]:
    """Return the largest elements along an axis in order, and their positions."""
    k = as_term(term.builder, count).unsqueeze(0)
    values, indices = apply(term.builder, "TopK", [term, k], {"axis": axis}, outputs=2)
    return values, indices


def flatnonzero(mask: Term) -> Term:
    """List the positions at which a vector is true. How many there are depends on the data."""
    return mask.op("NonZero").squeeze(0)


def wrapped(number: Term, dtype: ir.DataType) -> Term:
    """Wrap integers around as a narrower type does."""
    if dtype.bitwidth >= number.dtype.bitwidth:
        return number
    lowest = extreme(dtype, lowest=True)
    return (number - lowest) % (1 << dtype.bitwidth) + lowest


def extreme(dtype: ir.DataType, *, lowest: bool) -> float:
    """Return the value that no other of a type is below, or above."""
    if dtype == BOOL:
        return int(not lowest)
    if dtype.is_floating_point():
        return -math.inf if lowest else math.inf
    limits = np.iinfo(dtype.numpy())
    return limits.min if lowest else limits.max


def filter_weight(distance: Term, a: float | None) -> Term:
    """Weigh a pixel at some distance with the cubic filter that has the coefficient ``a``, or with the linear one."""
    if a is None:
        return (1 - distance).op("Max", 0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance < 1, near, where(distance < 2, far, 0))


def loop(start: Sequence[Term], step: Callable[..., tuple[Term | None, Sequence[Term]]], most: Size) -> list[Term]:
    """Add a Loop that carries tensors of unchanging shapes.

    ``step`` gets the iteration's number and the tensors. It returns whether to go on, or None, and the next tensors.
    """
    builder = start[0].builder
    number, goes_on = _body_input(as_term(builder, 0)), _body_input(as_term(builder, 1, BOOL))
    carried = [_body_input(term) for term in start]
    body = ir.Graph(
        [term.value for term in (number, goes_on, *carried)], [], nodes=[], name=f"{builder.node.name}_loop"
    )
    with builder.inside(body):
        again, results = step(number, *carried)
        for result, like in zip((again or goes_on, *results), (goes_on, *carried), strict=True):
            output = builder.op("Identity", result.value)
            output.type, output.shape = like.value.type, like.value.shape
            body.outputs.append(output)
    inputs = [as_term(builder, most), as_term(builder, 1, BOOL), *start]
    node = builder.add(ir.node("Loop", [term.value for term in inputs], {"body": body}, num_outputs=len(start)))
    return [_declared(value, like) for value, like in zip(node.outputs, start, strict=True)]


def _body_input(like: Term) -> Term:
    return _declared(ir.Value(name=like.builder.draft.tensor_names.like(f"{like.builder.node.name}_carried")), like)


def _declared(value: ir.Value, like: Term) -> Term:
    value.type, value.shape = ir.TensorType(like.dtype), ir.Shape(like.fixed_shape)
    like.builder.inference.assume(value, like.fixed_shape)
    return Term(like.builder, value)
