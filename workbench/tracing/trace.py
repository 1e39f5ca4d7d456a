"""`trace`: what a model runs on its example."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from workbench import jobs
from workbench.display import card, count
from workbench.findings import Finding
from workbench.inputs.tensors import format_shape
from workbench.models.capturing import capture_finding, capturing
from workbench.models.flat import flat_module
from workbench.models.model import Model, require_model
from workbench.tracing.captured import TraceNode, captured_nodes


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What a model runs.

    Attributes:
        nodes: The captured ATen graph. Empty if the capture failed.
        findings: Why the capture failed, if it did.
    """

    nodes: tuple[TraceNode, ...]
    findings: tuple[Finding, ...]

    def __repr__(self) -> str:
        return f"<Trace: {count(len(self.nodes), 'operation')}>"

    def _repr_html_(self) -> str:
        rows = [
            (node.op, " ".join(format_shape(tensor.shape) for tensor in node.outputs), node.module, node.source)
            for node in self.nodes
        ]
        return card(
            f"Trace: {count(len(self.nodes), 'operation')}", self.findings, ("op", "shape", "module", "source"), rows
        )


def trace(model: Model) -> Trace:
    """Capture the operations that a model runs on its example. The model is left as it was."""
    model = require_model(model, "trace")
    inputs = tuple(model._fresh_tensors().values())
    jobs.report("Capturing the graph")
    with capturing(model) as log:
        try:
            program = torch.export.export(flat_module(model), inputs, strict=False)
        except Exception as error:
            return Trace((), (capture_finding(error, "trace", log.getvalue()),))
    return Trace(captured_nodes(program), ())
