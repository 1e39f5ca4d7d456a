"""A session's two kinds of choice of precision: half precision, and quantization."""

from __future__ import annotations

from typing import Any

from workbench.errors import EditError
from workbench.graphs.graph import precision_of
from workbench.precision.change import PrecisionChange
from workbench.precision.mixed_precision import MixedPrecision, source_graph_of
from workbench.precision.quantizing.result import Quantized, judge_of
from workbench.session.history import History
from workbench.session.state import SessionState

__all__ = ["SEARCHES", "compare_options", "is_precision_applied", "precision_of", "with_choice"]

SEARCHES = {"precision": "find_precision", "quantization": "quantize"}  # the kinds of outcome, and their functions


def with_choice(state: SessionState, choice: MixedPrecision | Quantized) -> History:
    """Make a choice a step, after the graph that it was found for."""
    source = judge_of(choice).study.source if isinstance(choice, Quantized) else source_graph_of(choice)
    for history in (state.history, state.before_conversion, state.before_quantization):
        if history.graph is source:
            return history.apply((choice.edit,))
    raise EditError(
        "This precision was found for another graph than the current one; find it again.", code="graph-changed"
    )


def compare_options(choice: MixedPrecision | Quantized) -> dict[str, Any]:
    """Return the keywords with which `compare` judges a choice as it was asked for."""
    if isinstance(choice, Quantized):
        return judge_of(choice).compare_options
    return PrecisionChange.behind(choice).compare_options(choice.graph)


def is_precision_applied(state: SessionState, call: str = "precision") -> bool:
    """Return whether the choice that was last found by one of the `SEARCHES` is a step."""
    search = state.outcome(call)
    return search is not None and any(step.edits == (search.result.edit,) for step in state.history.steps[-2:])
