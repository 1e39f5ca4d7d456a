"""How far a session's work has come: the state of each step, and the verdict that stands."""

from __future__ import annotations

from typing import Literal, NamedTuple, cast

from workbench.comparison.comparison import Comparison, limits_of
from workbench.comparison.tensor_results import Verdict
from workbench.display import count, model_summary
from workbench.edits import ConvertPrecision, Quantize
from workbench.graphs.graph import ir_of
from workbench.session.precision import SEARCHES, is_precision_applied
from workbench.session.state import TOLERANCE_OPTIONS, SessionState

Status = Literal["open", "done", "failed", "unsure", "outdated"]
_OF_VERDICT: dict[Verdict, Status] = {"match": "done", "mismatch": "failed", "inconclusive": "unsure"}


class Standing(NamedTuple):
    """A ``verdict`` on the current graph, its ``reason``, and whether findings limit it."""

    verdict: Verdict
    reason: str
    has_limits: bool = False


def standing(state: SessionState) -> Standing | None:
    """Return the current graph's verdict, if it is known. A mismatch on the person's own inputs outranks a match."""
    if not state.history.steps:
        return None
    applied = [state.outcomes[call].result for call in SEARCHES if is_precision_applied(state, call)]
    for other in (asked_mismatch(state), *applied):
        if other and other.verdict == "mismatch":
            return Standing(other.verdict, other.reason)
    own = state.history.steps[-1].comparison
    return Standing(own.verdict, own.reason, bool(limits_of(own))) if own else None


def asked_mismatch(state: SessionState) -> Comparison | None:
    """Return the comparison that was asked for on the current graph, if it is a mismatch at the usual tolerance."""
    asked = state.outcome("compare")
    if asked and asked.result.verdict == "mismatch" and asked.options.keys().isdisjoint(TOLERANCE_OPTIONS):
        return cast("Comparison", asked.result)
    return None


def headline(state: SessionState) -> str:
    """Say in a line what was loaded."""
    if state.model:
        return f"PyTorch model {model_summary(state.model)}"
    graph = state.history.steps[0].graph
    return f"ONNX graph {graph.name}: {count(len(ir_of(graph).nodes), 'node')}, opset {graph.opset}"


def statuses(state: SessionState) -> dict[str, Status]:
    """Return the status of each step of the workflow after loading."""
    steps = state.history.steps
    verdict = standing(state)
    checked = _OF_VERDICT[verdict.verdict] if verdict else "open"
    asked, has_original = state.outcome("compare"), state.model or len(steps) > 1
    is_converted = any(isinstance(edit, ConvertPrecision | Quantize) for step in steps for edit in step.edits)
    return {
        "trace": "done" if state.outcome("trace") else _earlier(state, "trace"),
        "export": _export_status(state),
        "doctor": _doctor_status(state),
        "edit": checked if len(steps) > 1 else "open",
        "precision": checked if is_converted else _earlier(state, "precision"),
        "build": _build_status(state),
        "compare": _OF_VERDICT[asked.result.verdict] if asked else checked if has_original else "open",
    }


def _earlier(state: SessionState, call: str) -> Status:
    return "outdated" if call in state.outcomes and not state.outcome(call) else "open"


def _has_failed(state: SessionState, call: str) -> bool:
    outcome = state.outcome(call)
    return outcome is not None and outcome.error is not None


def _export_status(state: SessionState) -> Status:
    if _has_failed(state, "export"):
        return "failed"
    if not (state.model and state.history.steps):
        return "open"
    comparison = state.history.steps[0].comparison
    return _OF_VERDICT[comparison.verdict] if comparison else "done"


def _doctor_status(state: SessionState) -> Status:
    outcome = state.outcome("doctor")
    if outcome is None:
        return _earlier(state, "doctor")
    if outcome.result.findings:
        return "failed"
    return "unsure" if outcome.result.skipped else "done"


def _build_status(state: SessionState) -> Status:
    if _has_failed(state, "build"):
        return "failed"
    history = state.history
    if history.steps and (engine := history.steps[-1].engine):
        return "done" if engine.path.is_file() else "outdated"
    has_other_engine = any(step.engine for step in (*history.steps, *history.undone))
    return "outdated" if has_other_engine else _earlier(state, "build")
