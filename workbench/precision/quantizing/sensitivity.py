"""How far each layer moves the outputs when it alone is quantized."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from workbench import jobs
from workbench.comparison.accuracy.errors import relative_error
from workbench.errors import RunError
from workbench.graphs.provenance import module_of, source_of
from workbench.logs import ignoring
from workbench.precision.quantizing.study import Run, Study
from workbench.precision.quantizing.switchboard import RESIDUALS
from workbench.source_lines import SourceLine

_MOST_RUNS = 48  # each runs the whole graph, so one for every layer would take quadratic time
_MULTIPLY_ADDS = 5e9  # of the batches in one such run, unless a single batch has more
_WORTH_OF_RESIDUALS = 0.02  # they save memory traffic, which counts as this share of the multiply-adds
_LARGEST_ERROR = 10.0  # stands for NaN, or for another shape


@dataclass(frozen=True)
class Sensitivity:
    """What quantizing one layer does.

    Attributes:
        node: The layer's node.
        module: The PyTorch module that it came from, if known.
        source: The line of code, if known.
        error: The relative L2 error of the outputs when only this layer is quantized.
        share: Its share of the multiply-adds with weights.
        is_estimate: Whether it was measured together with its neighbours, as in large graphs.
    """

    node: str
    module: str | None
    source: SourceLine | None
    error: float
    share: float
    is_estimate: bool


def measure_sensitivity(study: Study, run_with: Callable[[Collection[str]], Run]) -> dict[str, Sensitivity]:
    """Return each layer's sensitivity in the graph's order, and then that of any `RESIDUALS`."""
    number = int(np.clip(_MULTIPLY_ADDS / (sum(study.multiply_adds.values()) or 1), 1, min(study.seen, 8)))
    batches, probes = [study.trials[index].batch.arrays for index in range(number)], study.probes
    expected = [{name: outputs[name] for name in probes} for outputs in map(run_with(()), batches)]

    def error_with(group: list[str]) -> float:
        with ignoring(RunError, outcome="These layers count as the most sensitive."):
            errors = [
                max(relative_error(array, actual.get(name)) for name, array in outputs.items())
                for outputs, actual in zip(expected, map(run_with(group), batches), strict=True)
            ]
            return min(math.sqrt(np.mean(np.square(errors))), _LARGEST_ERROR)
        return _LARGEST_ERROR

    found, groups = {}, _groups(study)
    for done, group in enumerate(groups):
        jobs.report(f"Measuring the sensitivity of {group[0]}", done / len(groups))
        error, noises = error_with(group), np.array([study.noise[name] for name in group]) + 1e-30
        for name, share in zip(group, noises / noises.sum(), strict=True):
            node = study.layers[name].node
            figures = error * math.sqrt(share), study.share_of([name]), len(group) > 1
            found[name] = Sensitivity(name, module_of(node), source_of(node), *figures)
    ordered = {name: found[name] for name in study.free}
    if joined := list(study.calibration.skips):
        added = math.sqrt(max(error_with([*joined, RESIDUALS]) ** 2 - error_with(joined) ** 2, 0))
        ordered[RESIDUALS] = Sensitivity(RESIDUALS, None, None, added, _WORTH_OF_RESIDUALS, is_estimate=True)
    return ordered


def _groups(study: Study) -> list[list[str]]:
    """Each layer stands alone, or in a large graph those with the most noise for their cost do."""
    names = study.free
    if len(names) <= _MOST_RUNS:
        return [[name] for name in names]
    by_noise = sorted(names, key=lambda name: -study.noise[name] / (study.multiply_adds[name] or 1))
    alone = by_noise[: _MOST_RUNS // 2]
    others = np.array_split([name for name in names if name not in alone], _MOST_RUNS // 2)
    return [*([name] for name in alone), *(group.tolist() for group in others)]
