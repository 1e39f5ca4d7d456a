"""`save_outputs`: a run on one machine, to be examined on another."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from workbench.comparison.compare import baseline_for
from workbench.errors import InputError, RunError
from workbench.files import StrPath, replacing
from workbench.findings import mention
from workbench.inputs.tensors import Arrays
from workbench.runners.outputs_file import FORMAT, Entry, Index, RunWriter, StoredRun
from workbench.runners.runner import Runner, layers_of
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs


def save_outputs(subject: Any, path: StrPath, *, inputs: GivenInputs | None = None, layers: bool = False) -> Path:
    """Run a model, a graph or a runner, and write its inputs and outputs to a .npz file that `compare` takes.

    Args:
        subject: What to run.
        path: The file to write.
        inputs: As for `compare`.
        layers: Write every inner tensor too, for every batch. That can take gigabytes.
    """
    path, runner = Path(path).expanduser(), runner_for(subject)
    if path.suffix.lower() != ".npz":
        raise InputError(
            f"Saved outputs are known by the ending .npz, which {path.name} lacks.", code="bad-output-path"
        )
    baseline = baseline_for(runner, runner, inputs)
    if not baseline.trials:
        raise RunError(
            *baseline.findings or [f"There are no inputs to run on; pass {mention('inputs')}."], code="no-inputs"
        )
    index = Index(
        format=FORMAT.name,
        version=FORMAT.version,
        label=baseline.label,
        dtypes=sorted(runner._dtypes()),
        random_outputs=sorted(baseline._random),
        former_names=dict(runner._former_names()),
    )
    with replacing(path) as scratch, (writer := RunWriter(scratch)).archive, runner:
        for trial in baseline.trials:
            batch, outputs = trial.batch, {k: v for k, v in trial.expected.items() if k not in trial.batch.ignored}
            inner = _write_layers(writer, runner, batch.arrays) if layers else {}
            stored = writer.add_all(batch.arrays), writer.add_all(outputs)
            index.runs.append(StoredRun(label=batch.label, inputs=stored[0], outputs=stored[1], layers=inner))
        writer.finish(index)
    return path


def _write_layers(writer: RunWriter, runner: Runner, inputs: Arrays) -> dict[str, Entry]:
    if (layers := layers_of(runner, inputs)) is None:
        raise InputError(
            f"{runner.label} shows nothing but its outputs, so it has no layers to save.", code="no-layers"
        )
    with layers:
        return {name: writer.add(array, layers.roles.get(name, ())) for name, array in layers.stream()}
