"""Simulating half precision on a CPU. ONNX Runtime alone would compute it in fp32, and hide every overflow."""

from __future__ import annotations

import dataclasses
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from workbench.edits.opsets import InlineFunctions
from workbench.files import StrPath
from workbench.graphs.dtypes import HALF_TYPES
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.io.lazy_weights import converted, replace_tensors
from workbench.graphs.naming import FreshNames
from workbench.graphs.traversal import all_nodes, all_values
from workbench.number_formats import precision_label
from workbench.runners.ort.execution import ROUNDING_MARK, Execution
from workbench.runners.ort.onnx_runtime import OnnxRuntime
from workbench.runners.runner import RunnerFacts

_FP32 = ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class Simulated(OnnxRuntime):
    """Runs a graph's fp16 and bf16 nodes in fp32, and rounds each output as half precision would.

    It predicts risk, not an engine's output: TensorRT fuses nodes and chooses its own accumulators.
    """

    def __init__(self, graph: Graph | StrPath) -> None:
        super().__init__(graph)
        self._execution = _simulating(self._execution)

    @property
    def label(self) -> str:
        precision = precision_label(ir_of(self._execution.graph).float_types)
        return f"simulated {precision} (ONNX Runtime {ort.__version__}, CPU)"

    def _facts(self) -> RunnerFacts:
        return dataclasses.replace(super()._facts(), has_real_speed=False)


def _simulating(execution: Execution) -> Execution:
    """Return an execution of the same graph that computes in fp32 and rounds to half precision."""
    graph = execution.graph
    values = ir_of(graph).values.values()
    half_types = {value.name: value.dtype.numpy() for value in values if value.dtype and value.dtype in HALF_TYPES}
    if ir_of(graph).model.functions:
        graph = graph.apply(InlineFunctions())
    model = ir_of(graph).editable_copy()
    _widen(model)
    return dataclasses.replace(execution, executed=Graph(model, graph.name), simulated_types=half_types)


def _widen(model: ir.Model) -> None:
    """Turn all half precision into fp32, with a Cast to half and back after each node. Mutates the model."""
    tensor_names = FreshNames(value.name for value in all_values(model))
    node_names = FreshNames(node.name for node in all_nodes(model))
    for node in list(all_nodes(model)):
        _widen_type_attributes(node)
        if node.op_type == "Constant":
            continue
        for value in node.outputs:
            if isinstance(value.type, ir.TensorType) and value.type.dtype in HALF_TYPES and value.name:
                _round_after(node, value, value.type.dtype, tensor_names, node_names)
    for value in all_values(model):
        if value.type is not None and value.dtype in HALF_TYPES and not value.meta.get(ROUNDING_MARK):
            value.type = _with_fp32_elements(value.type)
    replace_tensors(model, lambda tensor: converted(tensor, _FP32) if tensor.dtype in HALF_TYPES else tensor)


def _widen_type_attributes(node: ir.Node) -> None:
    for name in _TYPE_ATTRIBUTES:
        attribute = node.attributes.get(name)
        if attribute and attribute.type == ir.AttributeType.INT and attribute.value in HALF_TYPES:
            node.attributes[name] = ir.AttrInt64(name, _FP32)


def _round_after(
    node: ir.Node, value: ir.Value, dtype: ir.DataType, tensor_names: FreshNames, node_names: FreshNames
) -> None:
    """Cast a node's output to ``dtype`` and back to fp32. The rounded value takes over its name and its readers."""
    half = ir.Value(name=tensor_names.like(f"{value.name}_half"), type=ir.TensorType(dtype))
    half.meta[ROUNDING_MARK] = True
    rounded = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    value.name = tensor_names.like(f"{value.name}_exact")
    node.append(
        ir.node("Cast", [source], {"to": int(to)}, outputs=[result], name=node_names.like(f"{node.name}/round"))
        for source, to, result in ((value, dtype, half), (half, _FP32, rounded))
    )


def _with_fp32_elements(kind: Any) -> Any:
    """Return the same tensor, sequence or optional type, with fp32 as its element type."""
    inner = kind.elem_type
    return type(kind)(_FP32 if isinstance(inner, ir.DataType) else _with_fp32_elements(inner))
