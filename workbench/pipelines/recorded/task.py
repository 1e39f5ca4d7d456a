"""The task of any Python code that calls some modules. It is checked with the graphs standing in for those."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from workbench import jobs
from workbench.comparison.accuracy.errors import relative_error
from workbench.comparison.informative import why_uninformative
from workbench.display import count
from workbench.errors import InputError, RunError, WorkbenchError, finding_from, listing
from workbench.findings import Finding, mention
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.loading.pipeline_file import Calls
from workbench.models.arrays import to_array, to_tensor
from workbench.models.console_output import collected_output
from workbench.models.signature import Arguments, result_like
from workbench.models.trees import leaves
from workbench.pipelines.plans import Judgement, RunPart, Task
from workbench.pipelines.recorded.recording import Recording, form_key
from workbench.pipelines.recorded.sites import Handler, Site, intercepting

_MOST_CALLS_LISTED = 100
_GROWTH = 5  # of the parts' error over a whole run
_PIXEL_ROUNDING = 2e-3  # a value near the middle of two levels may fall to either


class RecordedTask(Task):
    """Runs a call once, and makes a part of each site that it uses.

    Args:
        name: What the model is called.
        whole: The model, which may be any object that holds modules.
        sites: What is to become parts.
        call: Uses the model, and returns the result.
        are_named: Whether the person has named the sites, so that each must be used.
    """

    def __init__(
        self, name: str, whole: Any, sites: Sequence[Site], call: Callable[[], Any], *, are_named: bool
    ) -> None:
        self.name = name
        self._whole, self._sites, self._call = whole, sites, call
        self._recording = recording = Recording()
        self._expected, self._pictures = self._run(recording.record)
        if not self._expected:
            message = "The call returns no tensor, array, picture, number or text. Let it return its result."
            raise InputError(message, code="no-tensor-output")
        unused = [site.path for site in sites if all(form.site is not site for form in recording.forms.values())]
        if not recording.forms or (unused and are_named):
            fix = (
                "It must use the model that it is given. If it calls a method, name that, as in vae.decode. "
                "A module inside another part belongs to that."
            )
            raise InputError(Finding("input", f"The call never uses {listing(unused)}.", fix=fix, code="no-parts"))
        self.plans = [form.plan(name) for form in recording.forms.values()]
        runs = itertools.islice(itertools.groupby(recording.order), _MOST_CALLS_LISTED)
        self.calls = tuple(Calls(part=form.name, method=form.site.path, times=len(list(run))) for form, run in runs)

    def judge(self, run: RunPart, tolerance: float) -> Judgement:
        for form, plan in zip(self._recording.forms.values(), self.plans, strict=True):
            if number := form.call_that_differs(plan.model, tolerance):
                message = f"By itself, {form.site.path} gives another result than it did at call {number}."
                fix = (
                    "It depends on more than its arguments, as on an attribute that changes. Pass that in as a tensor."
                )
                return Judgement("mismatch", message, (Finding("compare", message, fix=fix, code="part-differs"),))
        calls = Counter[str]()

        def stand_in(site: Site, call: Arguments, _: Callable[[], Any]) -> Any:
            form = self._recording.forms.get(form_key(site, call))
            if form is None:
                raise RunError(f"{site.path} is called in a way that the original run never was.", code="bad-inputs")
            calls[form.name] += 1
            inputs = form.inputs_of(call)
            outputs = run(form.name, inputs, f"call {calls[form.name]}")
            return result_like(form.result, inputs, {name: to_tensor(array) for name, array in outputs.items()})

        actual, _ = self._run(stand_in)
        errors = self._errors(actual)
        worst, limit = max(errors, key=errors.__getitem__), _GROWTH * tolerance
        figures = f"a relative L2 error of {errors[worst]:.2g} in {worst}"
        if not self._agrees(errors, limit):
            if not self._agrees(self._errors(self._run(lambda _site, _call, proceed: proceed())[0]), limit):
                reason = "The call gives another result each time, also in PyTorch. Seed its generator inside it."
                return Judgement("inconclusive", reason)
            return Judgement("mismatch", f"With the graphs standing in, the result has {figures}, above {limit:.2g}.")
        doubts = {name: why_uninformative([array]) for name, array in self._expected.items()}
        if all(doubts.values()):
            return Judgement("inconclusive", f"The result {doubts[worst]}, so agreeing proves nothing.")
        uses = count(calls.total(), "call")
        return Judgement("match", f"With the graphs standing in for {uses}, the result agrees: it has {figures}.")

    def _errors(self, actual: Arrays) -> dict[str, float]:
        errors = {name: relative_error(array, actual.get(name)) for name, array in self._expected.items()}
        return errors | dict.fromkeys(actual.keys() - errors.keys(), np.inf)

    def _agrees(self, errors: dict[str, float], limit: float) -> bool:
        def allowed(name: str) -> float:
            if name in self._pictures:
                return max(limit, _PIXEL_ROUNDING)
            return limit if name in self._expected and is_float(self._expected[name]) else limit / _GROWTH

        return all(error <= allowed(name) for name, error in errors.items())

    def _run(self, handle: Handler) -> tuple[Arrays, set[str]]:
        """Return all that the call returns by name, and the names of the pictures among that."""
        jobs.report("Running the whole model")
        try:
            with intercepting(self._whole, self._sites, handle), collected_output():
                result = self._call()
        except WorkbenchError:
            raise
        except (Exception, SystemExit) as error:
            fix = f"To use the model in another way, give {mention('call')}."
            raise RunError(finding_from(error, "run", "The call fails", fix=fix, code="user-code-failed")) from error
        kinds = (torch.Tensor, np.ndarray, np.generic, Image.Image, int, float, str)
        found = {".".join(map(str, ("result", *path))): leaf for path, leaf in leaves(result, kinds)}
        pictures = {name for name, leaf in found.items() if _is_picture(leaf)}
        arrays = {name: _as_array(leaf) for name, leaf in found.items()}
        return arrays | {name: arrays[name].astype(np.float32) for name in pictures}, pictures


def _is_picture(leaf: Any) -> bool:
    return isinstance(leaf, Image.Image) or (getattr(leaf, "dtype", None) in (np.uint8, torch.uint8) and leaf.ndim > 1)


def _as_array(leaf: Any) -> Array:
    array = (
        to_array(leaf) if isinstance(leaf, torch.Tensor) else np.array(leaf, object if isinstance(leaf, str) else None)
    )
    return np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array
