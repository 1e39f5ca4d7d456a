"""What `latency` and `profile` share: checking their arguments, choosing the batch, and formatting."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator, Sequence

from workbench.comparison.compare import required_baseline
from workbench.errors import InputError, RunError
from workbench.findings import Finding
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import format_shape
from workbench.number_formats import HALF_FORMATS, precision_label
from workbench.runners.runner import Runner, UnsupportedError, facts_of
from workbench.sampling.batches import GivenInputs

Table = tuple[str, Sequence[str], Sequence[Sequence[object]]]  # the title, the column names and the rows


def check_count(name: str, number: object, least: int) -> None:
    """Raise InputError unless an argument is a whole number of at least ``least``."""
    if not isinstance(number, numbers.Integral) or int(number) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {number!r}.", code="bad-option")


def check_real_speed(runner: Runner) -> None:
    """Raise InputError for a runner that only simulates a model or replays saved outputs."""
    if not facts_of(runner).has_real_speed:
        raise InputError(
            f"The time that {runner.label} takes here says nothing about the model.", code="unsupported-by-runner"
        )


@contextlib.contextmanager
def explaining_missing_kernels(runner: Runner) -> Iterator[None]:
    """Say that half precision can't be timed, in place of blaming the first node that has no kernel for it."""
    try:
        yield
    except RunError as error:
        halves = facts_of(runner).dtypes() & HALF_FORMATS.keys()
        if error.findings[0].code != "missing-kernel" or not halves:
            raise
        message = (
            f"This graph can't be timed here, because ONNX Runtime lacks {precision_label(halves)} kernels for some of "
            "its operators. That is no fault of the model."
        )
        fix = "Time the graph from before the conversion, or an engine on a GPU."
        details = error.findings[0].details
        raise UnsupportedError(Finding("run", message, fix=fix, details=details, code="missing-kernel")) from error


def batch_to_time(first: Runner, last: Runner, inputs: GivenInputs | None) -> Batch:
    """Return the first batch that `compare` would use for these runners."""
    return required_baseline(first, last, inputs).trials[0].batch


def describe_inputs(batch: Batch, runner: Runner) -> str:
    """List the names and shapes of a batch's inputs."""
    described = [f"{item.name} {format_shape(batch.arrays[item.name].shape)}" for item in runner.inputs]
    return ", ".join(described) or "no inputs"
