"""A session as the sections of a report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from workbench.comparison.comparison import Comparison
from workbench.display import count
from workbench.files import StrPath
from workbench.reports.html_report import Section, write_report

if TYPE_CHECKING:
    from workbench.session.session import Session


def write_session_report(session: Session, result: Comparison, path: StrPath) -> Path:
    """Write the model, each step with its verdict, the engines and the code, after a comparison's own sections."""
    graph, model = session.graph, session.model
    about = [model._summary(), *model.findings] if model else []
    about += [f"The graph has {count(len(graph.nodes), 'node')}.", *session.history[0].graph.findings]
    interface = [
        (side, tensor) for side, tensors in (("input", graph.inputs), ("output", graph.outputs)) for tensor in tensors
    ]
    steps = [
        (index, step, *((step.comparison.verdict, step.comparison.reason) if step.comparison else ("not checked", "")))
        for index, step in enumerate(session.history)
    ]
    engines = [
        line
        for index, step in enumerate(session.history)
        if step.engine
        for line in (f"From step {index}: {step.engine}", *step.engine.findings)
    ]
    workflow = [
        Section("Model", about, ("side", "tensor"), interface),
        Section("Edits", (), ("step", "edits", "verdict", "reason"), steps),
        Section("Engine", engines or ["None was built."]),
        Section("Python", code=session.code()),
    ]
    return write_report(result, path, model.name if model else graph.name, workflow)
