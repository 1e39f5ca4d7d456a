"""Half precision on a CPU. ONNX Runtime alone would compute it in fp32, and hide every overflow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from workbench.edits.opsets import InlineFunctions
from workbench.files import StrPath
from workbench.graphs.dtypes import HALF_TYPES
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.io.lazy_weights import converted, replace_tensors
from workbench.graphs.naming import FreshNames
from workbench.graphs.traversal import all_nodes, all_values
from workbench.inputs.tensors import Array
from workbench.number_formats import precision_label
from workbench.runners.ort.onnx_runtime import OnnxRuntime

_FULL = ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class Simulated(OnnxRuntime):
    """Runs a graph's fp16 and bf16 nodes in fp32, and rounds each result as half precision would.

    It predicts risk, not an engine's output: TensorRT fuses nodes and chooses its own accumulators.
    """

    _has_real_speed = False

    def __init__(self, graph: Graph | StrPath) -> None:
        super().__init__(graph)
        values = ir_of(self._graph).values.values()
        self._halves = {
            value.name: value.dtype.numpy() for value in values if value.dtype and value.dtype in HALF_TYPES
        }
        inlined = self._graph.apply(InlineFunctions()) if ir_of(self._graph).model.functions else self._graph
        self._executed = Graph(_widened(ir_of(inlined).editable_copy()), inlined.name)

    @property
    def label(self) -> str:
        return f"simulated {precision_label(self._dtypes())} (ONNX Runtime {ort.__version__}, CPU)"

    def _as_fed(self, name: str, array: Array) -> Array:
        with np.errstate(over="ignore"):
            return array.astype(self._halves[name]).astype(np.float32) if name in self._halves else array

    def _as_outputs(self, results: Mapping[str, Any]) -> dict[str, Array]:
        outputs = super()._as_outputs(results)
        return {name: array.astype(self._halves.get(name, array.dtype), copy=False) for name, array in outputs.items()}


def _widened(model: ir.Model) -> ir.Model:
    """Make all half precision fp32, with a Cast there and back after each node. Mutates the model."""
    tensors, nodes = FreshNames(v.name for v in all_values(model)), FreshNames(node.name for node in all_nodes(model))
    for node in list(all_nodes(model)):
        rounded = [(value, value.dtype) for value in node.outputs if isinstance(value.type, ir.TensorType)]
        for name in _TYPE_ATTRIBUTES:
            if (
                (attribute := node.attributes.get(name))
                and attribute.type == ir.AttributeType.INT
                and attribute.value in HALF_TYPES
            ):
                node.attributes[name] = ir.AttrInt64(name, _FULL)
        for value, dtype in rounded if node.op_type != "Constant" else ():
            if dtype is not None and dtype in HALF_TYPES and value.name:
                _round_after(node, value, dtype, tensors, nodes)
    for value in all_values(model):
        if value.type is not None and value.dtype in HALF_TYPES and not value.meta.get("rounds"):
            value.type = _full(value.type)
    replace_tensors(model, lambda tensor: converted(tensor, _FULL) if tensor.dtype in HALF_TYPES else tensor)
    return model


def _round_after(node: ir.Node, value: ir.Value, dtype: ir.DataType, tensors: FreshNames, nodes: FreshNames) -> None:
    half = ir.Value(name=tensors.like(f"{value.name}_half"), type=ir.TensorType(dtype))
    half.meta["rounds"] = True
    rounded = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    value.name = tensors.like(f"{value.name}_exact")
    node.append(
        ir.node("Cast", [source], {"to": int(to)}, outputs=[result], name=nodes.like(f"{node.name}/round"))
        for source, to, result in ((value, dtype, half), (half, _FULL, rounded))
    )


def _full(kind: Any) -> Any:
    inner = kind.elem_type
    return type(kind)(_FULL if isinstance(inner, ir.DataType) else _full(inner))
