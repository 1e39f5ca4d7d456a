"""The onnx_ir model inside a `Graph`, as the rest of the library sees it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Final

import onnx
import onnx_ir as ir

from workbench.errors import InputError, suggest
from workbench.graphs.io import protos
from workbench.graphs.io.lazy_weights import hold_by_reference
from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_nodes, all_values


class FrozenModel:
    """An onnx_ir model that nobody changes any more, so that lookups in it can be cached.

    Attributes:
        model: The model. Read it freely; to change anything, take an `editable_copy`.
        weights: Its large tensors, by their location in the `skeleton`.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model: Final = model
        self.weights: Final = hold_by_reference(model)

    @cached_property
    def nodes(self) -> Mapping[str, ir.Node]:
        """Every node by name, including those in subgraphs and functions."""
        return {node.name or "": node for node in all_nodes(self.model)}

    @cached_property
    def values(self) -> Mapping[str, ir.Value]:
        """Every input, weight and node output by name."""
        return {value.name or "": value for value in all_values(self.model)}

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
        return protos.serialize(self.model)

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
