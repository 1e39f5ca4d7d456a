"""Saving the few nodes that go wrong, with their real inputs, as files to attach to a bug report."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.comparison.layers.paired_runs import PairedRuns, Side, fetch
from workbench.comparison.layers.rounding import beyond_rounding, errors_for_own_size, relative_errors
from workbench.comparison.tensor_results import LayerComparison
from workbench.edits.extract import Extract
from workbench.errors import InputError
from workbench.file_kinds import head_of
from workbench.graphs.draft import Draft
from workbench.graphs.graph import Graph, graph_outputs, ir_of
from workbench.graphs.io.onnx_outputs import onnx_outputs
from workbench.graphs.regions import outer_reads
from workbench.inputs.tensors import Array, Arrays, is_number_type
from workbench.number_formats import BF16
from workbench.runners.layers import Layers
from workbench.runners.outputs_file import FORMAT, Index, RunWriter, StoredRun, saved_run_output
from workbench.runners.runner import facts_of
from workbench.runners.selection import runner_for
from workbench.saving.rule import Output, unless, written_with
from workbench.saving.transaction import saving

_PART, _RECORDING, _SCRIPT = "part.onnx", "recorded.npz", "reproduce.py"
_SCRIPT_OPENING = b'"""Run part.onnx on the recorded inputs'
_CHECK, _SIMULATION = "check.json", "simulated.onnx"  # inside the recording
_MOST_SIMULATED_BYTES = 1_900_000_000


@dataclasses.dataclass(frozen=True)
class _Fault:
    """An element of the part's output, by its flat ``index``, and the ``error`` that the comparison found there."""

    index: int
    error: float


@dataclasses.dataclass
class _Check:
    """What reproduce.py needs to judge the part as the comparison did.

    Attributes:
        tolerance: The layer's relative tolerance.
        atol: Its absolute one.
        ran_in: The runtime that the part ran in.
        fault: Where the error shows, if the layer was blamed. It may be within the tolerance.
        has_inputs_with_errors: Whether the inputs are the own side's, whose small errors the layer magnifies.
        runs_unsimulated: False for bf16, which ONNX Runtime's CPU can't compute.
    """

    tolerance: float
    atol: float
    ran_in: str
    fault: _Fault | None = None
    has_inputs_with_errors: bool = False
    runs_unsimulated: bool = True


def reproducer_outputs(folder: Path, *, has_weights_file: bool = False) -> list[Output]:
    """List the files of a reproducer."""
    part, *weights = onnx_outputs(folder / _PART, has_weights_file=has_weights_file)
    script = Output(folder / _SCRIPT, unless(_is_script, "the script of a reproducer"))
    recording = saved_run_output(folder / _RECORDING)
    return [written_with(part, [script, recording], "a part of a reproducer"), *weights, recording, script]


def _is_script(path: Path) -> bool:
    return head_of(path).startswith(_SCRIPT_OPENING)


def save_reproducer(runs: PairedRuns, layer: LayerComparison, folder: Path, *, overwrite: bool) -> Path:
    """Write part.onnx, the other side's values of its inputs and its output as recorded.npz, and reproduce.py."""
    with runs.open() as (own, other):
        if own.graph is None:
            raise InputError("Neither side is an ONNX graph, so there are no nodes to cut out.", code="nothing-to-do")
        entering, outputs, check = _record(runs, layer, own, other)
        part = own.graph.apply(_Cut(inputs=tuple(entering), outputs=(layer.name,), arrays=entering))
        is_simulated = own.simulation is not None
    available = {**runs.own.inputs, **entering}
    inputs = {item.name: _as_typed(part, item.name, available) for item in part.inputs}
    simulation = _simulation_of(part, inputs) if is_simulated else None
    check.runs_unsimulated = simulation is None or BF16.name not in ir_of(part).float_types
    script = resources.files("workbench.runners.ort").joinpath(_SCRIPT).read_bytes()
    needs_weights_file = len(graph_outputs(part, folder / _PART)) > 1
    with saving(reproducer_outputs(folder, has_weights_file=needs_weights_file), overwrite=overwrite) as transaction:
        transaction.scratch_for(folder / _SCRIPT).write_bytes(script)
        part.save(folder / _PART)
        _write_recording(transaction.scratch_for(folder / _RECORDING), runs, inputs, outputs, check, simulation)
    return folder


