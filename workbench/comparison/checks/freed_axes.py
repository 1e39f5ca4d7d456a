"""Trials at other sizes of the axes that a graph has made dynamic."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.comparison.baseline import Baseline, on_batch
from workbench.comparison.verdicts import Trial
from workbench.errors import RunError, listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, axis_limits_of, metadata_of
from workbench.graphs.shapes.typical import dynamic_axes
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.logs import ignoring, log_ignored
from workbench.runners.runner import Runner, UnsupportedError
from workbench.sampling import variations
from workbench.sampling.batches import inputs_for

Places = Sequence[tuple[str, int]]  # the inputs that have an axis, each with its position

_BATCH_NAME = re.compile(r".*batch.*|bs|bsz|b|n", re.IGNORECASE)
_PARTS = 3  # a third sample shows a mix-up that a symmetry between two would hide


@dataclass
class FreedSizes:
    """What trying other sizes gave: more ``trials``, ``findings`` on what wasn't compared, and ``failures``."""

    trials: list[Trial] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    failures: list[Finding] = field(default_factory=list)


def try_freed_axes(
    baseline: Baseline, reference: Runner, base: Graph | None, graph: Graph, candidate: Runner
) -> FreedSizes:
    """Try each axis that is dynamic in ``graph``, and fixed in the ``base`` that computes what the reference does.

    Without a base, those are the dynamic axes that have one size in all trials.
    """
    found = FreedSizes()
    if not baseline.trials:
        return found
    example = baseline.trials[0].batch.arrays
    freed = _freed_axes(base, graph, example) if base else _unvaried_axes(baseline, candidate)
    for axis, places in freed.items():
        name, position = places[0]
        size = example[name].shape[position]
        sizes = dict.fromkeys(axis_limits_of(graph).nearest(axis, other) for other in (size + 1, 2 * size))
        batches = [Batch(f"{axis}={other}", _resized(example, places, other)) for other in sizes]
        is_first_axis = all(position == 0 for _, position in places)
        trial = _first_trial(reference, batches)
        if trial:
            found.trials.append(trial)
            if is_first_axis and size > 1 and axis_limits_of(graph).allows(axis, 1):  # models often treat it apart
                single = _first_trial(reference, [Batch(f"{axis}=1", _resized(example, places, 1))])
                found.trials += filter(None, [single])
            continue
        failure = _failure_on_all(candidate, batches, baseline)
        if failure and base:
            found.failures.append(failure)
            break
        if failure:
            message = f"Neither side runs at the other sizes of {axis} that were tried."
            found.findings.append(Finding("compare", message, code="not-compared"))
            continue
        if is_first_axis and (_BATCH_NAME.fullmatch(axis) or size == 1):
            _add_stacked(found, baseline, reference, candidate, axis, places)
        else:
            message = f"The graph runs at other sizes of {axis}, but the reference doesn't, so they were not compared."
            found.findings.append(Finding("compare", message, code="not-compared"))
    return found


def _add_stacked(
    found: FreedSizes, baseline: Baseline, reference: Runner, candidate: Runner, axis: str, places: Places
) -> None:
    """For a reference that takes one batch size only, a larger batch must give its parts' results, stacked."""
    example = baseline.trials[0].batch.arrays
    batched = [name for name, _ in places]
    size = example[batched[0]].shape[0]
    fresh = (variations.fresh(example, seed) for seed in range(1, _PARTS))
    parts = [example, *({**example, **{name: arrays[name] for name in batched}} for arrays in fresh)]
    label = f"{axis}={size * _PARTS}, against {_PARTS} of the reference's batches stacked"
    batch = Batch(label, {**example, **{name: np.concatenate([part[name] for part in parts]) for name in batched}})
    names = baseline.names_for(candidate)
    try:
        with reference:
            results = [reference.run(part) for part in parts]
    except RunError as error:
        message = f"Other sizes of {axis} were not compared. {error.findings[0].message}"
        found.findings.append(Finding("compare", message, code="not-compared"))
        return
    shapes = {}
    with ignoring(RunError, outcome="The trial shows this failure."), candidate:
        outputs = candidate.run(inputs_for(candidate, batch, names))
        shapes = {names.get(name, name): array.shape for name, array in outputs.items()}
    stacked = {name: _stacked([result[name] for result in results], size, shapes.get(name)) for name in results[0]}
    found.trials.append(Trial(batch, {name: array for name, array in stacked.items() if array is not None}))
    unstacked = [name for name, array in stacked.items() if array is None]
    if unstacked:
        message = f"{listing(unstacked)} can't be stacked along {axis}, and was not compared at other sizes."
        found.findings.append(Finding("compare", message, code="not-compared"))


