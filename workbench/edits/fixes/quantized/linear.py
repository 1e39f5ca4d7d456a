"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.builder.formulas import FLOAT, along, arange
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.quantized.levels import UINT8, Grid, dynamic_grid, grid_at
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_domain


def _grid(call: Call, dtype: ir.DataType) -> Grid:
    """Return the node's grid, spread over its first input: one for all, one per slice along an axis, or per block."""
    x, grid = call.input(0), grid_at(call, 1, dtype)
    axis, block = call.attribute("axis", 1), call.attribute("block_size")

    def spread(term: Term) -> Term:
        if not term.rank:
            return term
        return term.take(arange(call.builder, x.shape[axis]) // block, axis) if block else along(term, axis, x.rank)

    return Grid(spread(grid.scale), spread(grid.zero) if isinstance(grid.zero, Term) else grid.zero, grid.dtype)


def _quantize(call: Call) -> Term | None:
    grid = _grid(call, ir.DataType(call.attribute("output_dtype") or UINT8))
    # Rounding to an 8-bit float is left to TensorRT, which has the usual one.
    return grid.quantized(call.input(0).cast(FLOAT)) if grid.dtype.is_integer() else None


def dequantize(call: Call) -> Term:
    """Compute a DequantizeLinear."""
    x = call.input(0)
    return _grid(call, x.dtype).real(x).cast(ir.DataType(call.attribute("output_dtype") or call.input(1).dtype))


def _dequantize_integers(call: Call) -> Term | None:
    x = call.input(0)
    return dequantize(call) if x.dtype.is_integer() or x.constant is not None else None


def _dynamic_quantize(call: Call) -> list[Term]:
    x = call.input(0)
    grid = dynamic_grid(x)
    return [grid.quantized(x), grid.scale, x.like(grid.zero).cast(UINT8)]


TABLE = {
    **in_domain("", QuantizeLinear=_quantize, DequantizeLinear=_dequantize_integers),
    **in_domain("", DynamicQuantizeLinear=_dynamic_quantize),
    **in_domain(MICROSOFT, QuantizeLinear=_quantize, DequantizeLinear=_dequantize_integers),
}
