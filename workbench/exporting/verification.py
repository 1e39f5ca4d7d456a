"""Holding an export against the eager model."""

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
from workbench.findings import Finding
from workbench.inputs.tensors import Arrays, is_float
from workbench.models.arrays import to_array, to_tensor
from workbench.models.capture.flat_module import flat_module
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state
from workbench.runners.runner import Runner
from workbench.runners.torch.eager import PyTorch

_JITTER = 2.0**-22  # about what summing in another order does to an fp32 value
_NOISE_MARGIN = 8
_MOST_SUSPECTS = 5
_ROUNDING_AT_MOST = 0.01  # relative L2; more than this is never put down to rounding


class Verifier:
    """Runs the eager model once, and judges exports of it.

    Attributes:
        baseline: The model's results.
        capture_inputs: The tensors to capture the model with.
    """

    def __init__(self, model: Model, axes: DynamicAxes, autocast: str | None) -> None:
        self._model = model
        self._reference = PyTorch(model, autocast=autocast)
        try:
            self._plan = plan = TrialPlan(self._reference, model.example, axes)
        except RunError as error:
            raise ExportError(*error.findings) from error
        self.baseline = Baseline(self._reference, plan.trials, plan.findings)
        self.capture_inputs = tuple(
            to_tensor(array).to(caller_of(model).device) for array in plan.capture_inputs().values()
        )

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Add to a failed export the axes that the model itself won't let vary: they are the likely cause."""
        try:
            yield
        except ExportError as error:
            error.findings += self.baseline.findings
            raise

    def consider(self, limits: CaptureLimits) -> None:
        """Add trials where a capture may be wrong."""
        self.baseline = self.baseline.with_trials([*self.baseline.trials, *self._plan.try_beyond(limits.sizes)])

    def keep_trials(self, is_meant: Callable[[Arrays], bool]) -> None:
        """Drop the trials that an export with frozen values doesn't claim to be right on, and say so."""
        kept = [trial for trial in self.baseline.trials if is_meant(trial.batch.arrays)]
        if dropped := [trial.batch.label for trial in self.baseline.trials if trial not in kept]:
            message = f"The frozen values are others on {listing(dropped)}, so the graph is wrong there."
            self.baseline = self.baseline.with_trials(kept, [Finding("export", message, code="wrong-on-other-inputs")])

    def judge(self, runner: Callable[[], Runner]) -> Comparison:
        """Give the verdict on an export."""
        result = self.baseline.judge(runner())
        wrong = [output for output in result.outputs if output.verdict == "mismatch"]
        if wrong and all(output.relative_l2 and output.relative_l2 < _ROUNDING_AT_MOST for output in wrong):
            jobs.report("Measuring how much rounding moves this model")
            trials = [self._with_own_noise(trial) for trial in self.baseline.trials]
            self.baseline = Baseline(self._reference, trials, self.baseline.findings)
            return self.baseline.judge(runner())
        return result

    def _with_own_noise(self, trial: Trial) -> Trial:
        """Allow for a model that amplifies rounding, by what a nudge to the last bits of its weights does to it."""
        flat, generator = flat_module(self._model), torch.Generator().manual_seed(0)

        def nudged(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.dtype != torch.float32:
                return tensor
            return tensor * (1 + _JITTER * torch.randn(tensor.shape, generator=generator).to(tensor.device))

        inputs = tuple(
            nudged(to_tensor(array).to(caller_of(self._model).device)) for array in trial.batch.arrays.values()
        )
        try:
            with guarded_state(self._model.module):
                weights = {name: nudged(weight) for name, weight in flat.named_parameters()}
                results = torch.func.functional_call(flat, weights, inputs)
        except Exception:  # TorchScript modules can't swap their weights; they get no allowance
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


def wrong_export_findings(result: Comparison, suspects: Sequence[Finding]) -> list[Finding]:
    """Explain a mismatch, followed by the lines that may have caused it."""
    failure = next((finding for finding in result.findings if finding.message == result.reason), None)
    finding = failure or Finding("export", result.reason, code="wrong-export")
    refused = "refuses the graph" in finding.message
    lead = "The export can't be run." if refused else "The export doesn't compute what the model does."
    fix = "Export it in fp32, after model.module.float()." if refused and "bfloat16" in finding.message else finding.fix
    explained = dataclasses.replace(finding, stage="export", message=f"{lead} {finding.message}", fix=fix)
    return [explained, *suspects[:_MOST_SUSPECTS]]


def warn_if_inconclusive(result: Comparison) -> None:
    """Keep an export that could not be checked from passing for a verified one in a script. A job shows its verdict."""
    if result.verdict == "inconclusive" and not jobs.in_job():
        warnings.warn(f"The export could not be verified. {result.reason}", stacklevel=4)