def _stacked(parts: Sequence[Array], size: int, candidates_shape: tuple[int, ...] | None) -> Array | None:
    """Join an output's parts along its batch axis. Where several axes could be that, the candidate shows which."""
    first = parts[0]
    shape = first.shape if candidates_shape is None or len(candidates_shape) != first.ndim else candidates_shape
    if shape == first.shape and all(np.array_equal(first, part) for part in parts):
        return first  # a constant
    possible = [axis for axis, length in enumerate(first.shape) if length == size or axis == 0]
    grown = [axis for axis in possible if shape[axis] != first.shape[axis]]
    sized = [axis for axis in possible if first.shape[axis] == size]
    axis = next(iter(grown or sized), None)
    if axis is None or len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        return None
    return np.concatenate(parts, axis)


def by_original_name(graph: Graph, tensors: Sequence[TensorInfo]) -> dict[str, TensorInfo]:
    """Key a graph's inputs or outputs by the names that they had before any edit."""
    return {metadata_of(graph).former_names.get(item.name, item.name): item for item in tensors}


def _freed_axes(base: Graph, graph: Graph, example: Arrays) -> dict[str, list[tuple[str, int]]]:
    """Map each axis that was fixed and is now dynamic to its places in the example: an input's name and a position."""
    before, after = by_original_name(base, base.inputs), by_original_name(graph, graph.inputs)
    freed: dict[str, list[tuple[str, int]]] = {}
    for original, item in after.items():
        if original not in before:
            continue
        name = original if original in example else before[original].name
        for position, (old, new) in enumerate(zip(before[original].shape or (), item.shape or (), strict=False)):
            if isinstance(old, int) and not isinstance(new, int) and name in example:
                freed.setdefault(new or f"axis {position} of {item.name}", []).append((name, position))
    return freed


def _unvaried_axes(baseline: Baseline, candidate: Runner) -> dict[str, list[tuple[str, int]]]:
    names = baseline.names_for(candidate)
    batches = [trial.batch for trial in baseline.trials if trial.batch.renamed(names).fits(candidate.inputs)]
    unvaried = {}
    for axis, own_places in dynamic_axes(candidate.inputs).items():
        places = [(names.get(name, name), position) for name, position in own_places]
        name, position = places[0]
        if len({batch.arrays[name].shape[position] for batch in batches}) == 1:
            unvaried[axis] = places
    return unvaried


def _resized(example: Arrays, places: Sequence[tuple[str, int]], size: int) -> Arrays:
    shapes = {name: list(array.shape) for name, array in example.items()}
    for name, position in places:
        shapes[name][position] = size
    return variations.fresh(example, 1, {name: tuple(shape) for name, shape in shapes.items()})


def _first_trial(reference: Runner, batches: Sequence[Batch]) -> Trial | None:
    """Return the first batch that the reference runs, with its outputs."""
    with reference:
        for batch in batches:
            with ignoring(RunError, outcome=f"The reference fails on {batch.label}, so that size is not compared."):
                return Trial(batch, reference.run(batch.arrays))
    return None


def _failure_on_all(candidate: Runner, batches: Sequence[Batch], baseline: Baseline) -> Finding | None:
    """Return the candidate's first failure if it fails on every batch."""
    failures = []
    with candidate:
        for batch in batches:
            try:
                candidate.run(inputs_for(candidate, batch, baseline.names_for(candidate)))
            except UnsupportedError:
                log_ignored("The runtime can't run this graph, which doesn't count as a failure of the graph.")
                return None
            except RunError as error:
                failures.append(on_batch(error.findings[0], batch))
    return failures[0] if len(failures) == len(batches) else None
