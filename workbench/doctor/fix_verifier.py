"""Whether a fixed graph still computes what the original did."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from workbench.comparison.baseline import Baseline
from workbench.comparison.compare import baseline_for
from workbench.comparison.comparison import Comparison
from workbench.comparison.edit_checker import EditChecker
from workbench.comparison.verdicts import Trial
from workbench.doctor.checks.onnx_runtime import baked_sample
from workbench.doctor.proposals import Proposal
from workbench.edits.fixes import FIXES
from workbench.errors import RunError
from workbench.graphs.graph import Graph
from workbench.inputs.batches import Batch
from workbench.runners.selection import runner_for

if TYPE_CHECKING:
    from workbench.models.model import Model

_RESTORED = "The graph before this fix doesn't run, so there is nothing to compare with. The one after it does."


class FixVerifier:
    """Holds each fix against the model, or against the first graph that ran as it should."""

    def __init__(self, model: Model | None, graph: Graph) -> None:
        self._checker, self._reference, self._has_model = EditChecker(model), graph, model is not None

    def judge(self, before: Graph, proposal: Proposal) -> tuple[bool, Comparison]:
        """Tell whether to keep a fix, and why."""
        if proposal.fix_name == "baked_batch":
            result = _by_stacking(before, proposal.graph)
        else:
            result = self._checker.judge([self._reference, proposal.graph])
        # One output that is constant or random makes a verdict inconclusive, though the others tell.
        is_kept = result.verdict != "mismatch" and any(output.verdict == "match" for output in result.outputs)
        restores = proposal.fix_name is not None and FIXES[proposal.fix_name].restores
        if restores and not result.trials and result.verdict == "inconclusive" and _runs(proposal.graph):
            is_kept, result = True, dataclasses.replace(result, reason=_RESTORED, findings=())
        if is_kept and not self._has_model and (proposal.fix_name == "baked_batch" or not result.trials):
            self._reference = proposal.graph
        return is_kept, dataclasses.replace(result, findings=(*result.findings, *proposal.graph.findings))


def _runs(graph: Graph) -> bool:
    return bool(baseline_for(runner := runner_for(graph), runner).trials)


def _by_stacking(baked: Graph, freed: Graph) -> Comparison:
    """The old graph takes one batch size only. So a larger batch must give what its parts give there, stacked."""
    parts = [sample for seed in (1, 2, 3) if (sample := baked_sample(baked, seed)) is not None]
    batched = {item.name for item in baked.inputs if item.shape and not isinstance(item.shape[0], int)}
    parts = [{name: array if name in batched else parts[0][name] for name, array in part.items()} for part in parts]
    stacks = {item.name for item in freed.outputs if item.shape and not isinstance(item.shape[0], int)}
    with runner_for(baked) as reference:
        try:
            results = [reference.run(part) for part in parts]
        except RunError as error:
            return Baseline(reference, [], error.findings).judge(runner_for(freed))
        trials = []
        for number in range(1, len(parts) + 1):
            inputs = {
                k: np.concatenate([p[k] for p in parts[:number]]) if k in batched else v for k, v in parts[0].items()
            }
            outputs = {
                k: np.concatenate([r[k] for r in results[:number]]) if k in stacks else v for k, v in results[0].items()
            }
            trials.append(Trial(Batch(f"{number} of the old batches, stacked", inputs), outputs))
        baseline = Baseline(reference, trials)
    result = baseline.judge(runner_for(freed))
    return dataclasses.replace(
        result, reason=f"{result.reason} The reference ran at its one batch size, and was stacked."
    )
