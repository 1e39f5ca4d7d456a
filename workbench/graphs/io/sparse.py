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
    """Put dense stand-ins in the place of sparse tensors, and return those by location. Mutates the model."""
    taken: dict[str, onnx.SparseTensorProto] = {}

    def stand_in(sparse: onnx.SparseTensorProto, dense: onnx.TensorProto) -> None:
        if sparse.values.external_data or sparse.indices.external_data:
            raise LoadError(
                f"The sparse tensor {sparse.values.name} is external data, which can't be kept.",
                code="unsupported-source",
            )
        location = f"{_LOCATION}{len(taken)}"
        taken[location] = onnx.SparseTensorProto.FromString(sparse.SerializeToString())
        dense.name, dense.data_type, dense.data_location = sparse.values.name, sparse.values.data_type, dense.EXTERNAL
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
                attribute.name, attribute.type = "value", attribute.TENSOR
    return taken


def restore_sparse(skeleton: onnx.ModelProto, weights: dict[str, Weight]) -> None:
    """Undo `take_sparse`. Mutates the skeleton."""
    stored = {place: weight.stored for place, weight in weights.items() if isinstance(weight, SparseWeight)}

    def sparse_form(tensor: onnx.TensorProto) -> onnx.SparseTensorProto | None:
        return next((stored.get(entry.value) for entry in tensor.external_data if entry.key == "location"), None)

    for part in proto_parts(skeleton) if stored else ():
        if isinstance(part, onnx.GraphProto):
            for index in reversed(range(len(part.initializer))):
                if sparse := sparse_form(part.initializer[index]):
                    part.sparse_initializer.append(sparse)
                    part.sparse_initializer[-1].values.name = part.initializer.pop(index).name
            names = {sparse.values.name for sparse in part.sparse_initializer}
            for index in reversed([index for index, info in enumerate(part.value_info) if info.name in names]):
                del part.value_info[index]
        for attribute in (item for node in part.node for item in node.attribute if item.HasField("t")):
            if sparse := sparse_form(attribute.t):
                attribute.CopyFrom(onnx.helper.make_attribute("sparse_value", sparse))
