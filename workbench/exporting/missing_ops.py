"""Reporting an op that an exporter can't translate, with the line that calls it."""

from __future__ import annotations

from workbench.findings import Finding, mention
from workbench.models.model import Model
from workbench.source_lines import SourceLine
from workbench.tracing.op_log import OpLog
from workbench.tracing.operations import named


def missing_op_finding(model: Model, op: str, exporter: str, source: SourceLine | None, details: str) -> Finding:
    """Describe a missing op. A real run finds its module, and its line if the exporter gave no ``source``."""
    call = next(iter(named(OpLog.from_run(model).calls, op)), None)
    if call and source is None:
        source = call.source
    if op.startswith(("aten", "prim", "torchvision", "quantized")):
        advice = "try a later opset"
        if exporter == "default":  # whoever uses the legacy one has usually tried this one, or can't use it
            advice += f". You can also try {mention('exporter', 'legacy')}"
    else:  # a custom op
        advice = "leave it out, and insert a plugin node by an edit"
    return Finding(
        "export",
        f"The {exporter} exporter has no ONNX translation for {op}.",
        module=call.module if call else None,
        source=source,
        fix=f"Write that line with other operations, or {advice}.",
        details=details,
        code="missing-translation",
    )
