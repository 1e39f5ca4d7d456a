"""The table of number formats: what each is called in NumPy, ONNX, TensorRT and by people, and how precise it is.

Elsewhere a format goes by its NumPy name, such as ``float16``.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class NumberFormat:
    """One type of tensor element.

    Attributes:
        name: Its name in NumPy and PyTorch.
        short: Its name in labels and file names.
        onnx: Its name in ONNX's ``TensorProto.DataType``.
        tensorrt: Its name in TensorRT's ``DataType``, if TensorRT has it.
        bits: The size of an element.
        aliases: Other names that people type for it.
        tolerance: The relative error that a comparison allows it by default. Integers must be equal.
        epsilon: The gap between 1 and the next number.
        cast_opset: The first opset whose Cast gives it.
    """

    name: str
    short: str
    onnx: str
    tensorrt: str | None
    bits: int
    aliases: tuple[str, ...] = ()
    tolerance: float = 0.0
    epsilon: float = 0.0
    cast_opset: int = 6


FP64 = NumberFormat("float64", "fp64", "DOUBLE", None, 64, ("double",), tolerance=2e-4, epsilon=2**-52)
FP32 = NumberFormat("float32", "fp32", "FLOAT", "FLOAT", 32, ("float",), tolerance=2e-4, epsilon=2**-23)
FP16 = NumberFormat("float16", "fp16", "FLOAT16", "HALF", 16, ("half",), tolerance=2e-2, epsilon=2**-10)
BF16 = NumberFormat("bfloat16", "bf16", "BFLOAT16", "BF16", 16, tolerance=1e-1, epsilon=2**-7, cast_opset=13)
FP8 = NumberFormat("float8_e4m3fn", "fp8", "FLOAT8E4M3FN", "FP8", 8, tolerance=0.15, epsilon=2**-3, cast_opset=19)
INT64 = NumberFormat("int64", "int64", "INT64", "INT64", 64, ("long", "int"))
INT32 = NumberFormat("int32", "int32", "INT32", "INT32", 32)
INT8 = NumberFormat("int8", "int8", "INT8", "INT8", 8)
UINT8 = NumberFormat("uint8", "uint8", "UINT8", "UINT8", 8)
BOOL = NumberFormat("bool", "bool", "BOOL", "BOOL", 8)

FORMATS = {item.name: item for item in (FP64, FP32, FP16, BF16, FP8, INT64, INT32, INT8, UINT8, BOOL)}
HALF_FORMATS = {item.name: item for item in (FP16, BF16)}
# The formats that an example or a new tensor can be given. PyTorch can't draw random values in FP8.
INPUT_FORMATS = {name: item for name, item in FORMATS.items() if item is not FP8}


@dataclass(frozen=True)
class QuantizedFormat:
    """A type whose values stand for floats, by way of a scale.

    Attributes:
        short: Its name in options and labels.
        onnx: Its name in ONNX's ``TensorProto.DataType``.
        lowest: Its lowest value.
        most: Its highest.
        opset: The first opset whose QuantizeLinear and DequantizeLinear take it as we use them.
        tolerance: The relative L2 error that `quantize` aims at by default. A comparison allows twice as much.
        is_for_weights_only: Whether activations stay floats.
    """

    short: str
    onnx: str
    lowest: float
    most: float
    opset: int
    tolerance: float
    is_for_weights_only: bool = False


QUANTIZED_FORMATS = {
    item.short: item
    for item in (
        QuantizedFormat(INT8.short, INT8.onnx, -128, 127, 13, 0.05),
        QuantizedFormat(FP8.short, FP8.onnx, -448, 448, 21, 0.05),
        QuantizedFormat("int4", "INT4", -8, 7, 21, 0.15, is_for_weights_only=True),
    )
}

_BY_SPELLING = {word: item for item in INPUT_FORMATS.values() for word in (item.name, item.short, *item.aliases)}


def format_named(text: str) -> NumberFormat | None:
    """Find the format that a person means by ``fp16``, ``half``, ``torch.float16`` and the like."""
    return _BY_SPELLING.get(text.strip().lower().removeprefix("torch."))


def quantized_format_named(text: str) -> QuantizedFormat | None:
    """Find the format that a person means by ``int8``, ``FP8``, ``float8_e4m3fn`` and the like."""
    word = text.strip().lower().removeprefix("torch.")
    return QUANTIZED_FORMATS.get(FP8.short if word in (FP8.name, "float8", "e4m3") else word)


def name_from_tensorrt(tensorrt_name: str) -> str:
    """Translate the name of a TensorRT type to NumPy's."""
    return next((item.name for item in FORMATS.values() if item.tensorrt == tensorrt_name), tensorrt_name.lower())


def default_tolerance(*dtypes: str) -> float:
    """Return the tolerance of the least precise floating-point type. One that isn't in the table counts as FP8."""
    return max((FORMATS.get(dtype, FP8).tolerance for dtype in dtypes if "float" in dtype), default=0.0)


def least_precise(*dtypes: str) -> NumberFormat:
    """Return the least precise of some types. It is fp32 at best, since runtimes compute parts of fp64 in that."""
    return max(
        (FP32, *(FORMATS.get(dtype, FP8) for dtype in dtypes if "float" in dtype)), key=lambda item: item.epsilon
    )


def precision_label(dtypes: Collection[str], quantized: Collection[str] = ()) -> str:
    """Name the precisions that a model computes in, as in ``fp32 and fp16`` or ``int8 and fp32``."""
    floats = (item.short for item in (FP64, FP32, FP16, BF16) if item.name in dtypes)
    return " and ".join([*sorted(quantized), *floats]) or "no floats"
