"""Setting up for torch to capture a model, and explaining a capture that fails."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from workbench.errors import finding_from
from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.models.call_stacks import current_stack
from workbench.models.capture.shared_caches import shared_caches_kept_real
from workbench.models.console_output import collected_output
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state
from workbench.models.torch_private import forget_recurrent_dispatch, whole_stack_traces
from workbench.source_lines import SourceLine, is_model_code, own_line, source_line

NEEDS_A_VALUE = "PyTorch can't capture the model: this line needs a Python value that depends on a tensor's contents."
_NUMPY_ADVICE = "NumPy can't be captured. Compute this with the tensor itself."
_VALUE_ADVICE = {  # by a pattern in the line
    r"^\s*while\b": "Write the loop as `for _ in range(N)` with a `break`, where N is the most rounds that it needs.",
    r"\.numpy\(|\b(np|numpy)\.": _NUMPY_ADVICE,
    r"\bfor\b": "A graph can't repeat Python code a varying number of times. Write the loop as tensor operations.",
    "": "Take the value from a shape or a constant, or stay with tensor operations such as torch.where.",
}
_DATA_DEPENDENT = re.compile(r"data-dependent|DataDependent|aten\.equal\.default", re.IGNORECASE)
_TRACER_WARNING = re.compile(
    r"^(.+?):(\d+): TracerWarning: (Converting a tensor|Iterating over|Using len|torch\.\w+ results)", re.M
)


@contextlib.contextmanager
def capturing(model: Model) -> Iterator[io.StringIO]:
    """Protect the model from a capture, record whole stack traces, and collect torch's log."""
    forget_recurrent_dispatch()
    with (
        guarded_state(model.module),
        shared_caches_kept_real(model.module),
        whole_stack_traces(),
        collected_output() as log,
        _tracer_warnings_at_own_lines(),
    ):
        yield log


@contextlib.contextmanager
def _tracer_warnings_at_own_lines() -> Iterator[None]:
    """Have the tracer's warnings name the model's own line, and not one in a library or in a workaround."""
    show = warnings.showwarning
    kind = torch.jit.TracerWarning  # type: ignore[attr-defined]

    def show_at_own_line(message: Any, category: type[Warning], file: str, line: int, *more: Any) -> None:
        if issubclass(category, kind):
            stack = current_stack()
            own = own_line(stack)
            if own and is_model_code(stack[-1].file):  # torch's own layers are written for the tracer
                file, line = own.file, own.line
        show(message, category, file, line, *more)

    warnings.filterwarnings("always", category=kind, module=r"(?!torch\.)")
    with mock.patch.object(warnings, "showwarning", show_at_own_line):
        yield


def capture_finding(model: Model, error: BaseException, stage: str, log: str) -> Finding:
    """Shorten a failed capture to one finding at the user's line of code."""
    finding = finding_from(error, stage, "PyTorch can't capture the model", log=log, code="capture-failed")
    code: Code
    if caller_of(model).has_script:
        code = "script-not-capturable"
        message = "torch.export can't capture TorchScript code."
        fix = "The op log, the matrix products and the legacy ONNX exporter all work with it."
    elif "unhashable" in str(error) and "SymInt" in str(error):
        code = "dynamic-size-as-key"
        message = "PyTorch can't capture the model: this line uses a size that may vary as a dictionary key."
        fix = "Skip the cache when torch.compiler.is_exporting(), or keep that axis fixed."
    elif re.search(r"Constraints violated|Dim\.DYNAMIC", str(error)):
        code = "axis-fixed-by-code"
        message = "PyTorch can't capture the model: its code fixes the size of an axis that is declared dynamic."
        fix = "Look for len(), int() or a Python loop over that size; or keep the axis fixed."
    elif _DATA_DEPENDENT.search(f"{type(error).__name__} {error}"):
        code = "data-dependent-value"
        message = NEEDS_A_VALUE
        fix = value_advice(finding.source)
    elif ".numpy() is not supported" in str(error):
        return dataclasses.replace(finding, fix=_NUMPY_ADVICE)
    else:
        return finding
    return dataclasses.replace(finding, code=code, message=message, fix=fix)


def value_advice(source: SourceLine | None) -> str:
    """Say how to rewrite a line that needs a Python value from a tensor."""
    text = source.text if source else ""
    return next(advice for pattern, advice in _VALUE_ADVICE.items() if re.search(pattern, text))


def tracer_suspects(log: str) -> list[Finding]:
    """List the lines at which TorchScript's tracer took a value for a constant."""
    places = dict.fromkeys((file, int(line)) for file, line, _ in _TRACER_WARNING.findall(log) if is_model_code(file))
    message = "A possible cause: the tracer took the value that this line had for the example as a constant."
    return [Finding("export", message, source=source_line(*place), code="suspect-frozen-value") for place in places]
