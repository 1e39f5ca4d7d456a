"""The description of a tensor that models, graphs and engines share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Dimension = int | str | None


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's name, element type and shape. A dynamic dimension is a name or None; an unknown rank is None."""

    name: str
    dtype: str
    shape: tuple[Dimension, ...] | None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} {format_shape(self.shape)}"

    @property
    def sizes(self) -> str:
        """The shape in short, as ``1×3×224×224``."""
        if self.shape is None:
            return "?"
        return "×".join("?" if size is None else str(size) for size in self.shape) or "scalar"

    def accepts(self, shape: Sequence[int]) -> bool:
        """Return whether an array of that shape fits."""
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(own == size for own, size in pairs if isinstance(own, int))


def format_shape(shape: Sequence[Dimension] | None) -> str:
    """Write a shape as ``[batch, 3, 224, 224]``."""
    if shape is None:
        return "[unknown shape]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def is_float(array: Array) -> bool:
    """Return whether an array is floating-point, which includes bfloat16 and the 8-bit float types."""
    return "float" in array.dtype.name


def is_number_type(dtype: str) -> bool:
    """Return whether a type holds numbers or booleans, and not strings, sequences or maps."""
    return dtype.startswith(("float", "bfloat", "int", "uint", "bool"))
