"""The fix for ONNX Runtime's operators on floats."""

from __future__ import annotations

from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.runtime_ops import (
    activations,
    attention,
    blocked_layout,
    grouped_attention,
    normalization,
    products,
)
from workbench.edits.fixes.runtime_ops.family import OPSET, Table, is_in, lowering_all

TABLE: Table = {
    **activations.TABLE,
    **attention.TABLE,
    **blocked_layout.TABLE,
    **grouped_attention.TABLE,
    **normalization.TABLE,
    **products.TABLE,
}

FIX = Fix(
    "Write ONNX Runtime's own operators with standard ones",
    is_in(TABLE),
    lowering_all(TABLE),
    restores=True,  # some run only on a GPU
    cost="The file may be slower in ONNX Runtime. TensorRT fuses nodes in its own way.",
    opset=OPSET,
)
