"""Checking that a graph still computes the same after a fix."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.comparison.baseline import Baseline
from workbench.comparison.checks.thorough import judged_thoroughly
from workbench.comparison.compare import baseline_for
from workbench.comparison.comparison import Comparison
from workbench.comparison.edit_checker import EditChecker
from workbench.comparison.verdicts import Trial
from workbench.doctor.checks.onnx_runtime import baked_sample, batched_names
from workbench.doctor.proposals import Proposal
from workbench.edits import CutPostprocessing
from workbench.edits.fixes import FIXES
from workbench.errors import InputError, RunError
from workbench.graphs.graph import Graph, axis_limits_of
from workbench.graphs.shapes.typical import usual_shapes
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.runners.selection import runner_for
from workbench.sampling.random_inputs import generate_inputs, usual_batches

if TYPE_CHECKING:
    from workbench.models.model import Model

_SMALL_SIZE = 4
_RESTORED = "The graph before this fix doesn't run, so there is nothing to compare with. The one after it does."


class FixVerifier:
    """Compares each fix with the model, or else with the first graph that ran correctly."""

    def __init__(self, model: Model | None, graph: Graph) -> None:
        self._checker = EditChecker(model)
        self._reference = graph
        self._before_cut: tuple[Graph, ...] = ()
        self._has_model = model is not None

    def judge(self, before: Graph, proposal: Proposal) -> tuple[bool, Comparison]:
        """Return whether to keep a fix, and the comparison that decided it."""
        frees_batch = proposal.fix_name == "baked_batch"
        if frees_batch:
            result = _by_stacking(before, proposal.graph)
        else:
            result = self._checker.judge([*self._before_cut, self._reference, proposal.graph])
            if not self._has_model and _is_decided_by_rounding(result):
                result = _on_small_inputs(self._reference, proposal.graph) or result
        # One output that is constant or random makes a verdict inconclusive, though the others are enough.
        is_kept = result.verdict != "mismatch" and any(output.verdict == "match" for output in result.outputs)
        # A detector often finds nothing in made-up inputs. Its fixes stay inconclusive until real ones are given.
        is_kept |= result.verdict == "inconclusive" and any(item.code == "nothing-detected" for item in result.findings)
        restores = proposal.fix_name is not None and FIXES[proposal.fix_name].restores
        nothing_ran = not result.trials and result.verdict == "inconclusive"
        if restores and nothing_ran and _runs(proposal.graph):
            is_kept = True
            result = dataclasses.replace(result, reason=_RESTORED, findings=())
        if is_kept and not self._has_model and (frees_batch or not result.trials):
            self._reference = proposal.graph
        elif is_kept and CutPostprocessing() in proposal.edits:
            self._before_cut, self._reference = (self._reference,), proposal.graph
        return is_kept, dataclasses.replace(result, findings=(*result.findings, *proposal.graph.findings))


def _is_decided_by_rounding(result: Comparison) -> bool:
    return result.verdict == "inconclusive" and any(item.code == "unstable-reference" for item in result.findings)


def _on_small_inputs(reference: Graph, fixed: Graph) -> Comparison | None:
    """Compare on several small batches too, if the reference takes those.

    In a quantized model, one level that is rounded the other way changes all that follows. The fewer elements a batch
    has, the likelier it is to get through without that.
    """
    small = usual_shapes(fixed.inputs, {}, batch=1, size=_SMALL_SIZE, limits=axis_limits_of(fixed))
    with ignoring(RunError, InputError, outcome="The verdict on the usual sizes stands."):
        drawn = (Batch(f"small inputs {seed}", generate_inputs(fixed, small, seed)) for seed in range(1, 9))
        with runner_for(reference) as runner:
            trials = [Trial(batch, runner.run(batch.arrays)) for batch in (*usual_batches(fixed), *drawn)]
            baseline = Baseline(runner, trials)
        return judged_thoroughly(baseline, runner_for(fixed), reference)
    return None


def _runs(graph: Graph) -> bool:
    runner = runner_for(graph)
    return bool(baseline_for(runner, runner).trials)


def _by_stacking(baked: Graph, freed: Graph) -> Comparison:
    """Compare with a graph that takes one batch size only: a larger batch must give its parts' outputs, stacked."""
    batched_inputs, batched_outputs = batched_names(baked.inputs), batched_names(freed.outputs)
    samples = [sample for seed in (1, 2, 3) if (sample := baked_sample(baked, seed)) is not None]
    # An input without a batch axis is the same for all parts.
    parts = [
        {name: array if name in batched_inputs else samples[0][name] for name, array in sample.items()}
        for sample in samples
    ]
    with runner_for(baked) as reference:
        try:
            outputs = [reference.run(part) for part in parts]
        except RunError as error:
            return Baseline(reference, [], error.findings).judge(runner_for(freed))
        trials = []
        for number in range(1, len(parts) + 1):
            batch = Batch(f"{number} of the old batches, stacked", _stacked(parts[:number], batched_inputs))
            trials.append(Trial(batch, _stacked(outputs[:number], batched_outputs)))
        baseline = Baseline(reference, trials)
    result = baseline.judge(runner_for(freed))
    reason = f"{result.reason} The reference ran at its one batch size, and was stacked."
    return dataclasses.replace(result, reason=reason)


def _stacked(parts: Sequence[Arrays], batched: Collection[str]) -> Arrays:
    """Join the ``batched`` arrays along their first axis, and take the others from the first part."""
    return {
        name: np.concatenate([part[name] for part in parts]) if name in batched else array
        for name, array in parts[0].items()
    }
