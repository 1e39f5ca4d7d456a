"""The few nodes that go wrong, with their real inputs, as files to attach to a bug report."""

from __future__ import annotations

import dataclasses
from importlib import resources
from pathlib import Path
from typing import Any

import onnx_ir as ir

from workbench.comparison.layers.scan import LayerScan, fetch
from workbench.comparison.tensor_results import LayerComparison
from workbench.edits.extract import Extract
from workbench.errors import InputError
from workbench.files import replacing
from workbench.graphs.draft import Draft
from workbench.graphs.graph import Graph
from workbench.graphs.regions import outer_reads
from workbench.inputs.tensors import Array, Arrays, is_number_type
from workbench.runners.layers import Layers
from workbench.runners.outputs_file import FORMAT, Index, RunWriter, StoredRun


def save_reproducer(scan: LayerScan, layer: LayerComparison, folder: Path) -> Path:
    """Write part.onnx, the other side's values at its two ends as recorded.npz, and reproduce.py."""
    with scan.sides() as (own, other):
        if own.graph is None:
            raise InputError("Neither side is an ONNX graph, so there are no nodes to cut out.", code="nothing-to-do")
        starts = _starts(scan, layer, own, other)
        ends = {}
        if layer.counterpart:
            theirs = fetch(other, [layer.counterpart])[layer.counterpart]
            ends[layer.name] = theirs if layer.max_error is None else theirs.reshape(layer.shape or ())
        part = own.graph.apply(_Cut(inputs=tuple(starts), outputs=(layer.name,), arrays=starts))
    inputs = {item.name: _as_typed(part, item.name, {**scan.own_inputs, **starts}) for item in part.inputs}
    part.save(folder / "part.onnx")
    source = scan.runners[1]
    with replacing(folder / "recorded.npz") as scratch, (writer := RunWriter(scratch)).archive:
        run = StoredRun(label=scan.batch.label, inputs=writer.add_all(inputs), outputs=writer.add_all(ends))
        writer.finish(
            Index(
                format=FORMAT.name,
                version=FORMAT.version,
                label=source.label,
                dtypes=sorted(source._dtypes()),
                runs=[run],
            )
        )
    with replacing(folder / "reproduce.py") as scratch:
        scratch.write_bytes(resources.files("workbench.runners.ort").joinpath("reproduce.py").read_bytes())
    return folder


def _starts(scan: LayerScan, layer: LayerComparison, own: Layers, other: Layers) -> Arrays:
    """Give the values that enter the part: the other side's, so that no earlier error comes in with them."""
    nodes = scan.region(own, layer.name)
    names = list(dict.fromkeys(v.name or "" for node in nodes for v in outer_reads(node) if v.name in scan.pairs))
    mine = fetch(own, names)
    theirs = fetch(other, [scan.pairs[name] for name in mine]) if layer.counterpart else {}
    return {
        name: its.reshape(array.shape) if (its := theirs.get(scan.pairs[name], array)).size == array.size else array
        for name, array in mine.items()
    }


def _as_typed(graph: Graph, name: str, arrays: Arrays) -> Array:
    dtype = graph.tensor(name).dtype
    return arrays[name].astype(dtype) if is_number_type(dtype) else arrays[name]


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class _Cut(Extract):
    """Takes the new inputs' types from real values, where the graph doesn't state them."""

    arrays: Any = None

    def _change(self, draft: Draft) -> None:
        for name, array in self.arrays.items():
            value = draft.tensor(name)
            value.dtype, value.shape = value.dtype or ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        draft.shows_failure = True
        super()._change(draft)
