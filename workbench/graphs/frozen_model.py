"""The onnx_ir model inside a `Graph`, as the rest of the library sees it."""

from __future__ import annotations

import copy
import gc
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Final, TypeVar

import onnx
import onnx_ir as ir

from workbench.errors import InputError, suggest
from workbench.graphs.io import protos
from workbench.graphs.io.hashes import computation_hash
from workbench.graphs.io.lazy_weights import hold_by_reference
from workbench.graphs.io.packed import PackedModel
from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_nodes, all_values

Found = TypeVar("Found")

# A node takes about 3 KB as Python objects. Older edited models are packed, so that a long history stays small.
_MOST_UNPACKED_NODES = 16_000
_FEWEST_UNPACKED_MODELS = 3
_NODES_BETWEEN_COLLECTIONS = 12_000


class FrozenModel:
    """An onnx_ir model that nobody changes any more, so that lookups in it can be cached.

    Attributes:
        weights: Its large tensors, by their location in the `skeleton`.
    """

    def __init__(self, model: ir.Model, *, may_pack: bool = False) -> None:
        """With ``may_pack``, the model is kept as bytes while others are in use, so it must survive serializing."""
        self.weights: Final = hold_by_reference(model)
        self._model: ir.Model | None = model
        self._in_use_elsewhere = weakref.ref(model)
        self._packed: PackedModel | None = None
        self._lookups: dict[Callable[[ir.Model], Any], Any] = {}
        self._size = sum(1 for _ in all_nodes(model)) if may_pack else None
        if self._size is not None:
            _recent.use(self, self._size)

    @property
    def model(self) -> ir.Model:
        """The model. Read it freely; to change anything, take an `editable_copy`."""
        if self._size is None:
            assert self._model is not None
            return self._model
        with _recent.lock:
            model = self._model or self._in_use_elsewhere()
            if model is None:
                assert self._packed is not None
                model = self._packed.unpack(self.weights)
                self._in_use_elsewhere = weakref.ref(model)
            self._model = model
            _recent.use(self, self._size)
            return model

    def lookup(self, find: Callable[[ir.Model], Found]) -> Found:
        """Return ``find(model)``. The result is kept for as long as the model isn't packed."""
        lookups, model = self._lookups, self.model
        if find not in lookups:
            lookups[find] = find(model)
        found: Found = lookups[find]
        return found

    def pack(self, similar: PackedModel | None) -> PackedModel:
        """Let go of the model's Python objects. `model` brings them back."""
        self._packed = self._packed or PackedModel.of(self.skeleton(), similar)
        self._model, self._lookups = None, {}
        return self._packed

    @property
    def nodes(self) -> Mapping[str, ir.Node]:
        """Every node by name, including those in subgraphs and functions."""
        return self.lookup(_nodes_by_name)

    @property
    def values(self) -> Mapping[str, ir.Value]:
        """Every input, weight and node output by name."""
        return self.lookup(_values_by_name)

    @cached_property
    def computation_hash(self) -> str:
        """A hash of the nodes, weights and inputs, which saving and loading leave the same."""
        return computation_hash(self.skeleton(), self.weights)

    @cached_property
    def float_types(self) -> frozenset[str]:
        """NumPy's names for the floating-point types that occur in the model."""
        dtypes = {value.dtype for value in all_values(self.model)}
        return frozenset(dtype.numpy().name for dtype in dtypes if dtype and dtype.is_floating_point())

    @property
    def stored_tensors(self) -> list[ir.TensorProtocol]:
        """The tensors of all initializers and Constant nodes, small ones included."""
        tensors = map(stored_tensor, self.values.values())
        return [tensor for tensor in tensors if tensor is not None]

    @property
    def weight_bytes(self) -> int:
        """The size of the large tensors together."""
        return sum(weight.nbytes for weight in self.weights.values())

    def node(self, name: str) -> ir.Node:
        """Return the node of that name, or raise InputError with similar names."""
        if name not in self.nodes:
            raise InputError(f"No node is named {name!r}. {suggest(name, self.nodes)}", code="unknown-name")
        return self.nodes[name]

    def value(self, name: str) -> ir.Value:
        """Return the tensor of that name, or raise InputError with similar names."""
        if name not in self.values:
            raise InputError(f"No tensor is named {name!r}. {suggest(name, self.values)}", code="unknown-name")
        return self.values[name]

    def skeleton(self) -> onnx.ModelProto:
        """Serialize the model with references in place of its large tensors."""
        model = self._model  # packed before it is let go, so one of the two is there
        if model is None:
            assert self._packed is not None
            return self._packed.skeleton()
        return protos.serialize(model)

    def editable_copy(self) -> ir.Model:
        """Return a copy that can be changed. It shares its weights with this model."""
        model = self.model.clone()
        for value in all_values(model):
            # Clones share their type objects, and setting `value.dtype` writes into those.
            if isinstance(value.type, ir.TensorType):
                value.type = ir.TensorType(value.type.dtype, denotation=value.type.denotation)
            elif value.type is not None:
                value.type = copy.deepcopy(value.type)
        return model


class _RecentModels:
    """The models that may be packed and are not, the one used last at the end."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._sizes: weakref.WeakKeyDictionary[FrozenModel, int] = weakref.WeakKeyDictionary()
        self._last_packed: PackedModel | None = None
        self._dropped_nodes = 0

    def use(self, frozen: FrozenModel, size: int) -> None:
        """Note that a model is in use, and pack the oldest ones if there are too many."""
        with self.lock:
            was_unpacked = self._sizes.pop(frozen, None) is not None
            self._sizes[frozen] = size
            if was_unpacked:
                return
            for oldest in list(self._sizes)[:-_FEWEST_UNPACKED_MODELS]:
                if sum(self._sizes.values()) <= _MOST_UNPACKED_NODES:
                    break
                self._last_packed = oldest.pack(self._last_packed)
                self._dropped_nodes += self._sizes.pop(oldest)
            # Nodes refer to each other, so only a full collection frees them. Python makes those too seldom.
            if self._dropped_nodes > _NODES_BETWEEN_COLLECTIONS:
                self._dropped_nodes = 0
                gc.collect()


_recent = _RecentModels()


def _nodes_by_name(model: ir.Model) -> Mapping[str, ir.Node]:
    return {node.name or "": node for node in all_nodes(model)}


def _values_by_name(model: ir.Model) -> Mapping[str, ir.Value]:
    return {value.name or "": value for value in all_values(model)}
