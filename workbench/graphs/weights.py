"""Large tensors, held by reference.

To onnx_ir a `Weight` looks like external data, so a model that holds them serializes to a small skeleton. The
checker, shape inference and Netron all work on that, and only saving reads the bytes.
"""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.errors import LoadError
from workbench.graphs.walking import all_graphs, all_nodes
from workbench.inputs.tensors import Array

SMALL_BYTES = 1024
# Shape inference reads integer lists such as Split's sizes, so those stay in the skeleton for longer.
_SMALL_LIST_BYTES = 65536

_keys = itertools.count()


class Weight(ir.ExternalTensor):
    """A tensor whose values are fetched when they are asked for."""

    def __init__(self, fetch: Callable[[], ir.TensorProtocol], like: ir.TensorProtocol) -> None:
        # ONNX's checker takes a location that starts with "#" to be in memory, and looks for no file.
        location, shape = f"#{next(_keys)}", ir.Shape(like.shape.numpy())
        super().__init__(location, None, None, like.dtype, shape=shape, name=like.name or "")
        self._fetch = fetch

    def numpy(self) -> Array:
        array = self._fetch().numpy().view()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def tobytes(self) -> bytes:
        return self._fetch().tobytes()

    def tofile(self, file: Any) -> None:
        if self.dtype.bitwidth < 8:
            file.write(self.tobytes())
        else:
            file.write(np.ascontiguousarray(self.numpy()).reshape(-1).view(np.uint8).data)


class WeightsFile:
    """A file that stays open, so that its bytes outlive a rename over it, and that notices a write into it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._stamp = self._read_stamp()
        self.size = self._stamp[0]

    def _read_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def weight(self, offset: int, like: ir.TensorProtocol) -> Weight:
        """Refer to the tensor that starts at ``offset``."""
        return Weight(lambda: self.read(offset, like), like)

    def read(self, offset: int, like: ir.TensorProtocol) -> ir.TensorProtocol:
        """Read the tensor that starts at ``offset``."""
        data = np.empty(like.nbytes, np.uint8)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(data.data)
        if self._read_stamp() != self._stamp:
            raise LoadError(f"{self.path} was changed after it was opened, so its weights are gone; load it again.")
        shape = like.shape.numpy()
        if like.dtype.bitwidth < 8:
            packed = onnx.TensorProto(name=like.name, dims=shape, data_type=like.dtype, raw_data=data.tobytes())
            return ir.serde.deserialize_tensor(packed)
        return ir.Tensor(data.view(like.dtype.numpy()).reshape(shape), like.dtype, name=like.name)


def is_large(tensor: ir.TensorProtocol) -> bool:
    """Tell whether a tensor is held by reference."""
    if tensor.dtype == ir.DataType.STRING:
        return False
    is_list = tensor.dtype == ir.DataType.INT64 and len(tensor.shape) == 1
    return tensor.nbytes > (_SMALL_LIST_BYTES if is_list else SMALL_BYTES)


def replace_tensors(model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Put ``replace(tensor)`` in the place of every initializer and tensor attribute. Mutates the model."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
    for node in all_nodes(model):
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                node.attributes[name] = ir.AttrTensor(name, replace(attribute.as_tensor()))


def hold_by_reference(model: ir.Model) -> dict[str, Weight]:
    """Make every large tensor a `Weight`, and return them by their location in the skeleton. Mutates the model."""
    weights: dict[str, Weight] = {}

    def hold(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, Weight) and not is_large(tensor):
            return tensor
        weight = tensor if isinstance(tensor, Weight) else Weight(lambda: tensor, tensor)
        weights[str(weight.location)] = weight
        return weight

    replace_tensors(model, hold)
    return weights


def copy_weights(model: ir.Model) -> None:
    """Give a model weights of its own, in place of a file's or of a live PyTorch module's. Mutates the model."""

    def copied(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING:
            return tensor
        copy = ir.Tensor(tensor.numpy().copy(), tensor.dtype, name=tensor.name)
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
        return copy

    replace_tensors(model, copied)
