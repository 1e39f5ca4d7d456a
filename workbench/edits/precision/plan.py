"""Which inputs and outputs of each node can be converted to half precision."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx
import onnx_ir as ir

from workbench.edits.precision.exact_nodes import exact_inputs, exact_nodes
from workbench.graphs.formats.dtypes import short_name
from workbench.graphs.operators import opset_of, schema_of
from workbench.graphs.traversal import all_nodes, subgraphs_of

FULL = ir.DataType.FLOAT
TAKE_ANY_TYPE = ("Shape", "Size", "Cast")
FOLLOW_READERS = ("Cast", "ConstantOfShape")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")


@dataclass(frozen=True)
class Slots:
    """The positions of a node's inputs and outputs that change their type together."""

    inputs: Collection[int] = ()
    outputs: Collection[int] = ()


class HalfPlan:
    """Which of the fp32 nodes in a sorted and typed model can be converted. Constants, casts, If and Loop don't count.

    The plan is worked out when `slots` is first read, so read that before changing the model.
    """

    def __init__(self, model: ir.Model, dtype: ir.DataType) -> None:
        self._model = model
        self._dtype = dtype

    @cached_property
    def exact(self) -> dict[ir.Node, str]:
        """The nodes that feed sizes, indices or positions, with the reason."""
        return exact_nodes(self._model)

    @cached_property
    def slots(self) -> dict[ir.Node, Slots]:
        """The nodes that can be converted."""
        found = {node: self._slots_of(node) for node, obstacle in self._obstacles.items() if not obstacle}
        return {node: slots for node, slots in found.items() if slots}

    @cached_property
    def fixed(self) -> dict[ir.Node, str]:
        """The nodes that can't be converted, with the reason."""
        no_form = f"has no {short_name(self._dtype)} form at opset {opset_of(self._model)}."
        return {
            node: obstacle or f"{node.op_type} {no_form}"
            for node, obstacle in self._obstacles.items()
            if node not in self.slots
        }

    @cached_property
    def lacking(self) -> list[ir.Node]:
        """The nodes that can't be converted only because their operator doesn't take the type."""
        return [node for node in self.fixed if not self._obstacles[node]]

    @cached_property
    def _obstacles(self) -> dict[ir.Node, str | None]:
        """Each fp32 node, with the reason if no half-precision type could work for it."""
        nodes = filter(_computes_in_fp32, all_nodes(self._model))
        return {node: self.exact.get(node) or _obstacle(self._model, node) for node in nodes}

    def _slots_of(self, node: ir.Node) -> Slots | None:
        schema = _schema(self._model, node)
        assert schema is not None
        half = f"tensor({self._dtype.name.lower()})"
        allowed = {item.type_param_str for item in schema.type_constraints if half in item.allowed_type_strs}
        float_inputs = _float_places(node.inputs, schema.inputs)
        float_outputs = _float_places(node.outputs, schema.outputs)
        inputs = {place: kind for place, kind in float_inputs.items() if place not in exact_inputs(node)}
        # An output with a type of its own, such as a norm's statistics, is set by an attribute and stays.
        outputs = [place for place, kind in float_outputs.items() if kind in inputs.values()]
        main_output_stays = 0 in float_outputs and 0 not in outputs
        if not inputs or not allowed.issuperset(inputs.values()) or main_output_stays:
            return None
        return Slots(list(inputs), outputs)


def _schema(model: ir.Model, node: ir.Node) -> onnx.defs.OpSchema | None:
    return schema_of(node.op_type, node.domain, opset_of(model, node.domain))


def _computes_in_fp32(node: ir.Node) -> bool:
    if subgraphs_of(node) or (not node.domain and node.op_type in ("Constant", *TAKE_ANY_TYPE, *FOLLOW_READERS)):
        return False
    data = [value for place, value in enumerate(node.inputs) if place not in exact_inputs(node)]
    return any(value is not None and value.dtype == FULL for value in (*data, *node.outputs))


def _obstacle(model: ir.Model, node: ir.Node) -> str | None:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if node.op_type in _QUANTIZERS or any(earlier.op_type == "DequantizeLinear" for earlier in node.predecessors()):
        return "It is quantized, and a cast would come between it and its scales."
    if any(value.type is None for value in values):
        return "The type of one of its tensors is unknown."
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return "It works on a sequence or an optional."
    if _schema(model, node) is None:
        return f"Nothing says which types {node.op_type} takes."
    return None


def _float_places(
    values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> dict[int, str]:
    """Return the schema's name for the type of each fp32 value. The last parameter may repeat."""
    return {
        place: formals[min(place, len(formals) - 1)].type_str
        for place, value in enumerate(values)
        if formals and value is not None and value.dtype == FULL
    }
