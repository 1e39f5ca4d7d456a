"""Which inner tensor of one run is which of another."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.errors import RunError
from workbench.graphs.graph import ir_of
from workbench.graphs.matching import Pairs, pair_by_name, pair_by_structure
from workbench.graphs.provenance import module_of
from workbench.inputs.tensors import Array, is_float
from workbench.runners.layers import Layers, Role

_SAMPLES = 256
_FARTHEST = 0.7  # unrelated tensors are about 1.4 apart
_FEWEST_TO_GUESS = 8  # fewer numbers than this are near each other by chance
_SAME = 1e-5


def pair_layers(own: Layers, other: Layers) -> dict[str, str]:
    """Give the other run's name for this one's tensors: by name or structure if they are akin, or else by value."""
    names, theirs = own.names, set(other.names)
    shared = {name: name for name in names if name in theirs}
    if own.graph is not None and other.graph is not None:
        first, second = ir_of(other.graph).model, ir_of(own.graph).model
        if 2 * len(_definitions(first) & _definitions(second)) >= min(len(first.graph), len(second.graph)):
            taken = set(shared.values())
            return {k: v for k, v in _results(pair_by_name(first, second), theirs) if v not in taken} | shared
        if Counter(node.op_type for node in first.graph) == Counter(node.op_type for node in second.graph):
            return dict(_results(pair_by_structure(first, second), theirs))
    elif bool(own.roles) == bool(other.roles) and 2 * len(shared) > min(len(names), len(theirs)):
        return shared
    return _by_value(own, other)


def _definitions(model: ir.Model) -> set[object]:
    return {(node.op_type, *map(_before_cast, (*node.inputs, *node.outputs))) for node in model.graph}


def _before_cast(value: ir.Value | None) -> str | None:
    """A change of precision puts casts between nodes that are otherwise the same."""
    if value is not None and (maker := value.producer()) and maker.op_type == "Cast":
        value = maker.inputs[0]
    return None if value is None else value.name


def _results(pairs: Pairs, theirs: set[str]) -> Iterator[tuple[str, str]]:
    for own, other in pairs.items():
        for mine, its in zip(own.outputs, other.outputs, strict=False):
            if mine.name and its.name and its.name in theirs:
                yield mine.name, its.name


@dataclass(frozen=True, eq=False)
class _Sample:
    name: str
    shape: tuple[int, ...]
    sample: Array


def _by_value(own: Layers, other: Layers) -> dict[str, str]:
    theirs, mine = _samples(other), _samples(own)
    pairs: dict[str, str] = {}
    for size in mine.keys() & theirs.keys():
        pairs |= _nearest(mine[size], theirs[size], _FARTHEST if size >= _FEWEST_TO_GUESS else _SAME)
    if own.graph is not None and other.roles:
        # Past a gross error no values are alike, but the exporter has noted each node's module.
        places, taken = _places(ir_of(own.graph).model), set(pairs.values())
        shapes = {sketch.name: sketch.shape for sketches in mine.values() for sketch in sketches}
        calls = Counter(role for roles in other.roles.values() for role in roles)
        for sketch in (sketch for sketches in theirs.values() for sketch in sketches if sketch.name not in taken):
            for role in (role for role in other.roles.get(sketch.name, ()) if calls[role] == 1):
                fitting = [name for name in places.get(role, ()) if shapes.get(name) == sketch.shape]
                if len(fitting) == 1 and fitting[0] not in pairs:
                    pairs[fitting[0]] = sketch.name
                    break
    return pairs


def _samples(layers: Layers) -> dict[int, list[_Sample]]:
    by_size = defaultdict(list)
    with contextlib.suppress(RunError):  # the scan meets it again, and tells of it
        for name, array in layers.stream():
            if is_float(array) and array.size:
                sample = np.nan_to_num(array.flat[_positions(array.size)].astype(np.float64)).clip(-1e30, 1e30)
                by_size[array.size].append(_Sample(name, array.shape, sample))
    return by_size


@functools.lru_cache(64)
def _positions(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLES else np.random.default_rng(0).integers(size, size=_SAMPLES)


def _nearest(mine: list[_Sample], theirs: list[_Sample], farthest: float) -> dict[str, str]:
    """Pair tensors that are each other's nearest. Of equal ones, the same shape and then the earliest wins."""
    first, second = (np.stack([sketch.sample for sketch in side]) for side in (mine, theirs))
    rows, columns = np.square(first).sum(axis=1)[:, None], np.square(second).sum(axis=1)
    with np.errstate(all="ignore"):
        distances = np.sqrt(np.maximum(rows + columns - 2 * first @ second.T, 0) / np.maximum(rows, columns))
    distances = np.nan_to_num(distances, nan=np.inf).round(7)  # two that are all zeros say nothing
    best = np.minimum(distances.min(axis=1, keepdims=True), distances.min(axis=0))
    close = zip(*np.nonzero((distances <= best + _SAME) & (distances < farthest)), strict=True)
    pairs: dict[str, str] = {}
    taken: set[int] = set()
    for row, column in sorted(close, key=lambda at: (mine[at[0]].shape != theirs[at[1]].shape, at)):
        if mine[row].name not in pairs and column not in taken:
            pairs[mine[row].name] = theirs[column].name
            taken.add(column)
    return pairs


def _places(model: ir.Model) -> dict[Role, list[str]]:
    """Name the tensors that enter and leave each module."""
    inside = {node: set(_with_parents(module_of(node))) for node in model.graph}
    places: dict[Role, list[str]] = defaultdict(list)
    for node, modules in inside.items():
        for value in node.outputs:
            readers = [inside[reader] for reader in value.consumers() if reader in inside and reader.op_type != "Shape"]
            readers += [set()] * value.is_graph_output()
            left, entered = {m for r in readers for m in modules - r}, {m for r in readers for m in r - modules}
            for role in [*((path, True) for path in left), *((path, False) for path in entered)]:
                places[role].append(value.name or "")
    return places


def _with_parents(module: str | None) -> Iterable[str]:
    parts = module.split(".") if module else []
    return (".".join(parts[: length + 1]) for length in range(len(parts)))
