"""What each exit status means, and which one an error gets."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.errors import BuildError, ExportError, WorkbenchError
from workbench.findings import Finding

GOOD, BLOCKED, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
STATUS_OF_VERDICT = {"match": GOOD, "mismatch": BLOCKED, "inconclusive": INCONCLUSIVE}
# These stop an export or a build, and yet say nothing against the model.
_NOT_THE_MODELS_FAULT = frozenset(
    {
        "out-of-memory",
        "write-failed",
        "would-overwrite",
        "no-tensorrt",
        "setting-refused",
        "device-unavailable",
        "unexpected-error",
    }
)


def status_of_error(error: WorkbenchError) -> int:
    """Return the status of a command that an error has ended."""
    return status_of_failure(error.findings) if isinstance(error, ExportError | BuildError) else BAD_INPUT


def status_of_failure(findings: Iterable[Finding]) -> int:
    """Return the status for the findings that keep a model from becoming an engine."""
    return BAD_INPUT if any(finding.code in _NOT_THE_MODELS_FAULT for finding in findings) else BLOCKED
