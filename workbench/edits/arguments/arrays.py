"""The numbers that an edit carries."""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.edits.arguments.literals import Argument, json_for, python_for
from workbench.errors import EditError
from workbench.graphs.dtypes import dtype_name
from workbench.inputs.array_files import SUFFIXES, read_arrays
from workbench.inputs.parsing import dtype_named, parse_literal, unquoted
from workbench.inputs.tensors import Array, is_float

_LISTED_ELEMENTS = 64
DTYPES = {dtype_name(kind): kind for kind in ir.DataType if kind != ir.DataType.UNDEFINED}


class Values(Argument):
    """A copy of an array. One made from Python's numbers has no type of its own, and takes the one that fits."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, str) and not unquoted(given).lower().endswith(SUFFIXES):
            given = parse_literal(given)
            if isinstance(given, str):
                raise ValueError(f"{given!r} is neither a number, a list of numbers nor a .npy file")
        self._file = unquoted(os.fspath(given)) if isinstance(given, str | os.PathLike) else None
        if self._file:
            given = _from_file(Path(self._file).expanduser())
        elif isinstance(given, dict):
            given = _from_json(given)
        elif hasattr(given, "detach"):
            given = given.detach().cpu().numpy()
        self.is_typed = isinstance(given, np.ndarray | np.generic)
        self.array: Array = np.array(given, order="C")
        if not (is_float(self.array) or self.array.dtype.kind in "iubVUO") or not _holds_no_objects(self.array):
            raise ValueError("it must hold numbers or strings, in rows of equal length")
        if self.array.dtype.kind in "iuf":
            self.array = self.array.astype(self.array.dtype.newbyteorder("="), copy=False)
        self.array.flags.writeable = False

    def tensor(self, dtype: ir.DataType | None = None) -> ir.TensorProtocol:
        """Give the values in a type: by default their own, or float32, int64 or bool."""
        if dtype is None and self.array.dtype.kind in "UO":
            dtype = ir.DataType.STRING
        elif dtype is None:
            dtype = DTYPES["float32" if is_float(self.array) and not self.is_typed else self.array.dtype.name]
        return as_tensor(self.array, dtype)

    def python(self, arrays: dict[str, Any] | None) -> str:
        if self._file and arrays is None:
            return repr(self._file)
        if self.array.size > _LISTED_ELEMENTS and self.is_typed and self.array.dtype.kind not in "UO":
            if arrays is None:
                return "array_" + "x".join(map(str, self.array.shape))  # the person's variable
            arrays[name := f"values_{len(arrays)}"] = self.array
            return f"arrays[{name!r}]" + f".view({self.array.dtype.name!r})" * (self.array.dtype.kind == "V")
        listed = python_for(self.array.tolist())
        if not self._has_number_type:
            return listed
        return f"np.array({listed}, {self.array.dtype.name!r})" + f".reshape{self.array.shape}" * (not self.array.size)

    def json(self) -> Any:
        if not self._has_number_type:
            return (
                json_for(self.array.tolist()) if self.array.dtype.kind not in "UO" else {"values": self.array.tolist()}
            )
        head = {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}
        if self.array.size <= _LISTED_ELEMENTS:
            return head | {"values": json_for(self.array.ravel().tolist())}
        return head | {"base64": base64.b64encode(self.array.tobytes()).decode()}

    @property
    def _has_number_type(self) -> bool:
        return self.is_typed and self.array.dtype.kind not in "UO"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values) and self.json() == other.json()

    def __hash__(self) -> int:
        return hash(self.array.shape)


def as_values(given: Any) -> Values:
    """Take an array, a tensor, numbers, their text or a .npy file."""
    return given if isinstance(given, Values) else Values(given)


def as_tensor(array: Array, dtype: ir.DataType) -> ir.TensorProtocol:
    """Convert an array, and refuse to lose more than rounding."""
    if (dtype == ir.DataType.STRING) != (array.dtype.kind in "OUS"):
        raise EditError(f"{array.dtype.name} values can't be stored as {dtype_name(dtype)}.", code="bad-edit-argument")
    if dtype == ir.DataType.STRING:
        strings = [item if isinstance(item, bytes) else str(item).encode() for item in array.ravel()]
        return ir.StringTensor(strings, shape=ir.Shape(array.shape))
    with np.errstate(all="ignore"):
        converted = np.array(array, dtype.numpy(), order="C", copy=None)
        if converted.dtype != array.dtype:
            kept = np.isfinite(converted) == np.isfinite(array) if is_float(converted) else converted == array
            if not kept.all():
                raise EditError(f"{dtype_name(dtype)} can't hold {array[~kept].flat[0]}.", code="bad-edit-argument")
    return ir.Tensor(converted, dtype)


def dtype_from(given: Any) -> str:
    """Give NumPy's name for a type, however it is spelt."""
    text = np.dtype(given).name if isinstance(given, type | np.dtype) else str(getattr(given, "name", given))
    if (name := dtype_named(text) or text.strip().lower()) not in DTYPES:
        raise ValueError(f"{given!r} is no type; choose from float32, float16, int64, int32, bool and the like")
    return name


def _from_file(path: Path) -> Array:
    arrays = read_arrays(path)
    if isinstance(arrays, dict) and len(arrays) != 1:
        raise ValueError(f"{path.name} holds {len(arrays)} arrays, and one is needed")
    return next(iter(arrays.values())) if isinstance(arrays, dict) else arrays


def _from_json(stored: dict[str, Any]) -> Any:
    if not stored.keys() & {"dtype", "values"}:
        raise ValueError("it must be a number, a list or an array, not a dict")
    try:
        if "dtype" not in stored:
            return stored["values"]
        dtype = DTYPES[stored["dtype"]].numpy()
        if "base64" in stored:
            return np.frombuffer(base64.b64decode(stored["base64"], validate=True), dtype).reshape(stored["shape"])
        return np.array(stored["values"], dtype).reshape(stored["shape"])
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError("the stored array is damaged") from error


def _holds_no_objects(array: Array) -> bool:
    return array.dtype.kind != "O" or all(isinstance(item, str) for item in array.ravel())
