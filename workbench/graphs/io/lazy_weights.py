"""Large tensors, held by reference.

To onnx_ir a `Weight` looks like external data, so a model that holds them serializes to a small skeleton. The
checker, shape inference and Netron all work on that, and only saving reads the bytes.
"""

from __future__ import annotations

import itertools
import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.errors import LoadError
from workbench.graphs.traversal import all_graphs, all_nodes
from workbench.inputs.tensors import Array
from workbench.memory import is_memory_spared
from workbench.saving.open_files import holders

SMALL_BYTES = 1024
# Shape inference reads integer lists such as Split's sizes, so those stay in the skeleton for longer.
_SMALL_LIST_BYTES = 65536
_SAMPLE_BYTES = 512
_PIECE_BYTES = 4 << 20
_LARGE_MODEL_BYTES, _BYTES_ON_DISK = 30_000_000, 100_000  # in such a model, weights from this size go to a file

_keys = itertools.count()


class Weight(ir.ExternalTensor):
    """A tensor whose values are fetched when they are asked for."""

    def __init__(
        self,
        fetch: Callable[[], ir.TensorProtocol],
        like: ir.TensorProtocol,
        pieces: Callable[[], Iterator[Array]] | None = None,
    ) -> None:
        """``pieces`` yields the bytes in parts, so that saving doesn't need memory for the whole tensor."""
        # ONNX's checker takes a location that starts with "#" to be in memory, and looks for no file.
        location = f"#{next(_keys)}"
        super().__init__(location, None, None, like.dtype, shape=ir.Shape(like.shape.numpy()), name=like.name or "")
        self._fetch = fetch
        self._pieces = pieces

    def numpy(self) -> Array:
        array = self._fetch().numpy().view()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def tobytes(self) -> bytes:
        return self._fetch().tobytes()

    def tofile(self, file: Any) -> None:
        if self._pieces:
            for piece in self._pieces():
                file.write(piece.data)
        elif self.dtype.bitwidth < 8:
            file.write(self.tobytes())
        else:
            file.write(np.ascontiguousarray(self.numpy()).reshape(-1).view(np.uint8).data)


class WeightsFile:
    """A file of weights. It stays open, so replacing it on disk does no harm, and a write into it is noticed."""

    def __init__(self, path: Path, stream: Any = None) -> None:
        self.path = path
        self.stream: Any = stream or path.open("rb")
        weakref.finalize(self, self.stream.close)
        self._lock = threading.Lock()
        self._stamp = self._read_stamp()
        self.size = self._stamp[0]
        holders.add(self)

    def let_go_of(self, path: Path) -> None:
        """If that is the open file, go on with a temporary copy. One that was written into stays marked as changed."""
        with self._lock:
            if not os.path.samestat(os.fstat(self.stream.fileno()), path.stat()):
                return
            is_intact = self._read_stamp() == self._stamp
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, copy.close)
            with self.stream:
                self.stream.seek(0)
                shutil.copyfileobj(self.stream, copy)
            copy.flush()
            self.stream = copy
            if is_intact:
                self._stamp = self._read_stamp()

    def _read_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.stream.fileno())
        return status.st_size, status.st_mtime_ns

    def weight(self, offset: int, like: ir.TensorProtocol) -> Weight:
        """Return a lazy tensor for the bytes at ``offset``, with the name, type and shape of ``like``."""
        # A copy that keeps a file's size and time, as rsync --inplace can, still changes these bytes.
        with self._lock:
            self.stream.seek(offset)
            start = self.stream.read(min(like.nbytes, _SAMPLE_BYTES))
        return Weight(lambda: self.read(offset, like, start), like, lambda: self._pieces(offset, like.nbytes, start))

    def _pieces(self, offset: int, size: int, start: bytes) -> Iterator[Array]:
        for done in range(0, size, _PIECE_BYTES):
            yield self._bytes(offset + done, min(_PIECE_BYTES, size - done), b"" if done else start)

    def _bytes(self, offset: int, size: int, start: bytes) -> Array:
        data = np.empty(size, np.uint8)
        with self._lock:
            self.stream.seek(0, os.SEEK_END)  # drops buffered bytes, which would hide a write
            self.stream.seek(offset)
            self.stream.readinto(data.data)
            is_intact = self._read_stamp() == self._stamp
        if not is_intact or data[: len(start)].tobytes() != start:
            raise LoadError(
                f"{self.path} was changed after it was opened, so its weights are gone; load it again.",
                code="changed-file",
            )
        return data

    def read(self, offset: int, like: ir.TensorProtocol, start: bytes = b"") -> ir.TensorProtocol:
        """Read the tensor at ``offset``, whose first bytes are known to be ``start``."""
        data = self._bytes(offset, like.nbytes, start)
        shape = like.shape.numpy()
        if like.dtype.bitwidth < 8:
            packed = onnx.TensorProto(name=like.name, dims=shape, data_type=like.dtype, raw_data=data.tobytes())
            return ir.serde.deserialize_tensor(packed)
        return ir.Tensor(data.view(like.dtype.numpy()).reshape(shape), like.dtype, name=like.name)


