"""Whether an edited model is still a valid one."""

from __future__ import annotations

import re

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import TopologicalSortPass

from workbench.errors import EditError
from workbench.findings import Finding
from workbench.graphs.provenance import module_of, source_of
from workbench.graphs.shapes import ONNX_ERRORS, StaleShapes, infer
from workbench.graphs.walking import all_nodes

_INFERENCE_ERROR = re.compile(r"node name: (.*?)\): (?:\[\w+\] )?(.*)")
_CHECKER_NODE = re.compile(r"Bad node spec for node\. Name: (.*) OpType")

Complaints = dict[str | None, str]  # by the name of the node at fault


def settle(edited: ir.Model, original: ir.Model) -> None:
    """Sort an edited model and bring its shapes up to date, or raise EditError. Mutates ``edited``."""
    try:
        TopologicalSortPass()(edited)
    except ValueError as error:
        raise EditError("That would make a cycle: a node would depend on its own result.") from error
    stale = StaleShapes(edited, original)
    inferred, complaints = _examine(edited)
    if complaints:
        # ONNX Runtime runs some models that ONNX's own checks reject. An edit is not blamed for what was there.
        _, before = _examine(original)
        for name, complaint in complaints.items():
            if before.get(name) != complaint:
                raise EditError(_finding(edited, name, complaint))
    stale.refresh(inferred)


def _examine(model: ir.Model) -> tuple[onnx.ModelProto, Complaints]:
    skeleton = ir.serde.serialize_model(model)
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
    try:
        onnx.checker.check_model(skeleton)
    except ONNX_ERRORS as error:
        node = _CHECKER_NODE.search(str(error))
        complaints = {**complaints, node[1] if node else None: " ".join(str(error).split("==>")[0].split())}
    return inferred, complaints


def _finding(model: ir.Model, name: str | None, complaint: str) -> Finding:
    node = next((node for node in all_nodes(model) if node.name == name), None)
    if node is None:
        return Finding("edit", f"That would leave an invalid graph: {complaint}")
    message = f"That would break {node.name} ({node.op_type}): {complaint}"
    return Finding("edit", message, node=node.name, module=module_of(node), source=source_of(node))
