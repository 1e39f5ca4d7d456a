"""From an op that an exporter lacks to the line that calls it."""

from __future__ import annotations

from workbench.findings import Finding, mention
from workbench.models.model import Model
from workbench.source_lines import SourceLine
from workbench.tracing.op_log import OpLog
from workbench.tracing.operations import named

LACKS = "has no ONNX translation for"


def missing_op_finding(model: Model, op: str, exporter: str, source: SourceLine | None, details: str) -> Finding:
    """Name the op and its line, which a real run tells where the exporter doesn't."""
    call = next(iter(named(OpLog(model).calls, op)), None)
    other = "legacy" if exporter == "default" else "default"
    is_own = not op.startswith(("aten", "prim", "torchvision", "quantized"))
    advice = (
        "leave it out, and insert a plugin node by an edit"
        if is_own
        else f"try {mention('exporter', other)} or a later opset"
    )
    return Finding(
        "export",
        f"The {exporter} exporter {LACKS} {op}.",
        module=call.module if call else None,
        source=source or (call.source if call else None),
        fix=f"Write that line with other operations, or {advice}.",
        details=details,
        code="missing-translation",
    )
