"""Checking that an edited model is still valid."""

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
from workbench.graphs.shapes.declared import ONNX_ERRORS, StaleShapes, adopt, infer, with_inferred_shapes
from workbench.graphs.shapes.fourier import annotate_fourier_lengths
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
    if edited.ir_version < 4:  # these versions require every weight to be listed as an input
        unlisted = [value for value in edited.graph.initializers.values() if not value.is_graph_input()]
        edited.graph.inputs.extend(unlisted)
    stale = None
    if not draft.shapes_are_fresh:
        stale = StaleShapes(edited, original)
        stale.clear()
    inferred, complaints = examine(edited)
    if complaints:
        _reject_new_complaints(draft, original, complaints)
    if stale:
        stale.refresh(inferred)
    else:
        adopt(edited.graph, inferred.graph)
    annotate_fourier_lengths(edited)
    if not (draft.has_choice or draft.shows_failure):
        _reject_new_impossible_reshapes(edited, original)


def _reject_new_complaints(draft: Draft, original: ir.Model, complaints: Complaints) -> None:
    """Raise EditError for a complaint that the edit caused. ONNX Runtime runs some models that ONNX rejects."""
    _, before = examine(original)
    if draft.cautious and before:
        return
    added = Counter(complaints.values()) - Counter(before.values())
    for name, complaint in complaints.items():
        if added[complaint] and before.get(name) != complaint:
            raise EditError(_finding(draft.model, name, complaint))


def _reject_new_impossible_reshapes(edited: ir.Model, original: ir.Model) -> None:
    impossible = _impossible_reshapes(edited)
    if not impossible:
        return
    before = _impossible_reshapes(original)
    for name, complaint in impossible.items():
        if name not in before:
            raise EditError(_finding(edited, name, complaint))


def _impossible_reshapes(model: ir.Model) -> Complaints:
    """Find the Reshape nodes that would change the number of elements, which ONNX's inference doesn't check."""
    complaints: Complaints = {}
    for node in model.graph:
        if node.op_type != "Reshape" or not node.inputs:
            continue
        old, new = (None if value is None else value.shape for value in (node.inputs[0], node.outputs[0]))
        if old is not None and new is not None and old.is_static() and new.is_static():
            before, after = math.prod(old.numpy()), math.prod(new.numpy())
            if before != after:
                complaints[node.name] = f"its input has {before:,} elements, and the shape {new} holds {after:,}."
    return complaints


def examine(model: ir.Model) -> tuple[onnx.ModelProto, Complaints]:
    """Return a model's skeleton with inferred shapes, and the complaints of ONNX's inference and checker."""
    skeleton = serialize(model)
    complaints: Complaints = {}
    try:
        inferred = with_inferred_shapes(skeleton, strict=True)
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
        name = node[1] if node else None
        complaints[name] = " ".join(str(error).split("==>")[0].split())
    return inferred, complaints


def _set_aside_unknown_operators(skeleton: onnx.ModelProto, opset: int) -> Complaints:
    """Move unknown operators to a custom domain, or the checker would stop at the first and miss what follows."""
    complaints: Complaints = {}
    for node in (node for part in proto_parts(skeleton) for node in part.node):
        if not node.domain and schema_of(node.op_type, "", opset) is None:
            complaints[node.name] = f"ONNX has no operator {node.op_type} at opset {opset}."
            node.domain = "unknown"
    if complaints:
        for owner in (skeleton, *skeleton.functions):
            owner.opset_import.add(domain="unknown", version=1)
    return complaints


def _finding(model: ir.Model, name: str | None, complaint: str) -> Finding:
    node = next((node for node in all_nodes(model) if node.name == name), None)
    if node is None:
        return Finding("edit", f"That would leave an invalid graph: {complaint}", code="invalid-graph")
    fix = None
    if "unsupported type" in complaint:  # ONNX's own words
        fix = "Change the type, or see whether a later opset takes it (ConvertOpset)."
    message = f"That would break {node.name} ({node.op_type}): {complaint}"
    return finding_at(node, "edit", message, fix, code="invalid-graph")
