"""Checking an export by comparing it with the eager model."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from workbench import jobs
from workbench.comparison.baseline import DEFAULT_TOLERANCES, Baseline, on_batch
from workbench.comparison.checks.thorough import judged_thoroughly
from workbench.comparison.comparison import Comparison, evidence_of, failing_batch, judged_again
from workbench.comparison.verdicts import Trial
from workbench.errors import ExportError, InputError, RunError, listing
from workbench.exporting.checking.capture_limits import CaptureLimits
from workbench.exporting.checking.guards import Guard
from workbench.exporting.checking.open_results import antialiases_to_one_column, has_only_real_boxes, has_ties
from workbench.exporting.checking.size_trials import SizeTrials
from workbench.exporting.checking.traced_guards import traced_guards
from workbench.exporting.checking.trials import TrialPlan
from workbench.exporting.checking.value_trials import ValueTrials
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.finding_codes import Code
from workbench.findings import Finding, mention
from workbench.graphs.graph import ir_of
from workbench.graphs.traversal import all_nodes
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays, format_shape
from workbench.models.arrays import to_tensor
from workbench.models.model import Model, caller_of
from workbench.number_formats import BF16
from workbench.options.export import ExportOptions
from workbench.runners.runner import Runner, facts_of
from workbench.runners.torch.eager import PyTorch
from workbench.sampling.batches import GivenInputs, given_batches
from workbench.sampling.value_ranges import ValueRanges

_MOST_SUSPECTS = 5
_REFUSED_BY_RUNTIME = ("runtime-refused", "missing-kernel")


class Verifier:
    """Compares exports with the results of the eager model, which are computed once.

    Attributes:
        baseline: The model's results.
        capture_inputs: The tensors to capture the model with.
    """

    def __init__(self, model: Model, reference: Runner, plan: TrialPlan, sizes: SizeTrials, axes: DynamicAxes) -> None:
        self._model = model
        self._reference = reference
        self._plan = plan
        self._sizes = sizes
        self._axes = axes
        self.baseline = Baseline(reference, plan.trials, plan.findings)
        self.capture_inputs = _on_model_device(model, plan.capture_inputs())

    @classmethod
    def for_model(
        cls, model: Model, axes: DynamicAxes, options: ExportOptions, new_names: Mapping[str, str]
    ) -> Verifier:
        """Run the model on its example, on the user's batches and on variations. Only the last may fail."""
        reference = PyTorch(model, autocast=options.autocast)
        names = {key: tensor.name for tensor in model.inputs for key in (tensor.name, new_names.get(tensor.name))}
        ranges = ValueRanges.read(options.ranges, {key: name for key, name in names.items() if key})
        own_batches = _own_batches(model, reference, axes, options.inputs, new_names)
        has_own_example = caller_of(model).has_own_example
        example = model.example if has_own_example else ranges.clipped(model.example)
        batches = [Batch("the example", example)] if has_own_example or not own_batches else []
        plan = TrialPlan(reference, example, axes, ranges, own_batches)
        for batch in (*batches, *own_batches):
            outside = ranges.first_outside(batch.arrays)
            if outside:
                raise InputError(f"In {batch.label}, {outside} has values outside its range.", code="bad-option")
            try:
                plan.add(batch)
            except RunError as error:
                if batch in own_batches:
                    raise InputError(*(on_batch(finding, batch) for finding in error.findings)) from error
                raise ExportError(*error.findings) from error
        sizes = SizeTrials(plan, axes)
        if options.verify:
            ValueTrials(plan).add_usual()
            sizes.add_usual()
        return cls(model, reference, plan, sizes, axes)

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Add to a failed export the axes that the model itself won't let vary: they are the likely cause."""
        try:
            yield
        except ExportError as error:
            error.findings += self.baseline.findings
            raise

    def add_trials_beyond(self, limits: CaptureLimits, *, has_data_branch: bool = False) -> None:
        """Add trials at the sizes, and with ``has_data_branch`` at the values, where a capture may be wrong."""
        known = len(self._plan.findings)
        if has_data_branch:
            ValueTrials(self._plan).add_other_scales()
        self._sizes.add_beyond(limits)
        self._sizes.add_behind_guards(limits.guards, self._guards_at)
        if limits.data_sides:
            ValueTrials(self._plan).add_for_sides(limits.data_sides)
        self.baseline = self.baseline.with_trials(self._plan.trials, self._plan.findings[known:])

    def _guards_at(self, inputs: Arrays) -> list[Guard]:
        return traced_guards(self._model, _on_model_device(self._model, inputs), self._axes)

    def add_limits(self, findings: Sequence[Finding]) -> None:
        """Make some findings a part of every verdict on this export."""
        self.baseline = self.baseline.with_trials(self.baseline.trials, findings)

    def keep_trials(self, has_frozen_values: Callable[[Arrays], bool]) -> None:
        """Keep only the trials whose inputs give the values that were frozen, and report the others."""
        kept = [trial for trial in self.baseline.trials if has_frozen_values(trial.batch.arrays)]
        dropped = [trial.batch.label for trial in self.baseline.trials if trial not in kept]
        if dropped:
            message = (
                f"The graph is wrong on some of the inputs that were tried ({listing(dropped)}): "
                "on those, the model computes other values than the ones that were frozen into the graph."
            )
            self.baseline = self.baseline.with_trials(kept, [Finding("export", message, code="wrong-on-other-inputs")])

    def drop_impossible_boxes(self) -> None:
        """Leave out the made-up inputs that give non-maximum suppression boxes without a width or a height."""
        trials = self.baseline.trials
        made_up = [trial for trial in trials if trial not in self._plan.given]
        dropped = [trial for trial in made_up if not has_only_real_boxes(self._reference, trial.batch.arrays)]
        # A model that makes such boxes of its own example makes them of real inputs too.
        if dropped and has_only_real_boxes(self._reference, trials[0].batch.arrays):
            labels = listing((trial.batch.label for trial in dropped), 5, "; ")
            finding = Finding("export", f"Left out, for making boxes that can't occur: {labels}.", code="not-compared")
            self.baseline = self.baseline.with_trials([trial for trial in trials if trial not in dropped], [finding])

    def judge(self, runner: Runner) -> Comparison:
        """Compare an export with the model. Made-up inputs that fail where PyTorch is no guide are left out."""
        result = judged_thoroughly(self.baseline, runner, None)
        graph = facts_of(runner).graph
        sorts = graph is not None and any(node.op_type == "TopK" for node in all_nodes(ir_of(graph).model))
        while (trial := self._failing_made_up_trial(result)) and (excuse := self._excuse(trial, sorts=sorts)):
            message = f"Left out, for {excuse}: {trial.batch.label}."
            others = [other for other in self.baseline.trials if other is not trial]
            self.baseline = self.baseline.with_trials(others, [Finding("export", message, code="not-compared")])
            result = judged_thoroughly(self.baseline, runner, None)
        evidence = evidence_of(result)
        if evidence and any(finding.code == "branch-not-taken" for finding in self.baseline.findings):
            doubt = "The outputs agree, but one side of a branch was never taken, so that proves nothing about it."
            return judged_again(result, dataclasses.replace(evidence, doubt=doubt), DEFAULT_TOLERANCES)
        return result

    def _failing_made_up_trial(self, result: Comparison) -> Trial | None:
        wrong = [output for output in result.outputs if output.verdict == "mismatch"]
        if not wrong or any(output.share_outside is None for output in wrong):  # no excuse changes a shape
            return None
        trials = self.baseline.trials
        trial = next(trial for trial in trials if trial.batch.label == wrong[0].trial)
        return None if trial in self._plan.given else trial

    def _excuse(self, trial: Trial, *, sorts: bool) -> str | None:
        if sorts and has_ties(self._reference, trial.batch.arrays):
            return "giving a sort equal values, whose order PyTorch leaves open"
        if self._axes.inputs and antialiases_to_one_column(self._reference, trial.batch.arrays):
            return "an antialiased resize to a width of 1, which PyTorch gets wrong"
        return None

    def size_suspects(self, result: Comparison, guards: Sequence[Guard]) -> list[Finding]:
        """Name the lines that test a size which the failing trial changed, and say how to rule such sizes out."""
        batch = failing_batch(result, [trial.batch for trial in self.baseline.trials])
        shapes = {name: batch.arrays[name].shape for name in self._axes.inputs} if batch else {}
        if not shapes or shapes == self._axes.shapes({}) or batch is self.baseline.trials[0].batch:
            return []
        rounding = [guard for guard in guards if guard.is_on_rounding and not guard.holds(shapes)]
        if rounding:
            message = "A possible cause: this line scales a size, and the graph doesn't round it as Python does."
            fix = "Compute the new size with integers, as in size=height * 7 // 10."
            return [Finding("export", message, source=rounding[0].source, fix=fix, code="suspect-size-branch")]
        guards = [guard for guard in guards if not guard.is_on_rounding]
        message = "A possible cause: this line tests a size, and the graph has only the branch that the example took."
        fix = (
            "If the model never gets such sizes, give the axis a step or bounds, as in "
            f"{mention('dynamic', 'image:2=8*h[32..1024]')}."
        )
        if not any(guard.source for guard in guards):  # torch.export keeps no lines for its guards
            guards = traced_guards(self._model, self.capture_inputs, self._axes)
        sources = dict.fromkeys(guard.source for guard in guards if not guard.holds(shapes))
        lines = [source for source in sources if source]
        return [Finding("export", message, source=line, fix=fix, code="suspect-size-branch") for line in lines[:2]]