def is_large(tensor: ir.TensorProtocol) -> bool:
    """Return whether a tensor is held by reference."""
    dtype, shape = tensor.dtype, tensor.shape.numpy()  # each is slow to ask for, and graphs have thousands of constants
    if dtype == ir.DataType.STRING:
        return False
    is_list = dtype == ir.DataType.INT64 and len(shape) == 1
    return math.prod(shape) * dtype.itemsize > (_SMALL_LIST_BYTES if is_list else SMALL_BYTES)


def converted(
    tensor: ir.TensorProtocol,
    dtype: ir.DataType,
    prepare: Callable[[Array], Array] = np.asarray,
    *,
    name: str | None = None,
) -> ir.TensorProtocol:
    """Return a tensor in another type. A large one is converted only when it is read."""
    name = name or tensor.name

    def fetch() -> ir.TensorProtocol:
        return ir.Tensor(np.asarray(prepare(tensor.numpy())).astype(dtype.numpy()), dtype, name=name)

    like = _stand_in(tensor, dtype, name)
    return Weight(fetch, like) if is_large(like) else fetch()


def replace_tensors(model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Put ``replace(tensor)`` in the place of every initializer and tensor attribute. Mutates the model."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is None:
                continue
            tensor = replace(value.const_value)
            if tensor is not value.const_value:
                value.const_value = tensor
    for node in all_nodes(model):
        for name, attribute in list(node.attributes.items()):
            if attribute.type != ir.AttributeType.TENSOR or attribute.is_ref():
                continue
            tensor = replace(attribute.value)
            if tensor is not attribute.value:
                node.attributes[name] = ir.AttrTensor(name, tensor)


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
    """Copy a model's weights, so that it no longer depends on a file or a PyTorch module. Mutates the model."""

    def copied(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING or isinstance(tensor, Weight):
            return tensor
        copy = ir.Tensor(tensor.numpy().copy(), tensor.dtype, name=tensor.name)
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
        return copy

    move_large_weights_to_disk(model)
    replace_tensors(model, copied)


def move_large_weights_to_disk(model: ir.Model) -> None:
    """If memory is to be spared, keep a large export's weights in a temporary file. Mutates the model."""
    if not is_memory_spared():
        return
    stored = ((value, value.const_value) for value in model.graph.initializers.values())
    values = {value: tensor for value, tensor in stored if tensor is not None and not isinstance(tensor, Weight)}
    large = {value: item for value, item in values.items() if item.nbytes > _BYTES_ON_DISK and item.dtype.bitwidth >= 8}
    if sum(tensor.nbytes for tensor in large.values()) < _LARGE_MODEL_BYTES:
        return
    stream, offsets = tempfile.TemporaryFile(), []  # noqa: SIM115
    for tensor in large.values():
        offsets.append(stream.tell())
        stream.write(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data)
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
    stream.flush()
    file = WeightsFile(Path("the export's copy of the weights"), stream)
    for (value, tensor), offset in zip(large.items(), offsets, strict=True):
        value.const_value = file.weight(offset, _stand_in(tensor, tensor.dtype, tensor.name))


def _stand_in(like: ir.TensorProtocol, dtype: ir.DataType, name: str | None) -> ir.TensorProtocol:
    """Return a tensor of the same shape that takes no memory."""
    return ir.Tensor(np.broadcast_to(np.zeros((), dtype.numpy()), like.shape.numpy()), dtype, name=name)
