"""The inputs that a kit carries, and the outputs that it expects for them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.comparison.baseline import Baseline
from workbench.comparison.compare import run_reference
from workbench.engines.profiles import holds_sizes, profile_taking
from workbench.errors import InputError, RunError, listing
from workbench.findings import mention
from workbench.graphs.graph import Graph
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays, TensorInfo, format_shape
from workbench.options.shape_ranges import Profile
from workbench.runners.outputs_file import FORMAT, Index, RunWriter, StoredRun
from workbench.runners.processed.runner import processed_like
from workbench.runners.runner import Runner, aliases_between, facts_of
from workbench.runners.selection import runner_for
from workbench.sampling import variations
from workbench.sampling.batches import GivenInputs, inputs_for
from workbench.sampling.choosing import batch_choices

_BOUNDS = ("smallest", "usual", "largest")
_MOST_ELEMENTS = 500_000  # of the inputs at a profile's end. More would make the kit slow to write, and large
_MOST_OUTPUT_ELEMENTS = 20_000_000  # of any made-up batch but the first


@dataclass(frozen=True)
class ExpectedRun:
    """One batch under the graph's names, with the index of the ``profile`` that takes it."""

    label: str
    inputs: Arrays
    outputs: Arrays
    profile: int


@dataclass(frozen=True)
class Expectations:
    """The ``runs`` with their ``index``, and in ``doubt`` why agreeing with them would prove nothing."""

    runs: Sequence[ExpectedRun]
    index: Index
    doubt: str

    def write(self, path: Path) -> None:
        """Write them as saved outputs."""
        writer = RunWriter(path)
        with writer.archive:
            runs = [
                StoredRun(label=run.label, inputs=writer.add_all(run.inputs), outputs=writer.add_all(run.outputs))
                for run in self.runs
            ]
            writer.finish(self.index.model_copy(update={"runs": runs}))


def expectations(graph: Graph, reference: Any, inputs: GivenInputs | None, profiles: Sequence[Profile]) -> Expectations:
    """Run the reference, by default the graph itself, on inputs that the profiles take."""
    own = runner_for(graph)
    other = own if reference is None else processed_like(runner_for(reference), own)
    names = aliases_between(own, other)
    _check_same_names("input", own.inputs, names, facts_of(other).input_names)
    choices = (_fitted(batches, own, names, profiles, inputs is None) for batches in batch_choices(other, own, inputs))
    baseline = run_reference(other, choices, {}, strict=inputs is not None)
    if not baseline.trials:
        lack = f"No inputs that fit the profiles could be made; pass {mention('inputs')}."
        raise RunError(*baseline.findings or [lack], code="no-inputs")
    _check_same_names("output", graph.outputs, names, baseline.trials[0].expected.keys())
    graph_names = {theirs: ours for ours, theirs in names.items()}
    wanted = {tensor.name for tensor in graph.outputs}
    runs: list[ExpectedRun] = []
    for trial in baseline.trials:
        is_huge = sum(array.size for array in trial.expected.values()) > _MOST_OUTPUT_ELEMENTS
        if is_huge and runs and inputs is None:
            continue
        arrays = _as_inputs(own, trial.batch, names)
        kept = {
            graph_names.get(name, name): item
            for name, item in trial.expected.items()
            if name not in trial.batch.ignored
        }
        outputs = {name: array for name, array in kept.items() if name in wanted}
        runs.append(ExpectedRun(trial.batch.label, arrays, outputs, profile_taking(profiles, own.inputs, arrays) or 0))
    index = Index(
        format=FORMAT.name,
        version=FORMAT.version,
        label=baseline.label,
        dtypes=sorted(facts_of(other).dtypes()),
        random_outputs=sorted(graph_names.get(name, name) for name in baseline.random_outputs),
        former_names=dict(facts_of(own).former_names),
        processing=facts_of(own).processing,
    )
    return Expectations(runs, index, _doubt(baseline, own, is_own=other is own))


def _check_same_names(side: str, own: Sequence[TensorInfo], names: dict[str, str], theirs: Set[str]) -> None:
    missing = [tensor.name for tensor in own if names.get(tensor.name, tensor.name) not in theirs]
    if missing:
        message = f"The reference lacks the graph's {side} {listing(missing)}; it has {listing(sorted(theirs))}."
        raise InputError(message, code="unknown-name")


def _doubt(baseline: Baseline, own: Runner, *, is_own: bool) -> str:
    """Say why even the graph gets no match. A kit that can only fail, for a reason that is known here, is refused."""
    result = baseline.judge(own, known={trial.batch: trial.expected for trial in baseline.trials if is_own})
    if result.verdict == "mismatch":
        raise InputError(f"The graph differs from the reference already here. {result.reason}", code="wrong-export")
    return result.reason if result.verdict == "inconclusive" and result.outputs else ""


def _as_inputs(own: Runner, batch: Batch, names: dict[str, str]) -> Arrays:
    arrays = inputs_for(own, batch, names)
    return {tensor.name: arrays[tensor.name] for tensor in own.inputs}


def _fitted(
    batches: list[Batch], own: Runner, names: dict[str, str], profiles: Sequence[Profile], are_made_up: bool
) -> list[Batch]:
    """Keep the batches that the engine will take. Made-up ones are joined by some at the profiles' own shapes."""
    if are_made_up and batches:
        usual, *ends = (list(_at_bound(batches[0], own, names, profiles, bound)) for bound in (1, 0, 2))
        batches = list(dict.fromkeys([*usual, *batches, *ends[0], *ends[1]]))
    fitting = []
    for batch in batches:
        arrays = _as_inputs(own, batch, names)
        if profile_taking(profiles, own.inputs, arrays) is not None and not batch.needs_fp32:
            fitting.append(batch)
        elif not are_made_up:
            shapes = ", ".join(f"{name} {format_shape(array.shape)}" for name, array in arrays.items())
            message = f"No profile takes {batch.label} ({shapes}); give a range with {mention('shapes')}."
            raise InputError(message, code="bad-shapes")
    return fitting


def _at_bound(
    batch: Batch, own: Runner, names: dict[str, str], profiles: Sequence[Profile], bound: int
) -> Iterator[Batch]:
    """Yield a batch at the smallest, usual or largest shapes of each profile. It stays itself if it has them."""
    inputs = {tensor.name: tensor for tensor in own.inputs}
    for number, profile in enumerate(profiles, 1):
        wanted = {names.get(name, name): shapes[bound] for name, shapes in profile.items()}
        is_new = any(shapes[bound] != shapes[1] for shapes in profile.values())
        if _BOUNDS[bound] != "usual" and not (is_new and sum(map(math.prod, wanted.values())) <= _MOST_ELEMENTS):
            continue
        sizes = {names.get(name, name) for name, shapes in profile.items() if holds_sizes(inputs[name], shapes)}
        if not sizes and all(batch.arrays[name].shape == shape for name, shape in wanted.items()):
            yield batch
            continue
        arrays = variations.stretched(batch.arrays, {name: wanted[name] for name in wanted if name not in sizes})
        for name in sizes:
            arrays[name] = np.array(wanted[name], arrays[name].dtype).reshape(arrays[name].shape)
        label = f"the {_BOUNDS[bound]} shapes" + (f" of profile {number}" if len(profiles) > 1 else "")
        yield dataclasses.replace(batch, label=label, arrays=arrays, slack={})