def _own_batches(
    model: Model, reference: Runner, axes: DynamicAxes, given: GivenInputs | None, new_names: Mapping[str, str]
) -> list[Batch]:
    """Read the ``inputs`` option. Each batch must have shapes that the graph will take."""
    if given is None:
        return []
    old_names = {new: old for old, new in new_names.items()}
    batches = given_batches(given, reference, reference, old_names)
    for batch, tensor in itertools.product(batches, model.inputs):
        named, shape = axes.inputs.get(tensor.name, {}), batch.arrays[tensor.name].shape
        declared = [named.get(position, size) for position, size in enumerate(tensor.shape or ())]
        fits = len(shape) == len(declared) and all(
            axes.limits.allows(axis, size) if isinstance(axis, str) else axis == size
            for axis, size in zip(declared, shape, strict=True)
        )
        if not fits:
            texts = [axes.limits.text(axis) if isinstance(axis, str) else axis for axis in declared]
            raise InputError(
                f"In {batch.label}, {tensor.name} is {format_shape(shape)}, and the graph will take "
                f"{format_shape(tuple(texts))}. To allow other sizes, set {mention('dynamic')}.",
                code="bad-inputs",
            )
    return [Batch(batch.label, {item.name: batch.arrays[item.name] for item in model.inputs}) for batch in batches]


