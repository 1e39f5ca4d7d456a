"""Sparse tensors, which onnx_ir would drop. They look dense until they are saved."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from workbench.errors import LoadError
from workbench.graphs.io.lazy_weights import Weight
from workbench.graphs.traversal import proto_parts

_LOCATION = "#sparse"


class SparseWeight(Weight):
    """A weight that keeps its sparse form."""

    def __init__(self, stored: onnx.SparseTensorProto, like: ir.TensorProtocol) -> None:
        super().__init__(self._dense, like)
        self.stored = stored

    def _dense(self) -> ir.TensorProtocol:
        values, indices = map(onnx.numpy_helper.to_array, (self.stored.values, self.stored.indices))
        dense = np.zeros(tuple(self.stored.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return ir.Tensor(dense, self.dtype)


def take_sparse(model: onnx.ModelProto) -> dict[str, onnx.SparseTensorProto]:
    """Replace sparse tensors by dense placeholders, and return the originals by location. Mutates the model."""
    taken: dict[str, onnx.SparseTensorProto] = {}

    def stand_in(sparse: onnx.SparseTensorProto, dense: onnx.TensorProto) -> None:
        if sparse.values.external_data or sparse.indices.external_data:
            raise LoadError(
                f"The sparse tensor {sparse.values.name} is external data, which can't be kept.",
                code="unsupported-source",
            )
        location = f"{_LOCATION}{len(taken)}"
        taken[location] = onnx.SparseTensorProto.FromString(sparse.SerializeToString())
        dense.name = sparse.values.name
        dense.data_type = sparse.values.data_type
        dense.data_location = dense.EXTERNAL
        dense.dims.extend(sparse.dims)
        dense.external_data.add(key="location", value=location)

    for part in proto_parts(model):
        if isinstance(part, onnx.GraphProto):
            for sparse in part.sparse_initializer:
                stand_in(sparse, part.initializer.add())
            part.ClearField("sparse_initializer")
        for attribute in (item for node in part.node if node.op_type == "Constant" for item in node.attribute):
            if attribute.HasField("sparse_tensor"):
                stand_in(attribute.sparse_tensor, attribute.t)
                attribute.ClearField("sparse_tensor")
                attribute.name = "value"
                attribute.type = attribute.TENSOR
    return taken


def restore_sparse(skeleton: onnx.ModelProto, weights: dict[str, Weight]) -> None:
    """Undo `take_sparse`. Mutates the skeleton."""
    stored = {place: weight.stored for place, weight in weights.items() if isinstance(weight, SparseWeight)}
    if not stored:
        return
    for part in proto_parts(skeleton):
        if isinstance(part, onnx.GraphProto):
            _restore_initializers(part, stored)
        for node in part.node:
            for attribute in node.attribute:
                sparse = _sparse_form(attribute.t, stored) if attribute.HasField("t") else None
                if sparse:
                    attribute.CopyFrom(onnx.helper.make_attribute("sparse_value", sparse))


def _restore_initializers(graph: onnx.GraphProto, stored: dict[str, onnx.SparseTensorProto]) -> None:
    for index in reversed(range(len(graph.initializer))):
        sparse = _sparse_form(graph.initializer[index], stored)
        if sparse:
            graph.sparse_initializer.append(sparse)
            graph.sparse_initializer[-1].values.name = graph.initializer.pop(index).name
    names = {sparse.values.name for sparse in graph.sparse_initializer}
    for index in reversed(range(len(graph.value_info))):
        if graph.value_info[index].name in names:
            del graph.value_info[index]


def _sparse_form(tensor: onnx.TensorProto, stored: dict[str, onnx.SparseTensorProto]) -> onnx.SparseTensorProto | None:
    return next((stored.get(entry.value) for entry in tensor.external_data if entry.key == "location"), None)
