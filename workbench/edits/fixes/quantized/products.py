"""Quantized convolutions and matrix products. The levels are multiplied first and scaled last, as integers would be."""

from __future__ import annotations

from workbench.edits.builder.formulas import INT32, along
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.quantized.levels import dynamic_grid, grid_at, levels_of, single, zero_at
from workbench.edits.fixes.runtime_ops.attention import self_attention
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_channels_first, in_domain, plus
from workbench.edits.fixes.runtime_ops.products import convolved


def _by_row(term: Term) -> Term:
    """Spread what a left matrix has for each row. What a right one has for each column broadcasts by itself."""
    return term.unsqueeze(1) if term.rank == 1 else term


def _matmul(call: Call, left: int, left_zero: int, right: int, right_zero: int) -> Term:
    """Multiply two of a node's inputs, each counted from its zero point."""
    zero = zero_at(call, left_zero)
    rows = levels_of(call.input(left)) - (_by_row(zero) if isinstance(zero, Term) else zero)
    return rows @ (levels_of(call.input(right)) - zero_at(call, right_zero))


def _conv(call: Call, image: Term, weights: Term, weights_zero: Term | float, bias: Term | None) -> Term:
    """Convolve an image that is counted from its zero point, so that the padding is right."""
    if isinstance(weights_zero, Term) and weights_zero.rank:
        weights_zero = along(weights_zero, 0, weights.rank)
    return convolved(call, image, levels_of(weights) - weights_zero, None if bias is None else levels_of(bias))


def _conv_integer(call: Call) -> Term:
    image = levels_of(call.input(0)) - zero_at(call, 2)
    return _conv(call, image, call.input(1), zero_at(call, 3), None).cast(INT32)


def _linear_conv(call: Call) -> Term:
    source, kernel, target = (grid_at(call, index) for index in (1, 4, 6))
    scale = source.scale * kernel.scale / target.scale

    def steps(image: Term) -> Term:
        sums = _conv(call, image, call.input(3), kernel.zero, call.optional(8))
        return sums * (along(scale, 1, image.rank) if scale.rank else scale)

    image = source.centered(call.input(0))
    return target.rounded(in_channels_first(image, steps, channels_last=call.attribute("channels_last")))


def _linear_matmul(call: Call) -> Term:
    left, right, target = (grid_at(call, index) for index in (1, 4, 6))
    return target.rounded(_matmul(call, 0, 2, 3, 5) * (_by_row(left.scale) * right.scale / target.scale))


def _gemm(call: Call) -> Term:
    left, right, bias = grid_at(call, 1), grid_at(call, 4), call.optional(6)
    first, second = (
        levels_of(call.input(index)).transpose(*((1, 0) if call.attribute(name) else (0, 1)))
        for index, name in ((0, "transA"), (3, "transB"))
    )
    sums = plus((first - left.zero) @ (second - right.zero), None if bias is None else levels_of(bias))
    scale: Term = left.scale * call.attribute("alpha", 1.0) * right.scale
    if call.optional(7) is None:
        return sums * scale
    target = grid_at(call, 7, call.input(0).dtype)
    return target.rounded(sums * (scale / target.scale))


def _matmul_to_float(call: Call) -> Term:
    dtype = call.input(2).dtype
    sums = _matmul(call, 0, 4, 1, 5)
    scale = single(call.input(2)).cast(sums.dtype) * single(call.input(3)).cast(sums.dtype)
    return plus((sums * scale).cast(dtype), call.optional(6))


def dynamic_matmul(real: Term, centered: Term, scale: Term) -> Term:
    """Quantize a tensor to its own range, and multiply it by weights that are counted from their zero point."""
    grid = dynamic_grid(real)
    return (grid.centered(grid.quantized(real)) @ centered) * (grid.scale * scale)


def _dynamic_matmul(call: Call) -> Term:
    weights = grid_at(call, 2)
    return plus(dynamic_matmul(call.input(0), weights.centered(call.input(1)), weights.scale), call.optional(4))


def _attention(call: Call) -> list[Term]:
    bias = call.input(2)
    sums = _matmul(call, 0, 6, 1, 7)
    projected = (sums * (call.input(3).cast(sums.dtype) * call.input(4).cast(sums.dtype))).cast(bias.dtype) + bias
    return self_attention(call, projected, call.optional(5), call.optional(8), None)


TABLE = {
    **in_domain(
        "",
        ConvInteger=_conv_integer,
        MatMulInteger=lambda call: _matmul(call, 0, 2, 1, 3).cast(INT32),
        QLinearConv=_linear_conv,
        QLinearMatMul=_linear_matmul,
    ),
    **in_domain(
        MICROSOFT,
        QLinearConv=_linear_conv,
        QGemm=_gemm,
        MatMulIntegerToFloat=_matmul_to_float,
        DynamicQuantizeMatMul=_dynamic_matmul,
        QAttention=_attention,
    ),
}
