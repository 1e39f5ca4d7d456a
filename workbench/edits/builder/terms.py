"""Tensors with NumPy's operators, so that a rewrite reads as the formula that it computes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.evaluator import evaluate
from workbench.edits.builder.node_builder import NodeBuilder
from workbench.graphs.operators import constant_of, opset_of, schema_of
from workbench.inputs.tensors import Array

Size: TypeAlias = "int | Term"  # a size that isn't fixed is an int64 scalar
Operand: TypeAlias = "Term | float"

_END = 2**62
_FIRST_OPSET_WITH_ALLOWZERO = 14
_FIRST_OPSET_THAT_INFERS_OR_EQUAL = 16


class Term:
    """A tensor in a rewrite. An operation on constants is computed at once, and any other adds a node.

    A Python number takes the type of the tensor beside it. ``//`` rounds towards zero, and ``%`` as Python does.
    """

    __array_ufunc__ = None  # so that NumPy leaves ``number * term`` to this class

    def __init__(self, builder: NodeBuilder, content: ir.Value | Array) -> None:
        self.builder = builder
        self._content = content

    @cached_property
    def value(self) -> ir.Value:
        """The tensor in the graph. A computed constant becomes a weight only once a node reads it."""
        return self._content if isinstance(self._content, ir.Value) else self.builder.constant(self._content)

    @property
    def constant(self) -> ir.TensorProtocol | None:
        """The elements, if they are fixed."""
        if not isinstance(self._content, ir.Value):
            return ir.Tensor(self._content)
        stored, facts = constant_of(self.builder.model, self._content), self.builder.inference[self._content]
        if stored is None and facts.dtype and facts.numbers is not None and facts.static_shape is not None:
            return ir.Tensor(np.array(facts.numbers, facts.dtype.numpy()).reshape(facts.static_shape))
        return stored

    @property
    def dtype(self) -> ir.DataType:
        if isinstance(self._content, ir.Value):
            return self.builder.dtype(self._content)
        return ir.DataType.from_numpy(self._content.dtype)

    @property
    def fixed_shape(self) -> Sequence[int | None]:
        """The sizes that are fixed, with None for the others."""
        return self.builder.shape(self._content) if isinstance(self._content, ir.Value) else self._content.shape

    @property
    def rank(self) -> int:
        return len(self.fixed_shape)

    @cached_property
    def shape(self) -> list[Size]:
        """All sizes. The nodes for those that are never used are removed when the edit ends."""
        if all(size is not None for size in self.fixed_shape):
            return [size for size in self.fixed_shape if size is not None]
        sizes = self.op("Shape")
        return [sizes.take(axis) if size is None else size for axis, size in enumerate(self.fixed_shape)]

    def op(self, op_type: str, *others: Operand | None, **arguments: Any) -> Term:
        """Apply an operator to this tensor and others. See `apply`."""
        inputs = [None if other is None else self.like(other) for other in others]
        return apply(self.builder, op_type, [self, *inputs], arguments)[0]

    def like(self, other: Operand | Array) -> Term:
        """Return a term as it is, and a number or an array as a constant of this tensor's type."""
        return other if isinstance(other, Term) else Term(self.builder, np.asarray(other, self.dtype.numpy()))

    def cast(self, dtype: ir.DataType) -> Term:
        return self if dtype == self.dtype else self.op("Cast", to=int(dtype))

    def reshape(self, *sizes: Size) -> Term:
        """Reshape. The number 0 keeps an axis as it is, as in ONNX. A computed size is taken literally."""
        is_literal = any(isinstance(size, Term) for size in sizes) and not any(_is_number(size, 0) for size in sizes)
        has_allowzero = opset_of(self.builder.model) >= _FIRST_OPSET_WITH_ALLOWZERO
        attributes = {"allowzero": 1} if is_literal and has_allowzero and -1 not in sizes else {}
        return self.op("Reshape", vector(self.builder, sizes), **attributes)

    def expand(self, *sizes: Size) -> Term:
        return self.op("Expand", vector(self.builder, sizes))

    def unsqueeze(self, *axes: int) -> Term:
        if not axes:
            return self
        length = self.fixed_shape[0] if self.rank == 1 else None
        if not length:
            return self.op("Unsqueeze", axes=list(axes))
        # ONNX's inference would still take the result for a list of sizes, and refuse to broadcast it.
        rank = len(axes) + 1
        return self.reshape(*(1 if axis in axes or axis - rank in axes else length for axis in range(rank)))

    def squeeze(self, *axes: int) -> Term:
        return self.op("Squeeze", axes=list(axes)) if axes else self

    def transpose(self, *order: int) -> Term:
        return self if list(order) == sorted(order) else self.op("Transpose", perm=list(order))

    def moveaxis(self, source: int, target: int) -> Term:
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(target % self.rank, source % self.rank)
        return self.transpose(*order)

    def take(self, indices: Size, axis: int = 0) -> Term:
        return self.op("Gather", as_term(self.builder, indices), axis=axis)

    def unstack(self) -> list[Term]:
        """Split along the first axis, whose size is fixed."""
        return [self.take(at) for at in range(self.builder.size(self.value, 0))]

    def slice(self, axis: int, start: Size = 0, stop: Size = _END, step: int = 1) -> Term:
        return self.op("Slice", *(vector(self.builder, [item]) for item in (start, stop, axis, step)))

    def pad(self, axis: int, before: Size, after: Size, value: float = 0) -> Term:
        sizes: list[Size] = [0] * (2 * self.rank)
        sizes[axis % self.rank], sizes[axis % self.rank + self.rank] = before, after
        return self.op("Pad", vector(self.builder, sizes), value)

    def reduce(self, kind: str, *axes: int, keepdims: bool = False) -> Term:
        """Reduce with ``Sum``, ``Max``, ``Min``, ``Mean`` or ``Prod``."""
        return self.op(f"Reduce{kind}", axes=list(axes), keepdims=int(keepdims)) if axes else self

    def any(self, *axes: int) -> Term:
        return self.cast(ir.DataType.FLOAT).reduce("Sum", *axes) > 0

    def cumsum(self, axis: int) -> Term:
        return self.op("CumSum", as_term(self.builder, axis))

    def clip(self, low: Operand, high: Operand) -> Term:
        return self.op("Max", low).op("Min", high)

    def equals(self, other: Operand) -> Term:
        return self.op("Equal", other)

    def __add__(self, other: Operand) -> Term:
        return self if _is_number(other, 0) else self.op("Add", other)

    def __sub__(self, other: Operand) -> Term:
        return self if _is_number(other, 0) else self.op("Sub", other)

    def __mul__(self, other: Operand) -> Term:
        return self if _is_number(other, 1) else self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self if _is_number(other, 1) else self.op("Div", other)

    def __mod__(self, other: Operand) -> Term:
        return self.op("Mod", other)

    def __matmul__(self, other: Term) -> Term:
        return self.op("MatMul", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __rmod__(self, other: float) -> Term:
        return self.like(other) % self

    def __neg__(self) -> Term:
        return self.op("Neg")

    def __abs__(self) -> Term:
        return self.op("Abs")

    def __lt__(self, other: Operand) -> Term:
        return self.op("Less", other)

    def __le__(self, other: Operand) -> Term:
        return self.like(other) >= self

    def __gt__(self, other: Operand) -> Term:
        return self.op("Greater", other)

    def __ge__(self, other: Operand) -> Term:
        if opset_of(self.builder.model) < _FIRST_OPSET_THAT_INFERS_OR_EQUAL:
            return (self > other) | self.equals(other)
        return self.op("GreaterOrEqual", other)

    def __and__(self, other: Term) -> Term:
        return self.op("And", other)

    def __or__(self, other: Term) -> Term:
        return self.op("Or", other)

    def __invert__(self) -> Term:
        return self.op("Not")

    __radd__ = __add__
    __rmul__ = __mul__
    __floordiv__ = __truediv__
    __rfloordiv__ = __rtruediv__


def apply(
    builder: NodeBuilder, op_type: str, inputs: Sequence[Term | None], arguments: dict[str, Any], outputs: int = 1
) -> list[Term]:
    """Apply an operator. An argument such as ``axes`` becomes an attribute or an input, whichever the opset wants."""
    opset = opset_of(builder.model)
    schema = schema_of(op_type, "", opset)
    assert schema is not None, f"{op_type} needs a later opset"
    inputs, attributes = list(inputs), dict(arguments)
    while inputs and inputs[-1] is None:
        inputs.pop()
    for position, parameter in enumerate(schema.inputs):
        if parameter.name in attributes:
            inputs += [None] * (position - len(inputs))
            inputs.append(Term(builder, np.asarray(attributes.pop(parameter.name), np.int64)))
    constants = [None if item is None else item.constant for item in inputs]
    if all(item is None or tensor is not None for item, tensor in zip(inputs, constants, strict=True)):
        results = evaluate(ir.node(op_type, [], attributes, num_outputs=outputs), constants, opset)
        if results is not None:
            return [Term(builder, result.numpy()) for result in results]
    values = [None if item is None else item.value for item in inputs]
    node = builder.add(ir.node(op_type, values, attributes, num_outputs=outputs))
    return [Term(builder, value) for value in node.outputs]


def as_term(builder: NodeBuilder, item: Operand | Array, dtype: ir.DataType = ir.DataType.INT64) -> Term:
    """Return a size, a number or an array as a tensor of some type."""
    return item.cast(dtype) if isinstance(item, Term) else Term(builder, np.asarray(item, dtype.numpy()))


def as_size(term: Term) -> Size:
    """Return a scalar that holds a whole number as a size, which is a plain number if it is fixed."""
    constant = term.constant
    return term.cast(ir.DataType.INT64) if constant is None else int(constant.numpy().item())


def vector(builder: NodeBuilder, sizes: Sequence[Size]) -> Term:
    """Join sizes into an int64 vector, as Reshape takes it."""
    if not any(isinstance(size, Term) for size in sizes):
        return Term(builder, np.array(sizes, np.int64))
    parts = [size.unsqueeze(0) if isinstance(size, Term) else vector(builder, [size]) for size in sizes]
    return apply(builder, "Concat", parts, {"axis": 0})[0]


def _is_number(operand: Operand, number: int) -> bool:
    return not isinstance(operand, Term) and operand == number
