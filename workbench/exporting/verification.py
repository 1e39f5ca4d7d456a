"""Checking an export by comparing it with the eager model."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from workbench import jobs
from workbench.comparison.baseline import Baseline
from workbench.comparison.comparison import Comparison
from workbench.comparison.verdicts import Trial
from workbench.errors import ExportError, RunError, listing
from workbench.exporting.capture_limits import CaptureLimits
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.trials import TrialPlan
from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.inputs.tensors import Arrays, is_float
from workbench.logs import log_ignored
from workbench.models.arrays import to_array, to_tensor
from workbench.models.capture.flat_module import flat_module
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state
from workbench.number_formats import BF16
from workbench.runners.runner import Runner
from workbench.runners.torch.eager import PyTorch

_JITTER = 2.0**-22  # about what summing in another order does to an fp32 value
_NOISE_MARGIN = 8
_MOST_SUSPECTS = 5
_ROUNDING_AT_MOST = 0.01  # relative L2; more than this is never blamed on rounding
_REFUSED_BY_RUNTIME = ("runtime-refused", "missing-kernel")


class Verifier:
    """Compares exports with the results of the eager model, which are computed once.

    Attributes:
        baseline: The model's results.
        capture_inputs: The tensors to capture the model with.
    """

    def __init__(
        self,
        model: Model,
        reference: Runner,
        plan: TrialPlan,
        baseline: Baseline,
        capture_inputs: tuple[torch.Tensor, ...],
    ) -> None:
        self._model = model
        self._reference = reference
        self._plan = plan
        self.baseline = baseline
        self.capture_inputs = capture_inputs

    @classmethod
    def for_model(cls, model: Model, axes: DynamicAxes, autocast: str | None) -> Verifier:
        """Run the model on its example and on variations of it. Raises ExportError if it fails on the example."""
        reference = PyTorch(model, autocast=autocast)
        try:
            plan = TrialPlan.search(reference, model.example, axes)
        except RunError as error:
            raise ExportError(*error.findings) from error
        baseline = Baseline(reference, plan.trials, plan.findings)
        return cls(model, reference, plan, baseline, _on_model_device(model, plan.capture_inputs()))

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Add to a failed export the axes that the model itself won't let vary: they are the likely cause."""
        try:
            yield
        except ExportError as error:
            error.findings += self.baseline.findings
            raise

    def add_trials_beyond(self, limits: CaptureLimits) -> None:
        """Add trials at the sizes where a capture may be wrong."""
        self.baseline = self.baseline.with_trials([*self.baseline.trials, *self._plan.try_beyond(limits.sizes)])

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

    def judge(self, runner: Callable[[], Runner]) -> Comparison:
        """Compare an export with the model. A small mismatch is judged again, allowing for the model's own rounding."""
        result = self.baseline.judge(runner())
        wrong = [output for output in result.outputs if output.verdict == "mismatch"]
        if wrong and all(output.relative_l2 and output.relative_l2 < _ROUNDING_AT_MOST for output in wrong):
            jobs.report("Measuring how much rounding moves this model")
            trials = [self._with_rounding_slack(trial) for trial in self.baseline.trials]
            self.baseline = Baseline(self._reference, trials, self.baseline.findings)
            return self.baseline.judge(runner())
        return result

    def _with_rounding_slack(self, trial: Trial) -> Trial:
        """Allow for a model that amplifies rounding, by measuring how a tiny change to weights and inputs moves it."""
        flat = flat_module(self._model)
        generator = torch.Generator().manual_seed(0)

        def nudged(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.dtype != torch.float32:
                return tensor
            return tensor * (1 + _JITTER * torch.randn(tensor.shape, generator=generator).to(tensor.device))

        inputs = tuple(nudged(tensor) for tensor in _on_model_device(self._model, trial.batch.arrays))
        try:
            with guarded_state(self._model.module):
                weights = {name: nudged(weight) for name, weight in flat.named_parameters()}
                results = torch.func.functional_call(flat, weights, inputs)
        except Exception:  # as with TorchScript modules, whose weights can't be replaced
            log_ignored("The model doesn't run with changed weights, so it gets no allowance for rounding.")
            return trial
        names = [output.name for output in self._model.outputs]
        moved = dict(zip(names, results if isinstance(results, tuple) else [results], strict=False))
        slack = dict(trial.batch.slack)
        for name, expected in trial.expected.items():
            if is_float(expected) and name in moved and moved[name].shape == expected.shape:
                with np.errstate(invalid="ignore"):
                    noise = np.abs(to_array(moved[name]).astype(float) - expected.astype(float))
                slack[name] = max(slack.get(name, 0), _NOISE_MARGIN * float(noise[np.isfinite(noise)].max(initial=0)))
        return Trial(dataclasses.replace(trial.batch, slack=slack), trial.expected)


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
