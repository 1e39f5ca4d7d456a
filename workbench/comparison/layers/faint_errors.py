"""Finding a layer whose own error is within the tolerance, and still makes an output mismatch.

Such an error can't be told by its size alone. So the first layers are given the other side's values, and a binary
search finds how many that takes for the output's error to go.
"""

from __future__ import annotations

import bisect
import dataclasses
import math

import numpy as np

from workbench import jobs
from workbench.comparison.layers.culprits import culprit
from workbench.comparison.layers.paired_runs import fetch
from workbench.comparison.layers.rounding import NOISE_SHARE, beyond_rounding, errors_for_own_size, relative_errors
from workbench.comparison.layers.scan import LayerScan, place_of
from workbench.comparison.tensor_results import LayerComparison
from workbench.errors import RunError
from workbench.inputs.tensors import Array
from workbench.logs import ignoring
from workbench.runners.layers import Layers

_JUMP = 20  # an error that is this many times any earlier one is taken to be new


def faint_origin(scan: LayerScan, suspect: LayerComparison | None, *, is_unstable: bool) -> LayerComparison | None:
    """Return the layer that causes the outputs' mismatch, unless that is ``suspect``, or nothing but rounding.

    In a model that ``is_unstable``, rounding alone could cause the mismatch, so more is taken for rounding.
    """
    if not any(layer.node for layer in scan.layers.values()):
        return _first_jump(scan, suspect)
    finals = [scan.layers[name] for name in scan.final_layers if scan.layers[name].max_error]
    if not finals:
        return None
    output = max(finals, key=lambda layer: (layer.status != "match", layer.relative_l2 or 0))
    with scan.runs.open() as (own, other), ignoring(RunError, ValueError, outcome="No faint error is looked for."):
        search = _Search(scan, own, other, output.name)
        if suspect and search.comes_from(suspect):
            return None
        return search.origin(generous=is_unstable)
    return None


class _Search:
    """Runs the own side's graph from some layer on, with the other side's values for all layers before."""

    def __init__(self, scan: LayerScan, own: Layers, other: Layers, output: str) -> None:
        self._scan = scan
        self._own = own
        self._other = other
        self._output = output
        self._names = _layers_behind(scan, output)
        self._expected = self._their_values([output])[output]
        self._error = self._error_of(own.rerun(output, {}))

    def comes_from(self, layer: LayerComparison) -> bool:
        """Return whether a layer has a part in the output's error, and the layers before it not the most."""
        if not math.isfinite(self._error):
            return True
        if layer.name not in self._names:
            return False
        index = self._names.index(layer.name)
        before = self._error_after(index - 1) if index else self._error
        return before >= self._error / 2 and self._error_after(index) < 0.9 * before

    def origin(self, *, generous: bool) -> LayerComparison | None:
        """Return the layer that the output's error comes from, if it does more than round and wasn't blamed yet."""
        index = bisect.bisect_left(range(len(self._names) - 1), True, key=self._is_repaired_through)
        layer = self._scan.layers[self._names[index]]
        if layer.status == "introduced" or not layer.max_error:
            return None
        given = self._their_values([*self._reads(layer.name), layer.name])
        expected = given.pop(layer.name)
        actual = self._own.rerun(layer.name, given)
        runs = self._scan.runs
        if runs.measure(layer.name, actual, expected).verdict == "mismatch":
            return None  # the scan has passed over it, as the second of two overflows
        tolerance = runs.default_tolerance(layer.name)
        at = beyond_rounding(actual, expected, tolerance, generous=generous)
        if at is None:
            # A channel may be a single value, as in a batch of one. Only its effect tells that from noise near zero.
            errors = errors_for_own_size(actual, expected, tolerance)
            if not errors.any() or not self._is_repaired_through(index, np.where(errors, expected, actual)):
                return None
            at = int(errors.argmax())
        error = abs(float(actual.flat[at]) - float(expected.flat[at]))
        reason = (
            f"is off by {error:.3g} in a value of {float(expected.flat[at]):.3g} by itself, which is within the "
            f"tolerance but more than rounding, and makes {self._output} differ"
        )
        nodes = runs.region(self._own, layer.name)
        place = place_of(culprit(nodes, self._other), nodes)
        place["module"] = place["module"] or layer.module
        return dataclasses.replace(layer, status="introduced", reason=reason, **place)

    def _is_repaired_through(self, index: int, values: Array | None = None) -> bool:
        return self._error_after(index, values) < self._error / 2

    def _error_after(self, index: int, values: Array | None = None) -> float:
        """Return the output's error when the layers up to ``index`` are right. The last can get other ``values``."""
        jobs.report("Looking for the first wrong layer")
        later = self._names[index + 1 :]
        if not later:
            return 0.0 if values is None else self._error_of(values)
        crossing = {read for name in later for read in self._reads(name)}.difference(later)
        given = self._their_values([name for name in self._names if name in crossing])
        if values is not None:
            given[self._names[index]] = values
        return self._error_of(self._own.rerun(self._output, given))

    def _error_of(self, actual: Array) -> float:
        return float(relative_errors(actual, self._expected).max())

    def _reads(self, name: str) -> list[str]:
        return [read for read in self._scan.reads[name] if read in self._scan.layers]

    def _their_values(self, names: list[str]) -> dict[str, Array]:
        pairs, layers = self._scan.runs.pairs, self._scan.layers
        theirs = fetch(self._other, [pairs[name] for name in names])
        return {name: theirs[pairs[name]].reshape(layers[name].shape or ()) for name in names}


def _layers_behind(scan: LayerScan, output: str) -> list[str]:
    """Name, in order, an output and the layers that it is computed from."""
    needed = {output}
    for name in reversed(scan.layers):
        if name in needed:
            needed.update(scan.reads[name])
    return [name for name in scan.layers if name in needed]


def _first_jump(scan: LayerScan, suspect: LayerComparison | None) -> LayerComparison | None:
    """Without a graph nothing can run again, so take the last layer up to ``suspect`` at which the error leaps."""
    origin = None
    before = 0.0
    for layer in scan.layers.values():
        error = math.inf if layer.relative_l2 is None else layer.relative_l2
        if error > max(_JUMP * before, NOISE_SHARE**2 * scan.runs.default_tolerance(layer.name)):
            origin = layer
        if layer is suspect:
            break
        before = max(before, error)
    if origin is None or origin.status != "match":
        return None
    reason = f"is off by up to {origin.max_error:.3g}, which is within the tolerance but far more than any layer before"
    return dataclasses.replace(origin, status="introduced", reason=reason)