def _record(runs: PairedRuns, layer: LayerComparison, own: Layers, other: Layers) -> tuple[Arrays, Arrays, _Check]:
    """Return the values that enter a layer, the one that should leave it, and how to judge the result."""
    mine = _entering_values(runs, layer, own)
    if not layer.counterpart:  # the node fails, which needs no judging
        return mine, {}, _Check(0.0, 0.0, runs.own.runner.label)
    entering = _as_on_other_side(runs, mine, other)
    expected = fetch(other, [layer.counterpart])[layer.counterpart]
    check = _Check(*runs.tolerances.of(layer.name, runs.default_tolerance(layer.name), expected), runs.own.runner.label)
    if layer.max_error is not None:
        expected = expected.reshape(layer.shape or ())
    if layer.status != "introduced" or not layer.max_error:
        return entering, {layer.name: expected}, check
    actual = own.rerun(layer.name, entering)
    if actual.shape != expected.shape:  # which the script sees unaided
        return entering, {layer.name: expected}, check
    if layer.share_outside and _clear_fault(runs, layer.name, actual, expected) is None:
        # The layer is right by itself, and magnifies the errors that it is given.
        entering, check.has_inputs_with_errors = mine, True
        actual = own.rerun(layer.name, entering)
    check.fault = _fault(runs, layer.name, actual, expected)
    return entering, {layer.name: expected}, check


def _fault(runs: PairedRuns, name: str, actual: Array, expected: Array) -> _Fault:
    """Return the element that shows a layer's error best."""
    at = _clear_fault(runs, name, actual, expected)
    if at is None:
        at = int(errors_for_own_size(actual, expected, runs.default_tolerance(name)).argmax())
    return _Fault(at, abs(float(actual.flat[at]) - float(expected.flat[at])))


def _clear_fault(runs: PairedRuns, name: str, actual: Array, expected: Array) -> int | None:
    """Return the flat index of the worst element, if a layer mismatches or does more than round."""
    if runs.measure(name, actual, expected).verdict == "mismatch":
        return int(relative_errors(actual, expected).argmax())
    return beyond_rounding(actual, expected, runs.default_tolerance(name))


def _simulation_of(part: Graph, inputs: Arrays) -> bytes | None:
    """Return an ONNX file that computes a part in fp32 and rounds as half precision would, unless it's too large."""
    with Side(runner_for(part), inputs).open() as run, tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        if run.simulation is None or ir_of(run.simulation).weight_bytes > _MOST_SIMULATED_BYTES:
            return None
        return run.simulation.save(Path(folder, _SIMULATION), external_data=False).read_bytes()


def _write_recording(
    path: Path, runs: PairedRuns, inputs: Arrays, outputs: Arrays, check: _Check, simulation: bytes | None
) -> None:
    source = runs.other.runner
    dtypes = sorted(facts_of(source).dtypes())
    writer = RunWriter(path)
    with writer.archive:
        writer.archive.writestr(_CHECK, json.dumps(dataclasses.asdict(check)))
        if simulation:
            writer.archive.writestr(_SIMULATION, simulation)
        run = StoredRun(label=runs.batch_label, inputs=writer.add_all(inputs), outputs=writer.add_all(outputs))
        writer.finish(Index(format=FORMAT.name, version=FORMAT.version, label=source.label, dtypes=dtypes, runs=[run]))


def _entering_values(runs: PairedRuns, layer: LayerComparison, own: Layers) -> Arrays:
    reads = (value.name or "" for node in runs.region(own, layer.name) for value in outer_reads(node))
    return fetch(own, [name for name in dict.fromkeys(reads) if name in runs.pairs])


def _as_on_other_side(runs: PairedRuns, entering: Arrays, other: Layers) -> Arrays:
    """Take the other side's values where it has them, so that no earlier error comes in with them."""
    values = dict(entering)
    theirs = fetch(other, [runs.pairs[name] for name in values])
    for name, mine in values.items():
        its = theirs.get(runs.pairs[name])
        if its is not None and its.size == mine.size:
            values[name] = its.reshape(mine.shape)
    return values


def _as_typed(graph: Graph, name: str, arrays: Arrays) -> Array:
    dtype = graph.tensor(name).dtype
    with np.errstate(over="ignore"):
        return arrays[name].astype(dtype) if is_number_type(dtype) else arrays[name]


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class _Cut(Extract):
    """An `Extract` that takes the new inputs' types from real values, where the graph doesn't state them."""

    arrays: Any = None

    def _change(self, draft: Draft) -> None:
        for name, array in self.arrays.items():
            value = draft.tensor(name)
            value.dtype = value.dtype or ir.DataType.from_numpy(array.dtype)
            value.shape = ir.Shape(array.shape)
        draft.shows_failure = True
        super()._change(draft)
