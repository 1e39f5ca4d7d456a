"""Checking a graph as people will open it. The comparison turns ONNX Runtime's optimizer off, and they don't."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from workbench import jobs
from workbench.comparison.metrics import measure
from workbench.comparison.tensor_results import OutputComparison
from workbench.errors import RunError
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays, is_float
from workbench.logs import log_ignored
from workbench.runners.runner import Runner, UnsupportedError, facts_of

_FAR_OFF = 0.01  # relative L2; the optimizer may round otherwise, but not by this much
_MOST_SHAPES = 3
_ADVICE = "The graph's stored shapes may be wrong; wb.edits.RepairShapes() works them out again."


def failure_with_defaults(runner: Runner, runs: Sequence[tuple[Batch, Arrays]]) -> Finding | None:
    """Say how a default session fails, or differs, on batches for which the runner gave some outputs."""
    with_defaults = facts_of(runner).with_defaults
    if with_defaults is None:
        return None
    jobs.report("Checking with ONNX Runtime's default settings")
    far_off = 2 * (facts_of(runner).allowed_error or 0) or _FAR_OFF  # integer kernels round other values up
    by_shapes = {
        tuple(array.shape for array in batch.arrays.values()): (batch, outputs) for batch, outputs in runs[::-1]
    }
    with with_defaults() as default:
        for batch, outputs in list(by_shapes.values())[::-1][:_MOST_SHAPES]:
            lead = f"On {batch.label}, a session with ONNX Runtime's default settings"
            try:
                results = default.run(batch.arrays)
            except UnsupportedError:
                log_ignored("This says nothing against the graph.")
                return None
            except RunError as error:
                cause = error.findings[0]
                if cause.code == "out-of-memory":
                    raise
                return dataclasses.replace(cause, message=f"{lead} doesn't work. {cause.message}", fix=_ADVICE)
            for name, array in outputs.items():
                result = measure(name, batch.label, array, results.get(name), 0)
                if is_float(array) and array.size and _relative_error(result) > far_off:
                    message = f"{lead} gives another {name} than one without the optimizer: it {result.reason}."
                    return Finding("compare", message, code="optimizer-differs")
    return None


def _relative_error(result: OutputComparison) -> float:
    return math.inf if result.relative_l2 is None else result.relative_l2
