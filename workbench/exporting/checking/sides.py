"""Finding inputs that take each side of the branches on the data that an export has turned into selections."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.errors import RunError
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.logs import ignoring
from workbench.runners.runner import Runner
from workbench.sampling import variations
from workbench.source_lines import SourceLine

_FRESH_DRAWS = 8


class Side(NamedTuple):
    """A line that tests the data, and the outcomes of the test that lead to this side.

    One that ``is_rejected`` raises an error, so the graph lacks it. It is tried too, in case a caller catches that.
    """

    source: SourceLine | None
    outcomes: tuple[bool, ...]
    is_rejected: bool


class SideProbe(NamedTuple):
    """Some ``sides``, and a ``graph`` of the model's inputs whose outputs say which of them are taken."""

    sides: Sequence[Side]
    graph: Graph

    def taken(self, runner: Runner, inputs: Arrays) -> set[Side]:
        """Return the sides that some inputs take. ``runner`` runs the probe's graph."""
        with ignoring(RunError, outcome="These inputs count for no side."):
            return set(itertools.compress(self.sides, runner.run(inputs).values()))
        return set()


def unusual_inputs(example: Arrays) -> Iterator[tuple[str, Arrays]]:
    """Yield inputs, each with a label, of the kinds that models test for."""
    for name, array in example.items():
        if array.size:
            for label, values in _unusual_values(array):
                yield f"{name} {label}", {**example, name: np.asarray(values).astype(array.dtype)}
    for factor in (2, -1, 10, 0.1, 1e5, 1e-6):
        yield f"the example times {factor:g}", variations.scaled(example, factor)
    for seed in range(_FRESH_DRAWS):
        yield f"fresh inputs {seed + 2}", variations.fresh(example, 1000 + seed, {})


def _unusual_values(array: Array) -> Iterator[tuple[str, Array]]:
    yield "all 0", np.zeros_like(array)
    yield "all 1", np.ones_like(array)
    yield "with a 0", _with_one(array, 0)
    if not is_float(array):
        yield "all at its largest", np.full_like(array, array.max())
        if array.dtype.kind != "b":
            yield "plus 1", array + 1
            yield "times 1000", array.astype(np.int64) * 1000 + 1
        if array.dtype.kind == "i":
            yield "with a -1", _with_one(array, -1)
        return
    with np.errstate(all="ignore"):
        sizes = np.abs(array)
        for shift, sign in itertools.product((0.01, 1, 10, 300), (1, -1)):
            yield f"all {'above' if sign > 0 else 'below'} {sign * shift:g}", sign * (sizes + shift)
        yield "between 0 and 1", (sizes + 0.01) / (sizes.max() + 0.02)
    for label, value in (("a NaN", np.nan), ("an infinity", np.inf), ("minus infinity", -np.inf)):
        yield f"with {label}", _with_one(array, value)


def _with_one(array: Array, value: float) -> Array:
    changed = array.copy()
    changed.flat[-1] = value
    return changed


def side_not_taken(side: Side) -> Finding:
    """Report a side that no input took."""
    message = "None of the inputs that were tried takes both sides of this branch, so one side was not checked."
    fix = f"Give {mention('inputs')} batches that do."
    return Finding("export", message, source=side.source, fix=fix, code="branch-not-taken")
