"""`save_outputs`: writing a run to a file, to compare it on another machine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from workbench.comparison.compare import required_baseline
from workbench.comparison.verdicts import Trial
from workbench.errors import InputError
from workbench.files import StrPath, as_path
from workbench.inputs.tensors import Arrays
from workbench.runners.outputs_file import FORMAT, Entry, Index, RunWriter, StoredRun, saved_run_output
from workbench.runners.runner import Runner, facts_of, layers_of
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs
from workbench.saving.rule import check_outputs
from workbench.saving.transaction import replacing


def save_outputs(
    subject: Any, path: StrPath, *, inputs: GivenInputs | None = None, layers: bool = False, overwrite: bool = False
) -> Path:
    """Run a model, a graph or a runner, and write its inputs and outputs to a .npz file that `compare` takes.

    Args:
        subject: What to run.
        path: The file to write.
        inputs: As for `compare`.
        layers: Write every inner tensor too, for every batch. That can take gigabytes.
        overwrite: Replace a file that holds no saved outputs too.
    """
    path = as_path(path)
    runner = runner_for(subject)
    if path.suffix.lower() != ".npz":
        raise InputError(
            f"The name of a file of saved outputs must end in .npz, and {path.name} doesn't.", code="bad-output-path"
        )
    check_outputs([saved_run_output(path)], overwrite=overwrite)  # before the slow part
    baseline = required_baseline(runner, runner, inputs)
    facts = facts_of(runner)
    index = Index(
        format=FORMAT.name,
        version=FORMAT.version,
        label=baseline.label,
        dtypes=sorted(facts.dtypes()),
        random_outputs=sorted(baseline.random_outputs),
        former_names=dict(facts.former_names),
        processing=facts.processing,
        allowed_error=facts.allowed_error,
    )
    with replacing(saved_run_output(path), overwrite=overwrite) as scratch:
        writer = RunWriter(scratch)
        with writer.archive, runner:
            for trial in baseline.trials:
                index.runs.append(_write_run(writer, runner, trial, with_layers=layers))
            writer.finish(index)
    return path


def _write_run(writer: RunWriter, runner: Runner, trial: Trial, *, with_layers: bool) -> StoredRun:
    batch = trial.batch
    layers = _write_layers(writer, runner, batch.arrays) if with_layers else {}
    inputs = writer.add_all(batch.arrays)
    outputs = writer.add_all({name: array for name, array in trial.expected.items() if name not in batch.ignored})
    return StoredRun(label=batch.label, inputs=inputs, outputs=outputs, layers=layers)


def _write_layers(writer: RunWriter, runner: Runner, inputs: Arrays) -> dict[str, Entry]:
    layers = layers_of(runner, inputs)
    if layers is None:
        raise InputError(f"{runner.label} shows only its outputs, so it has no layers to save.", code="no-layers")
    with layers:
        return {name: writer.add(array, layers.roles.get(name, ())) for name, array in layers.stream()}
