"""Levels: the whole numbers of a quantized tensor, held as float32, which is exact for up to 24 bits.

Each lowering casts its levels back to the integer type. The next one reads past that Cast, which is then unused.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.formulas import FLOAT
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call

UINT8 = ir.DataType.UINT8


def levels_of(term: Term) -> Term:
    """Return a quantized tensor's numbers as floats."""
    constant = term.constant
    if constant is not None:
        return Term(term.builder, constant.numpy().astype(np.float32))
    return before_cast(term) or term.cast(FLOAT)


def before_cast(term: Term) -> Term | None:
    """Return the levels that a lowering of this edit has cast to a tensor, if one has."""
    builder, cast = term.builder, term.value.producer()
    if cast is None or cast.op_type != "Cast" or cast.name not in builder.draft.made_for or not term.dtype.is_integer():
        return None
    source = cast.inputs[0]
    return Term(builder, source) if source is not None and builder.inference[source].dtype == FLOAT else None


def saturated(levels: Term, dtype: ir.DataType) -> Term:
    """Clip whole numbers to an integer type's range, and cast them to it."""
    lowest = -(2 ** (dtype.bitwidth - 1)) if dtype.is_signed() else 0
    return levels.op("Clip", lowest, lowest + 2**dtype.bitwidth - 1).cast(dtype)


class Grid(NamedTuple):
    """The real numbers that the levels of a ``dtype`` stand for: ``(level - zero) * scale``."""

    scale: Term
    zero: Term | float
    dtype: ir.DataType

    def centered(self, term: Term) -> Term:
        """Return a quantized tensor's levels, counted from the zero point."""
        return levels_of(term) - self.zero

    def real(self, term: Term) -> Term:
        """Dequantize."""
        return self.centered(term) * self.scale

    def rounded(self, steps: Term) -> Term:
        """Return the quantized tensor that is nearest to some numbers of steps from the zero point."""
        return saturated(steps.op("Round") + self.zero, self.dtype)

    def quantized(self, real: Term) -> Term:
        """Quantize."""
        return self.rounded(real / self.scale)


def zero_at(call: Call, index: int) -> Term | float:
    """Return the zero point that is one of a node's inputs, or 0."""
    zero = call.optional(index)
    if zero is None:
        return 0
    levels = levels_of(zero)
    return 0 if levels.constant is not None and not levels.constant.numpy().any() else single(levels)


def grid_at(call: Call, index: int, dtype: ir.DataType = UINT8) -> Grid:
    """Return the grid whose scale is an input, and whose zero point is the next. Without one, it has ``dtype``."""
    zero = call.optional(index + 1)
    return Grid(single(call.input(index).cast(FLOAT)), zero_at(call, index + 1), dtype if zero is None else zero.dtype)


def single(term: Term) -> Term:
    """Make a vector of one element a scalar, since it stands for the whole tensor."""
    return term.squeeze(0) if list(term.fixed_shape) == [1] else term


def dynamic_grid(real: Term) -> Grid:
    """Return the uint8 grid that just holds a tensor and 0."""
    low, high = real.op("ReduceMin", keepdims=0).op("Min", 0), real.op("ReduceMax", keepdims=0).op("Max", 0)
    scale = high.equals(low).op("Where", high.like(1), (high - low) / 255)
    return Grid(scale, (-low / scale).op("Clip", 0, 255).op("Round"), UINT8)
