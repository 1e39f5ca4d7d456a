"""The verdict on a whole pipeline, and the part, the step and the layer behind a mismatch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

from workbench import jobs
from workbench.comparison.accuracy.errors import relative_error
from workbench.comparison.compare import compare
from workbench.errors import RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.number_formats import FP32, default_tolerance
from workbench.pipelines.plans import Judgement, PartPlan, Task
from workbench.pipelines.runtimes import PartRunners
from workbench.runners.runner import Runner, facts_of
from workbench.runners.selection import runner_for
from workbench.runners.torch.eager import PyTorch


class _Difference(NamedTuple):
    """The ``error`` of a ``part`` in one call, whose inputs are the ``batch``, and that as a share of its tolerance."""

    strain: float
    error: float
    part: str
    batch: Batch


def judge_whole(task: Task, graphs: Mapping[str, Graph], given_tolerance: float | None) -> Judgement:
    """Do a task with the parts' graphs."""
    runners = {name: runner_for(graph) for name, graph in graphs.items()}
    tolerances = {name: tolerance_for(runner, given_tolerance) for name, runner in runners.items()}
    random = [name for name, runner in runners.items() if (facts_of(runner).random_outputs or set)()]
    if random:
        return Judgement("inconclusive", f"{random[0]} draws random numbers, so the results can't be compared.")
    with PartRunners(runners, keeps_all=False) as parts:
        try:
            judgement = task.judge(parts.run, max(tolerances.values()))
        except RunError as error:
            if error.findings[0].code == "out-of-memory":
                raise
            return Judgement("mismatch", f"The run with the graphs fails. {error.findings[0].message}", error.findings)
        labels = "; ".join(dict.fromkeys(runner.label for runner in runners.values()))
        reason = f"{judgement.reason} The graphs ran in {labels}."
        if judgement.verdict != "mismatch" or judgement.findings:  # which then have the cause
            return Judgement(judgement.verdict, reason, judgement.findings)
        jobs.report("Looking for the part that differs")
        worst = _first_difference(task, parts, tolerances)
    cause = _cause(task, graphs, worst, tolerances)
    return Judgement("mismatch", f"{reason} {cause.message}", (cause,))


def tolerance_for(runner: Runner, given: float | None) -> float:
    """Return the relative L2 error that a part may have in one call. The given one is for lower precisions."""
    facts = facts_of(runner)
    usual = max(default_tolerance(*facts.dtypes()), facts.allowed_error or 0)
    return max(usual, given or 0) if usual > FP32.tolerance else usual


def error_in_call(plan: PartPlan, inputs: Arrays, outputs: Arrays) -> float:
    """Return the largest relative L2 error of a part's outputs, against PyTorch on the same inputs."""
    return max(relative_error(array, outputs.get(name)) for name, array in PyTorch(plan.model).run(inputs).items())


def _first_difference(task: Task, parts: PartRunners, tolerances: Mapping[str, float]) -> _Difference:
    """Do the task again, and hold each call to PyTorch. Return the first past its tolerance, or else the worst."""
    plans = {plan.name: plan for plan in task.plans}
    worst: list[_Difference] = []

    def run(part: str, inputs: Arrays, step: str) -> Arrays:
        outputs = parts.run(part, inputs, step)
        if not worst or worst[0].strain <= 1:
            own = {tensor.name: inputs[tensor.name] for tensor in plans[part].model.inputs}
            error = error_in_call(plans[part], own, outputs)
            new = _Difference(error / tolerances[part], error, part, Batch(step, own))
            worst[:] = [max([*worst, new], key=lambda item: item.strain)]
        return outputs

    task.judge(run, max(tolerances.values()))
    return worst[0]


def _cause(task: Task, graphs: Mapping[str, Graph], worst: _Difference, tolerances: Mapping[str, float]) -> Finding:
    blame = functools.partial(Finding, "compare", code="part-differs")
    place = f"the part {worst.part}, at {worst.batch.label}, with a relative L2 error of {worst.error:.2g}"
    if worst.strain > 1:
        finding = blame(f"The error begins in {place}.")
    elif tolerances[worst.part] > FP32.tolerance:
        fix = "Give that part a higher precision, or a smaller tolerance."
        finding = blame(f"Each call is within its tolerance, and the errors add up. The worst is {place}.", fix=fix)
    else:
        fix = "Look for a part that keeps state or writes into its arguments, and for a loop that magnifies rounding."
        return blame("Each call of each part agrees with PyTorch, so the cause lies between the calls.", fix=fix)
    model = next(plan.model for plan in task.plans if plan.name == worst.part)
    tolerance = worst.error / 2 if worst.strain <= 1 else None
    with ignoring(RunError, outcome="The layer behind the part's error is not found."):
        result = compare(model, graphs[worst.part], inputs=[worst.batch], layers=True, tolerance=tolerance)
        if layer := result.first_divergence:
            message = f"{finding.message} The first layer that differs there is {layer.node}."
            return dataclasses.replace(
                finding,
                message=message,
                node=layer.node,
                op_type=layer.op_type,
                module=layer.module,
                source=layer.source,
            )
    return finding
