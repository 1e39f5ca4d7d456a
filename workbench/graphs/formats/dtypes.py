"""The number formats as onnx_ir's types."""

from __future__ import annotations

import functools

import onnx_ir as ir

from workbench.number_formats import FORMATS, HALF_FORMATS

HALF_TYPES = tuple(ir.DataType[item.onnx] for item in HALF_FORMATS.values())


def onnx_type(name: str) -> ir.DataType:
    """Return the ONNX type of a number format, given its NumPy name."""
    return ir.DataType[FORMATS[name].onnx]


@functools.cache
def dtype_name(dtype: ir.DataType) -> str:
    """Name any ONNX type as NumPy does."""
    if dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
        return dtype.name.lower()
    return dtype.numpy().name


def short_name(dtype: ir.DataType) -> str:
    """Name a number format as labels do, such as ``fp16``."""
    return FORMATS[dtype_name(dtype)].short


# Every ONNX type by its NumPy name. An edit can make tensors of types that are not among the number formats.
DTYPES = {dtype_name(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}


# The integer types that TensorRT doesn't have, each with the one that holds its values.
HOLDING_INTEGERS = {
    ir.DataType.INT16: ir.DataType.INT32,
    ir.DataType.UINT16: ir.DataType.INT32,
    ir.DataType.UINT32: ir.DataType.INT64,
    ir.DataType.UINT64: ir.DataType.INT64,
}
LOSSLESS_CAST = "workbench.lossless"  # the metadata key of a Cast whose input is known to fit the narrower type
