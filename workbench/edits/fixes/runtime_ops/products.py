"""Convolutions and matrix products with something fused into them."""

from __future__ import annotations

from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.activations import activated
from workbench.edits.fixes.runtime_ops.family import (
    MICROSOFT,
    given_attributes,
    in_channels_first,
    in_domain,
    plus,
    window_attributes,
)


def convolved(call: Call, image: Term, weights: Term, bias: Term | None) -> Term:
    """Convolve with a node's window."""
    return image.op("Conv", weights, *([] if bias is None else [bias]), **window_attributes(call))


def _fused_conv(call: Call) -> Term:
    return activated(call, plus(convolved(call, call.input(0), call.input(1), call.optional(2)), call.optional(3)))


def _nhwc_conv(call: Call) -> Term:
    weights, bias = call.input(1).moveaxis(-1, 1), call.optional(2)
    return in_channels_first(call.input(0), lambda image: convolved(call, image, weights, bias), channels_last=True)


def _fused_gemm(call: Call) -> Term:
    others = filter(None, [call.input(1), call.optional(2)])
    return activated(
        call, call.input(0).op("Gemm", *others, **given_attributes(call, "alpha", "beta", "transA", "transB"))
    )


def _fused_matmul(call: Call) -> Term:
    def operand(index: int, letter: str) -> Term:
        term = call.input(index)
        if call.attribute(f"transBatch{letter}"):  # the rows come first, before the batch axes
            term = term.moveaxis(0, -2)
        return term.moveaxis(-1, -2) if call.attribute(f"trans{letter}") and term.rank > 1 else term

    alpha: float = call.attribute("alpha", 1.0)
    return (operand(0, "A") @ operand(1, "B")) * alpha


def _distances(call: Call) -> Term:
    first, second = call.input(0), call.input(1)
    lengths = (first * first).reduce("Sum", 1, keepdims=True) + (second * second).reduce("Sum", 1)
    squares = lengths - 2 * (first @ second.transpose(1, 0))
    return squares.op("Relu").op("Sqrt") if call.attribute("metric") == "euclidean" else squares


TABLE = in_domain(
    MICROSOFT,
    FusedConv=_fused_conv,
    NhwcConv=_nhwc_conv,
    FusedGemm=_fused_gemm,
    FusedMatMul=_fused_matmul,
    TransposeMatMul=_fused_matmul,
    CDist=_distances,
)
