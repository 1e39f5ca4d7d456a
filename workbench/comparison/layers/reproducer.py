"""Saving the few nodes that go wrong, with their real inputs, as files to attach to a bug report."""

from __future__ import annotations

import dataclasses
from importlib import resources
from pathlib import Path
from typing import Any

import onnx_ir as ir

from workbench.comparison.layers.paired_runs import PairedRuns, fetch
from workbench.comparison.tensor_results import LayerComparison
from workbench.edits.extract import Extract
from workbench.errors import InputError
from workbench.file_kinds import head_of
from workbench.graphs.draft import Draft
from workbench.graphs.graph import Graph, graph_outputs
from workbench.graphs.io.onnx_outputs import onnx_outputs
from workbench.graphs.regions import outer_reads
from workbench.inputs.tensors import Array, Arrays, is_number_type
from workbench.runners.layers import Layers
from workbench.runners.outputs_file import FORMAT, Index, RunWriter, StoredRun, saved_run_output
from workbench.runners.runner import facts_of
from workbench.saving.rule import Output, unless, written_with
from workbench.saving.transaction import saving

_PART, _RECORDING, _SCRIPT = "part.onnx", "recorded.npz", "reproduce.py"
_SCRIPT_OPENING = b'"""Run part.onnx on the recorded inputs'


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
        entering = _entering_values(runs, layer, own, other)
        outputs = {}
        if layer.counterpart:
            theirs = fetch(other, [layer.counterpart])[layer.counterpart]
            outputs[layer.name] = theirs if layer.max_error is None else theirs.reshape(layer.shape or ())
        part = own.graph.apply(_Cut(inputs=tuple(entering), outputs=(layer.name,), arrays=entering))
    available = {**runs.own.inputs, **entering}
    inputs = {item.name: _as_typed(part, item.name, available) for item in part.inputs}
    script = resources.files("workbench.runners.ort").joinpath(_SCRIPT).read_bytes()
    needs_weights_file = len(graph_outputs(part, folder / _PART)) > 1
    with saving(reproducer_outputs(folder, has_weights_file=needs_weights_file), overwrite=overwrite) as transaction:
        transaction.scratch_for(folder / _SCRIPT).write_bytes(script)
        part.save(folder / _PART)
        _write_recording(transaction.scratch_for(folder / _RECORDING), runs, inputs, outputs)
    return folder


def _write_recording(path: Path, runs: PairedRuns, inputs: Arrays, outputs: Arrays) -> None:
    source = runs.other.runner
    dtypes = sorted(facts_of(source).dtypes())
    writer = RunWriter(path)
    with writer.archive:
        run = StoredRun(label=runs.batch_label, inputs=writer.add_all(inputs), outputs=writer.add_all(outputs))
        writer.finish(Index(format=FORMAT.name, version=FORMAT.version, label=source.label, dtypes=dtypes, runs=[run]))


def _entering_values(runs: PairedRuns, layer: LayerComparison, own: Layers, other: Layers) -> Arrays:
    """Return the values that enter the part: the other side's, so that no earlier error comes in with them."""
    reads = (value.name or "" for node in runs.region(own, layer.name) for value in outer_reads(node))
    values = fetch(own, [name for name in dict.fromkeys(reads) if name in runs.pairs])
    if not layer.counterpart:
        return values
    theirs = fetch(other, [runs.pairs[name] for name in values])
    for name, mine in values.items():
        its = theirs.get(runs.pairs[name])
        if its is not None and its.size == mine.size:
            values[name] = its.reshape(mine.shape)
    return values


def _as_typed(graph: Graph, name: str, arrays: Arrays) -> Array:
    dtype = graph.tensor(name).dtype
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
