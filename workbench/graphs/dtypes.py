"""The number formats as onnx_ir's types."""

from __future__ import annotations

import onnx_ir as ir

from workbench.number_formats import FORMATS, HALF_FORMATS

HALF_TYPES = tuple(ir.DataType[item.onnx] for item in HALF_FORMATS.values())


def onnx_type(name: str) -> ir.DataType:
    """Return the ONNX type of a number format, given its NumPy name."""
    return ir.DataType[FORMATS[name].onnx]


def dtype_name(dtype: ir.DataType) -> str:
    """Name any ONNX type as NumPy does."""
    return dtype.name.lower() if dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED) else dtype.numpy().name


def short_name(dtype: ir.DataType) -> str:
    """Name a number format as labels do, such as ``fp16``."""
    return FORMATS[dtype_name(dtype)].short
