"""Whether an edited model is still a valid one."""

from __future__ import annotations

import math
import re
from collections import Counter

import onnx
import onnx_ir as ir

from workbench.errors import EditError
from workbench.findings import Finding
from workbench.graphs.draft import Draft
from workbench.graphs.io.lazy_weights import hold_by_reference
from workbench.graphs.io.protos import serialize
from workbench.graphs.naming import name_nodes
from workbench.graphs.operators import opset_of, schema_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.declared import ONNX_ERRORS, StaleShapes, adopt, infer
from workbench.graphs.traversal import all_nodes, proto_parts

_INFERENCE_ERROR = re.compile(r"node name: (.*?)\): (?:\[\w+\] )?(.*)")
_CHECKER_NODE = re.compile(r"Bad node spec for node\. Name: (.*) OpType")

Complaints = dict[str | None, str]  # by the name of the node at fault


def validate_draft(draft: Draft, original: ir.Model) -> None:
    """Sort an edited model and bring its shapes up to date, or raise EditError."""
    edited = draft.model
    if not edited.graph.outputs:
        raise EditError("That would leave the graph without an output.", code="no-output-left")
    draft.drop_loose_weights()
    name_nodes(edited)
    draft.sort()
    hold_by_reference(edited)
    if edited.ir_version < 4:  # which wants every weight listed as an input
        edited.graph.inputs.extend(
            [value for value in edited.graph.initializers.values() if not value.is_graph_input()]
        )
    stale = None if draft.shapes_are_fresh else StaleShapes(edited, original)
    inferred, complaints = examine(edited)
    if complaints:
        # ONNX Runtime runs some models that ONNX's own checks reject. An edit is not blamed for what was there.
        _, before = examine(original)
        more = Counter(complaints.values()) - Counter(before.values())
        for name, complaint in complaints.items():
            if more[complaint] and before.get(name) != complaint and not (draft.cautious and before):
                raise EditError(_finding(edited, name, complaint))
    if stale:
        stale.refresh(inferred)
    else:
        adopt(edited.graph, inferred.graph)
    if not (draft.has_choice or draft.shows_failure) and (impossible := _impossible_reshapes(edited)):
        for name in impossible.keys() - _impossible_reshapes(original).keys():
            raise EditError(_finding(edited, name, impossible[name]))


def _impossible_reshapes(model: ir.Model) -> Complaints:
    """ONNX's inference takes a Reshape's target at its word."""
    complaints: Complaints = {}
    for node in (node for node in model.graph if node.op_type == "Reshape" and node.inputs):
        old, new = (None if value is None else value.shape for value in (node.inputs[0], node.outputs[0]))
        if old is not None and new is not None and old.is_static() and new.is_static():
            before, after = math.prod(old.numpy()), math.prod(new.numpy())
            if before != after:
                complaints[node.name] = f"its input has {before:,} elements, and the shape {new} holds {after:,}."
    return complaints


def examine(model: ir.Model) -> tuple[onnx.ModelProto, Complaints]:
    """Give a model's skeleton with inferred shapes, and what ONNX holds against it."""
    skeleton = serialize(model)
    complaints: Complaints = {}
    try:
        inferred = onnx.shape_inference.infer_shapes(skeleton, check_type=True, strict_mode=True, data_prop=True)
    except ONNX_ERRORS as error:
        complaints = dict(_INFERENCE_ERROR.findall(str(error))) or {None: str(error).strip()}
        inferred = infer(skeleton)
    for value in (*skeleton.graph.input, *skeleton.graph.output):
        # The checker insists on a type and a rank here, and no runtime does.
        if value.type.WhichOneof("value") in (None, "tensor_type"):
            value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
            value.type.tensor_type.shape.SetInParent()
    complaints |= _set_aside_unknown_operators(skeleton, opset_of(model))
    try:
        onnx.checker.check_model(skeleton)
    except ONNX_ERRORS as error:
        node = _CHECKER_NODE.search(str(error))
        complaints = {**complaints, node[1] if node else None: " ".join(str(error).split("==>")[0].split())}
    return inferred, complaints


def _set_aside_unknown_operators(skeleton: onnx.ModelProto, opset: int) -> Complaints:
    """Move them to a custom domain. The checker stops at its first complaint, and would miss all behind one."""
    complaints: Complaints = {}
    for node in (node for part in proto_parts(skeleton) for node in part.node):
        if not node.domain and schema_of(node.op_type, "", opset) is None:
            complaints[node.name] = f"ONNX has no operator {node.op_type} at opset {opset}."
            node.domain = "unknown"
    for owner in (skeleton, *skeleton.functions) if complaints else ():
        owner.opset_import.add(domain="unknown", version=1)
    return complaints


def _finding(model: ir.Model, name: str | None, complaint: str) -> Finding:
    node = next((node for node in all_nodes(model) if node.name == name), None)
    if node is None:
        return Finding("edit", f"That would leave an invalid graph: {complaint}", code="invalid-graph")
    fix = "Change the type, or see whether a later opset takes it (ConvertOpset)." * ("unsupported type" in complaint)
    return finding_at(
        node, "edit", f"That would break {node.name} ({node.op_type}): {complaint}", fix or None, code="invalid-graph"
    )
