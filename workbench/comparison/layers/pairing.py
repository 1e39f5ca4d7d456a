"""Matching the inner tensors of one run with those of another."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.errors import RunError
from workbench.graphs.graph import ir_of
from workbench.graphs.matching import Pairs, pair_by_name, pair_by_structure
from workbench.graphs.provenance import module_of
from workbench.inputs.tensors import Array, is_float
from workbench.logs import ignoring
from workbench.runners.layers import Layers, Role

_SAMPLES = 256
_FARTHEST = 0.7  # unrelated tensors are about 1.4 apart
_FEWEST_TO_GUESS = 8  # fewer numbers than this are near each other by chance
_SAME = 1e-5

_Shapes = Mapping[str, tuple[int, ...]]


def pair_layers(own: Layers, other: Layers) -> dict[str, str]:
    """Map this run's tensor names to the other's: by name or structure if the models are alike, or else by value."""
    names = own.names
    theirs = set(other.names)
    shared = {name: name for name in names if name in theirs}
    if own.graph is not None and other.graph is not None:
        first, second = ir_of(other.graph).model, ir_of(own.graph).model
        if _share_half_their_nodes(first, second):
            by_node = _output_names(pair_by_name(first, second), theirs)
            return {mine: its for mine, its in by_node if its not in shared} | shared
        if Counter(node.op_type for node in first.graph) == Counter(node.op_type for node in second.graph):
            return dict(_output_names(pair_by_structure(first, second), theirs))
    elif bool(own.roles) == bool(other.roles) and 2 * len(shared) > min(len(names), len(theirs)):
        return shared
    return _by_value(own, other)


def _share_half_their_nodes(first: ir.Model, second: ir.Model) -> bool:
    return 2 * len(_definitions(first) & _definitions(second)) >= min(len(first.graph), len(second.graph))


def _definitions(model: ir.Model) -> set[object]:
    return {(node.op_type, *map(_before_cast, (*node.inputs, *node.outputs))) for node in model.graph}


def _before_cast(value: ir.Value | None) -> str | None:
    """Return a value's name from before a Cast. A change of precision puts casts between otherwise equal nodes."""
    if value is None:
        return None
    producer = value.producer()
    source = producer.inputs[0] if producer and producer.op_type == "Cast" else value
    return None if source is None else source.name


def _output_names(pairs: Pairs, theirs: set[str]) -> Iterator[tuple[str, str]]:
    for own, other in pairs.items():
        for mine, its in zip(own.outputs, other.outputs, strict=False):
            if mine.name and its.name and its.name in theirs:
                yield mine.name, its.name


@dataclass(frozen=True, eq=False)
class _Sample:
    """A few elements of a tensor. Tensors of one size are sampled at the same positions."""

    name: str
    shape: tuple[int, ...]
    values: Array


def _by_value(own: Layers, other: Layers) -> dict[str, str]:
    theirs, mine = _samples(other), _samples(own)
    pairs: dict[str, str] = {}
    for size in mine.keys() & theirs.keys():
        pairs |= _nearest(mine[size], theirs[size], _FARTHEST if size >= _FEWEST_TO_GUESS else _SAME)
    if own.graph is not None and other.roles:
        _add_pairs_by_module(pairs, ir_of(own.graph).model, _shapes(mine), _shapes(theirs), other.roles)
    return pairs


def _add_pairs_by_module(
    pairs: dict[str, str],
    model: ir.Model,
    own_shapes: _Shapes,
    their_shapes: _Shapes,
    their_roles: Mapping[str, Sequence[Role]],
) -> None:
    """Add the tensors that enter or leave the same PyTorch module on both sides to ``pairs``.

    After a large error no values are alike, but the exporter has noted each node's module.
    """
    by_role = _tensors_by_role(model)
    taken = set(pairs.values())
    calls = Counter(role for roles in their_roles.values() for role in roles)
    for their_name, shape in their_shapes.items():
        if their_name in taken:
            continue
        for role in their_roles.get(their_name, ()):
            if calls[role] != 1:
                continue
            fitting = [name for name in by_role.get(role, ()) if own_shapes.get(name) == shape]
            if len(fitting) == 1 and fitting[0] not in pairs:
                pairs[fitting[0]] = their_name
                break


def _shapes(by_size: Mapping[int, list[_Sample]]) -> _Shapes:
    return {sample.name: sample.shape for samples in by_size.values() for sample in samples}


def _samples(layers: Layers) -> dict[int, list[_Sample]]:
    """Sample each floating-point tensor of a run, and group the samples by the tensor's size."""
    by_size = defaultdict(list)
    with ignoring(RunError, outcome="Only the tensors before the failure are paired by value."):
        for name, array in layers.stream():
            if is_float(array) and array.size:
                values = np.nan_to_num(array.flat[_positions(array.size)].astype(np.float64)).clip(-1e30, 1e30)
                by_size[array.size].append(_Sample(name, array.shape, values))
    return by_size


@functools.lru_cache(64)
def _positions(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLES else np.random.default_rng(0).integers(size, size=_SAMPLES)


def _nearest(mine: list[_Sample], theirs: list[_Sample], farthest: float) -> dict[str, str]:
    """Pair tensors that are each other's nearest. Of equal ones, the same shape and then the earliest wins."""
    first, second = (np.stack([sample.values for sample in side]) for side in (mine, theirs))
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


def _tensors_by_role(model: ir.Model) -> dict[Role, list[str]]:
    """Name the tensors that enter and leave each module."""
    inside = {node: set(_with_parents(module_of(node))) for node in model.graph}
    places: dict[Role, list[str]] = defaultdict(list)
    for node, modules in inside.items():
        for value in node.outputs:
            readers = [inside[reader] for reader in value.consumers() if reader in inside and reader.op_type != "Shape"]
            if value.is_graph_output():
                readers.append(set())  # the caller reads it, outside of all modules
            left = {path for reader in readers for path in modules - reader}
            entered = {path for reader in readers for path in reader - modules}
            for path in left:
                places[path, True].append(value.name or "")
            for path in entered:
                places[path, False].append(value.name or "")
    return places


def _with_parents(module: str | None) -> Iterable[str]:
    parts = module.split(".") if module else []
    return (".".join(parts[: length + 1]) for length in range(len(parts)))
