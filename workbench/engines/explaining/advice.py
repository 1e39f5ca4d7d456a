"""What to do about a node that TensorRT refuses. It depends on the node, and on whether there is a line behind it."""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.operators import is_runtime_operator
from workbench.graphs.provenance import source_of

# Advice for the model's code, by operator.
_IN_PYTORCH = {
    "NonZero": "It mostly comes from x[mask], whose size depends on the data; torch.where(mask, x, 0) keeps the size.",
    "NonMaxSuppression": "Return the boxes and their scores, and suppress outside the model.",
}
_QUANTIZED = "Quantize symmetrically to int8, with QuantizeLinear and DequantizeLinear nodes, or use the float model."
_FROM_RUNTIME = "Its optimizer or its quantizer adds such nodes, so use the model as it was before those."


def advice_for(node: ir.Node) -> str:
    """Return the advice for a node, where TensorRT's message suggests none."""
    if is_runtime_operator(node):
        return _FROM_RUNTIME
    if any(word in node.op_type for word in ("QLinear", "Integer", "QuantizeLinear", "DequantizeLinear")):
        return _QUANTIZED
    if source_of(node) is None:
        return "Replace the node with an edit, or change the model that this graph was exported from."
    specific = _about_indices(node) if node.op_type == "MaxPool" else _IN_PYTORCH.get(node.op_type)
    return (
        specific or _about_scatter(node) or "Write that line with other operations, or replace the node with an edit."
    )


def _about_indices(pool: ir.Node) -> str | None:
    if len(pool.outputs) < 2:
        return None
    indices = pool.outputs[1]
    if indices.uses() or indices.is_graph_output():
        return "Find the maximum's place in each window with unfold and argmax instead."
    return "Nothing reads them, so leave out return_indices=True."


def _about_scatter(node: ir.Node) -> str | None:
    reduction = node.attributes.get_string("reduction", "none") if node.op_type.startswith("Scatter") else "none"
    if reduction == "none":
        return None
    if reduction == "add":
        return "Write the sum as a product with a one-hot matrix."
    function = {"max": "amax", "min": "amin"}.get(reduction, "prod")
    return f"Select each place's updates with a one-hot mask and torch.where, and take their {function}."
