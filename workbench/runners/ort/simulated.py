"""Simulating half precision on a CPU. ONNX Runtime alone would compute it in fp32, and hide every overflow."""

from __future__ import annotations

import dataclasses
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from workbench.edits.opsets import InlineFunctions
from workbench.files import StrPath
from workbench.graphs.formats.dtypes import HALF_TYPES
from workbench.graphs.graph import Graph, ir_of, precision_of
from workbench.graphs.io.lazy_weights import converted, replace_tensors
from workbench.graphs.traversal import all_nodes, all_values
from workbench.runners.ort.execution import ROUNDING_MARK, Execution
from workbench.runners.ort.onnx_runtime import OnnxRuntime
from workbench.runners.ort.splicer import Splicer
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
        precision = precision_of(self._execution.graph)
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
    splicer = Splicer(model, "round")
    for node in list(all_nodes(model)):
        _widen_type_attributes(node)
        if node.op_type == "Constant":
            continue
        for value in node.outputs:
            if isinstance(value.type, ir.TensorType) and value.type.dtype in HALF_TYPES and value.name:
                half, _ = splicer.cast_after(node, value, value.type.dtype, _FP32)
                half.meta[ROUNDING_MARK] = True
    for value in all_values(model):
        if value.type is not None and value.dtype in HALF_TYPES and not value.meta.get(ROUNDING_MARK):
            value.type = _with_fp32_elements(value.type)
    replace_tensors(model, lambda tensor: converted(tensor, _FP32) if tensor.dtype in HALF_TYPES else tensor)


def _widen_type_attributes(node: ir.Node) -> None:
    for name in _TYPE_ATTRIBUTES:
        attribute = node.attributes.get(name)
        if attribute and attribute.type == ir.AttributeType.INT and attribute.value in HALF_TYPES:
            node.attributes[name] = ir.AttrInt64(name, _FP32)


def _with_fp32_elements(kind: Any) -> Any:
    """Return the same tensor, sequence or optional type, with fp32 as its element type."""
    inner = kind.elem_type
    return type(kind)(_FP32 if isinstance(inner, ir.DataType) else _with_fp32_elements(inner))
