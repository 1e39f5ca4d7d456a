"""Arrays and number types as the arguments of edits."""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.edits.arguments.literals import Argument, json_for, python_for
from workbench.errors import EditError
from workbench.files import as_path
from workbench.graphs.formats.dtypes import DTYPES, dtype_name
from workbench.inputs.array_files import SUFFIXES, read_arrays
from workbench.inputs.parsing import dtype_named, parse_literal, unquoted
from workbench.inputs.tensors import Array, is_float
from workbench.number_formats import FP32

_LISTED_ELEMENTS = 64


class Values(Argument):
    """A copy of an array. One made from Python's numbers has no type of its own, and takes the one that fits."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, str) and not unquoted(given).lower().endswith(SUFFIXES):
            given = parse_literal(given)
            if isinstance(given, str):
                raise ValueError(f"{given!r} is neither a number, a list of numbers nor a .npy file")
        self._file = unquoted(os.fspath(given)) if isinstance(given, str | os.PathLike) else None
        if self._file:
            given = _from_file(as_path(self._file))
        elif isinstance(given, dict):
            given = _from_json(given)
        elif hasattr(given, "detach"):
            given = given.detach().cpu().numpy()
        self.is_typed = isinstance(given, np.ndarray | np.generic)
        self.array = _read_only_copy(given)

    def tensor(self, dtype: ir.DataType | None = None) -> ir.TensorProtocol:
        """Return the values in a type: by default their own, or float32, int64 or bool."""
        return as_tensor(self.array, self._default_type() if dtype is None else dtype)

    def python(self, arrays: dict[str, Any] | None) -> str:
        if self._file and arrays is None:
            return repr(self._file)
        if not self._has_number_type:
            return python_for(self.array.tolist())
        if self.array.size <= _LISTED_ELEMENTS:
            call = f"np.array({python_for(self.array.tolist())}, {self.array.dtype.name!r})"
            return call if self.array.size else f"{call}.reshape{self.array.shape}"
        if arrays is None:
            return "array_" + "x".join(map(str, self.array.shape))  # stands for the user's variable
        name = f"values_{len(arrays)}"
        arrays[name] = self.array
        if self.array.dtype.kind == "V":  # a .npz file loses types such as bfloat16
            return f"arrays[{name!r}].view({self.array.dtype.name!r})"
        return f"arrays[{name!r}]"

    def json(self) -> Any:
        if self._holds_text:
            return {"values": self.array.tolist()}
        if not self.is_typed:
            return json_for(self.array.tolist())
        head = {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}
        if self.array.size <= _LISTED_ELEMENTS:
            return head | {"values": json_for(self.array.ravel().tolist())}
        return head | {"base64": base64.b64encode(self.array.tobytes()).decode()}

    def _default_type(self) -> ir.DataType:
        if self._holds_text:
            return ir.DataType.STRING
        if is_float(self.array) and not self.is_typed:
            return DTYPES[FP32.name]
        return DTYPES[self.array.dtype.name]

    @property
    def _holds_text(self) -> bool:
        return self.array.dtype.kind in "UO"

    @property
    def _has_number_type(self) -> bool:
        return self.is_typed and not self._holds_text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values) and self.json() == other.json()

    def __hash__(self) -> int:
        return hash(self.array.shape)


def as_values(given: Any) -> Values:
    """Make `Values` from an array, a tensor, numbers, numbers as text, or a .npy file."""
    return given if isinstance(given, Values) else Values(given)


def as_tensor(array: Array, dtype: ir.DataType) -> ir.TensorProtocol:
    """Convert an array to a tensor of a type. Raises EditError if that would do more than round."""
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
    """Return NumPy's name for a type that is given as a type object or by any of its names."""
    text = np.dtype(given).name if isinstance(given, type | np.dtype) else str(getattr(given, "name", given))
    name = dtype_named(text) or text.strip().lower()
    if name not in DTYPES:
        raise ValueError(f"{given!r} is not a type; choose from float32, float16, int64, int32, bool and the like")
    return name


def _read_only_copy(given: Any) -> Array:
    array: Array = np.array(given, order="C")
    has_known_kind = is_float(array) or array.dtype.kind in "iubVUO"
    if not has_known_kind or _holds_objects(array):
        raise ValueError("it must hold numbers or strings, in rows of equal length")
    if array.dtype.kind in "iuf":
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    array.flags.writeable = False
    return array


def _from_file(path: Path) -> Array:
    arrays = read_arrays(path)
    if not isinstance(arrays, dict):
        return arrays
    if len(arrays) != 1:
        raise ValueError(f"{path.name} holds {len(arrays)} arrays, and one is needed")
    return next(iter(arrays.values()))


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


def _holds_objects(array: Array) -> bool:
    return array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.ravel())