def _on_model_device(model: Model, arrays: Arrays) -> tuple[torch.Tensor, ...]:
    device = caller_of(model).device
    return tuple(to_tensor(array).to(device) for array in arrays.values())


def wrong_export_findings(result: Comparison, suspects: Sequence[Finding]) -> list[Finding]:
    """Explain a comparison whose verdict is ``mismatch``, and list the lines that may have caused it."""
    return [_explain_mismatch(result), *suspects[:_MOST_SUSPECTS]]


def _explain_mismatch(result: Comparison) -> Finding:
    lead = "The export doesn't compute what the model does."
    if any(output.verdict == "mismatch" for output in result.outputs):
        return Finding("export", f"{lead} {result.reason}", code="wrong-export")
    # No output differs, so the export failed to run. A comparison lists such failures first.
    failure = result.findings[0]
    if failure.code not in _REFUSED_BY_RUNTIME:
        code: Code = "export-fails-to-run" if failure.code == "runtime-failed" else "wrong-export"
        return dataclasses.replace(failure, stage="export", message=f"{lead} {failure.message}", code=code)
    fix = failure.fix
    if BF16.name in failure.details:  # ONNX Runtime's own error text
        fix = "Export it in fp32, after model.module.float()."
    message = f"The export can't be run. {failure.message}"
    return dataclasses.replace(failure, stage="export", message=message, fix=fix, code="export-not-runnable")


def warn_if_inconclusive(result: Comparison) -> None:
    """Warn about an export that could not be verified. A job needs no warning, since it shows the verdict."""
    if result.verdict == "inconclusive" and not jobs.in_job():
        warnings.warn(f"The export could not be verified. {result.reason}", stacklevel=4)
