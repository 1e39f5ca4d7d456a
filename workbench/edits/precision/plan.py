"""Which inputs and results of each node can take half precision."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from workbench.edits.precision.exact_nodes import exact_inputs, exact_nodes
from workbench.graphs.dtypes import short_name
from workbench.graphs.operators import opset_of, schema_of
from workbench.graphs.traversal import all_nodes, subgraphs_of

FULL = ir.DataType.FLOAT
TAKE_ANY_TYPE = ("Shape", "Size", "Cast")
FOLLOW_READERS = ("Cast", "ConstantOfShape")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")


@dataclass(frozen=True)
class Slots:
    """The places of the inputs and of the results that change their type together."""

    inputs: Collection[int] = ()
    outputs: Collection[int] = ()


class HalfPlan:
    """The nodes of a sorted and typed model that compute in fp32. Constants, casts and If or Loop nodes don't count.

    Attributes:
        slots: Those that can be converted.
        fixed: The others, with the reason.
        lacking: Those of the others whose operator doesn't take the type.
        exact: All that feed sizes, indices or positions.
    """

    def __init__(self, model: ir.Model, dtype: ir.DataType) -> None:
        self._model, self._dtype = model, dtype
        self.slots: dict[ir.Node, Slots] = {}
        self.fixed: dict[ir.Node, str] = {}
        self.lacking: list[ir.Node] = []
        self.exact = exact_nodes(model)
        for node in filter(_computes_in_fp32, all_nodes(model)):
            if reason := self.exact.get(node) or _obstacle(node):
                self.fixed[node] = reason
            elif (schema := schema_of(node.op_type, node.domain, opset_of(model, node.domain))) is None:
                self.fixed[node] = f"Nothing says which types {node.op_type} takes."
            elif slots := self._slots(node, schema):
                self.slots[node] = slots
            else:
                self.fixed[node] = f"{node.op_type} has no {short_name(dtype)} form at opset {opset_of(model)}."
                self.lacking.append(node)

    def _slots(self, node: ir.Node, schema: onnx.defs.OpSchema) -> Slots | None:
        half = f"tensor({self._dtype.name.lower()})"
        allowed = {item.type_param_str for item in schema.type_constraints if half in item.allowed_type_strs}
        reads, results = _float_places(node.inputs, schema.inputs), _float_places(node.outputs, schema.outputs)
        inputs = {place: kind for place, kind in reads.items() if place not in exact_inputs(node)}
        # A result of a type of its own, such as a norm's statistics, is set by an attribute and stays.
        outputs = [place for place, kind in results.items() if kind in inputs.values()]
        if not inputs or not allowed.issuperset(inputs.values()) or (0 in results and 0 not in outputs):
            return None
        return Slots(list(inputs), outputs)


def _computes_in_fp32(node: ir.Node) -> bool:
    if subgraphs_of(node) or (not node.domain and node.op_type in ("Constant", *TAKE_ANY_TYPE, *FOLLOW_READERS)):
        return False
    data = [value for place, value in enumerate(node.inputs) if place not in exact_inputs(node)]
    return any(value is not None and value.dtype == FULL for value in (*data, *node.outputs))


def _obstacle(node: ir.Node) -> str | None:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if node.op_type in _QUANTIZERS or any(maker.op_type == "DequantizeLinear" for maker in node.predecessors()):
        return "It is quantized, and a cast would come between it and its scales."
    if any(value.type is None for value in values):
        return "The type of one of its tensors is unknown."
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return "It works on a sequence or an optional."
    return None


def _float_places(
    values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> dict[int, str]:
    """Give the schema's name for the type of each fp32 value. The last parameter may repeat."""
    return {
        place: formals[min(place, len(formals) - 1)].type_str
        for place, value in enumerate(values)
        if formals and value is not None and value.dtype == FULL
    }
