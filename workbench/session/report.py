"""A session as the sections of a report."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from workbench.comparison.comparison import Comparison, limits_of, tolerances_of
from workbench.display import count, model_summary
from workbench.edits.apply_fix import cost_of
from workbench.files import StrPath
from workbench.reports.html_report import Section, write_report
from workbench.session.code import script
from workbench.session.state import TOLERANCE_OPTIONS, SessionState


def write_session_report(state: SessionState, result: Comparison, path: StrPath, *, overwrite: bool) -> Path:
    """Write the model, each step with its verdict, the engines and the code, after a comparison's own sections."""
    graph, model = state.history.graph, state.model
    about = [model_summary(model), *model.findings] if model else []
    about += [f"The graph has {count(len(graph.nodes), 'node')}.", *state.history.steps[0].graph.findings]
    interface = [
        (side, tensor) for side, tensors in (("input", graph.inputs), ("output", graph.outputs)) for tensor in tensors
    ]
    steps = [(index, step, *_verdict_cells(step.comparison)) for index, step in enumerate(state.history.steps)]
    costs = [f"Step {index}: {cost}" for index, step in enumerate(state.history.steps) if (cost := cost_of(step.edits))]
    engines = [
        line
        for index, step in enumerate(state.history.steps)
        if step.engine
        for line in (f"From step {index}: {step.engine}", *step.engine.findings)
    ]
    others = {name: value for name, value in state.compare_options.items() if name not in TOLERANCE_OPTIONS}
    as_judged = dataclasses.replace(state, compare_options={**others, **tolerances_of(result).keywords})
    workflow = [
        Section("Model", about, ("side", "tensor"), interface),
        Section("Edits", costs, ("step", "edits", "verdict", "reason"), steps),
        Section("Engine", engines or ["None was built."]),
        Section("Python", code=script(as_judged)),
    ]
    return write_report(result, path, state.name, workflow, overwrite=overwrite)


def _verdict_cells(comparison: Comparison | None) -> tuple[str, str]:
    if comparison is None:
        return "not checked", ""
    return comparison.verdict, " ".join([comparison.reason, *(finding.message for finding in limits_of(comparison))])
