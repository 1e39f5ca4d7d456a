"""Edits that convert a model to another opset, or inline its functions."""

from __future__ import annotations

import re

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench.edits.edit import Edit, edit
from workbench.errors import EditError, first_line
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.io import protos
from workbench.graphs.io.lazy_weights import hold_by_reference, replace_tensors
from workbench.graphs.naming import name_nodes, tell_tensors_apart
from workbench.graphs.operators import opset_of, stored_tensor
from workbench.graphs.provenance import spread_origins
from workbench.graphs.traversal import all_nodes

OLDEST_OPSET = 7
_CONVERTER_NOISE = re.compile(r".*?Assertion `.*?` failed(: )?")


@edit
class InlineFunctions(Edit):
    """Put each local function's nodes in the place of its calls."""

    def __str__(self) -> str:
        return "Inline functions"

    def _change(self, draft: Draft) -> None:
        if not draft.model.functions:
            return
        draft.sort()
        try:
            InlinePass()(draft.model)
        except (ValueError, ir.passes.PassError) as error:
            raise EditError(f"The functions can't be inlined: {first_line(error)}", code="conversion-failed") from error
        _name_all(draft)


@edit
class ConvertOpset(Edit):
    """Convert the model to another opset with ONNX's converter. Local functions are inlined."""

    opset: int

    def __str__(self) -> str:
        return f"Convert to opset {self.opset}"

    def _change(self, draft: Draft) -> None:
        model = draft.model
        newest = onnx.defs.onnx_opset_version()
        if not OLDEST_OPSET <= self.opset <= newest:
            raise EditError(f"The opset must be a number from {OLDEST_OPSET} to {newest}.", code="bad-edit-argument")
        old = opset_of(model)
        if old == self.opset:
            return
        if model.functions:
            draft.remark(
                "The local functions were inlined, since the converter would drop them.", code="functions-inlined"
            )
            draft.apply(InlineFunctions())
        draft.sort()
        name_nodes(model)
        before = {value.name: node for node in all_nodes(model) for value in node.outputs}
        graph = _converted(model, self.opset)
        graph.metadata_props.update(model.graph.metadata_props)
        model.graph = graph
        for node in all_nodes(model):
            earlier = before.get(node.outputs[0].name)
            if earlier:
                node.metadata_props.update(earlier.metadata_props)
                node.name = node.name or earlier.name
                _keep_meaning(node, earlier, old, self.opset)
        spread_origins(model)
        needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", self.opset)])
        if model.ir_version < 4 <= needed:  # listed weights would become inputs that callers can override
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        model.ir_version = max(model.ir_version, needed)
        _name_all(draft)


def _name_all(draft: Draft) -> None:
    name_nodes(draft.model)
    tell_tensors_apart(draft.model)
    draft.start_over()


def _converted(model: ir.Model, opset: int) -> ir.Graph:
    weights = hold_by_reference(model)
    try:
        converted = protos.deserialize(onnx.version_converter.convert_version(protos.serialize(model), opset))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        cause = _CONVERTER_NOISE.sub("", first_line(error))
        raise EditError(
            f"ONNX can't convert this model from opset {opset_of(model)} to {opset}: {cause}", code="conversion-failed"
        ) from error
    replace_tensors(
        converted, lambda item: weights[str(item.location)] if isinstance(item, ir.ExternalTensor) else item
    )
    return converted.graph


def _keep_meaning(node: ir.Node, earlier: ir.Node, old: int, new: int) -> None:
    """Correct or refuse the changes of meaning that ONNX's converter overlooks."""
    if node.op_type == "Resize" and old < 11 <= new:
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": _old_rounding(earlier)}
        node.attributes.update({name: ir.AttrString(name, mode) for name, mode in modes.items()})
    # Up to opset 12 these work on all axes from `axis` on. The converter handles only Softmax and LogSoftmax, upwards.
    is_overlooked = node.op_type == "Hardmax" or (node.op_type in ("Softmax", "LogSoftmax") and new < 13)
    if is_overlooked and (old < 13) != (new < 13):
        shape = earlier.inputs[0].shape  # type: ignore[union-attr]
        axis = earlier.attributes.get_int("axis", 1 if old < 13 else -1)
        if axis != -1 and (shape is None or axis != len(shape) - 1):
            message = f"The axis of {node.op_type} has another meaning before opset 13, unless it is the last axis."
            raise refusal(earlier, message, code="conversion-failed")
        node.attributes["axis"] = ir.AttrInt64("axis", axis if shape is None else len(shape) - 1)


def _old_rounding(resize: ir.Node) -> str:
    """Before opset 11, the nearest element is found by rounding down, or up along an axis that shrinks."""
    if resize.op_type != "Resize" or resize.attributes.get_string("mode", "nearest") != "nearest":
        return "floor"
    stored = stored_tensor(resize.inputs[1]) if resize.inputs[1] else None
    scales = None if stored is None else stored.numpy()
    if scales is None or scales.min() < 1 < scales.max():
        message = f"{resize.name} rounds up where it shrinks and down where it grows, which later opsets can't express."
        fix = "If its scales are computed, fix the input's sizes and use FoldConstants first."
        raise refusal(resize, message, fix, code="conversion-failed")
    return "ceil" if scales.min() < 1 else "floor"
