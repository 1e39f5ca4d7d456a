"""Finding, among the scanned layers, the first whose error reaches the outputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from workbench.comparison.layers.faint_errors import faint_origin
from workbench.comparison.layers.paired_runs import fetch
from workbench.comparison.layers.rounding import NOISE_SHARE
from workbench.comparison.layers.scan import LayerScan
from workbench.comparison.tensor_results import LayerComparison
from workbench.errors import RunError
from workbench.logs import ignoring

_MOST_ORIGINS_TESTED = 6
_UNSTABLE_GAIN = 100


def find_divergence(
    scan: LayerScan, *, outputs_differ: bool
) -> tuple[tuple[LayerComparison, ...], LayerComparison | None]:
    """Return all layers, and the first divergence if there is one."""
    suspects = _suspects(scan, outputs_differ=outputs_differ)
    first = _first_that_matters(scan, suspects) if suspects else None
    layers = dict(scan.layers)
    if outputs_differ and not scan.failure:
        amplifier = _amplifier(scan)
        is_unstable = amplifier is not None and _gain(scan, amplifier) > _UNSTABLE_GAIN
        faint = faint_origin(scan, first, is_unstable=is_unstable)
        if faint and first and first.node is None:  # it was blamed only for being the first to differ
            layers[first.name] = dataclasses.replace(first, status="inherited")
        first = faint or first or amplifier
    for layer in (scan.failure, first):
        if layer:
            layers[layer.name] = layer
    return tuple(layers.values()), first


def _suspects(scan: LayerScan, *, outputs_differ: bool) -> list[LayerComparison]:
    """List the layers that may be the first divergence, in order."""
    origins = [layer for layer in scan.layers.values() if layer.status == "introduced"]
    if scan.failure:
        # A layer of the wrong shape or type has no max_error, and is what makes a later node fail.
        malformed = [layer for layer in origins if layer.max_error is None]
        return malformed[:1] or [scan.failure]
    reaching = _reaching_outputs(scan)
    suspects = [layer for layer in origins if layer.name in reaching]
    if suspects or not outputs_differ:
        return suspects
    return origins


def _reaching_outputs(scan: LayerScan) -> set[str]:
    """Name the layers from which an unbroken chain of differing layers leads to a final layer."""
    wanted = set(scan.final_layers)
    reaching = set()
    for name, layer in reversed(scan.layers.items()):
        if name in wanted and layer.status != "match":
            reaching.add(name)
            wanted.update(scan.reads[name])
    if reaching and not any(layer.node for layer in scan.layers.values()):
        return set(scan.layers)  # without a graph there are no chains to follow
    return reaching


def _amplifier(scan: LayerScan) -> LayerComparison | None:
    """Return the layer that magnifies rounding errors most, for when none is wrong by itself."""
    reaching = _reaching_outputs(scan)
    layers = [layer for layer in scan.layers.values() if layer.name in reaching]
    if not layers:
        return None
    layer = max(layers, key=lambda layer: _gain(scan, layer))
    reason = f"{layer.reason}; no node is wrong by itself, but this one magnifies small errors most"
    return dataclasses.replace(layer, status="introduced", reason=reason)


def _gain(scan: LayerScan, layer: LayerComparison) -> float:
    """Return a layer's error over the largest error of the layers that it reads."""
    before = [scan.layers[read].relative_l2 or 0 for read in scan.reads[layer.name] if read in scan.layers]
    error = math.inf if layer.relative_l2 is None else layer.relative_l2
    return error / max(*before, NOISE_SHARE * scan.runs.default_tolerance(layer.name), 1e-30)


def _first_that_matters(scan: LayerScan, suspects: Sequence[LayerComparison]) -> LayerComparison:
    """Return the first suspect whose repair changes the outputs. A mask with -inf for -1e9, for one, doesn't."""
    output = next((name for name in scan.final_layers if scan.layers[name].status != "match"), None)
    if len(suspects) == 1 or output is None or suspects[0].node is None:
        return suspects[0]
    runs = scan.runs
    tested = suspects[:-1][:_MOST_ORIGINS_TESTED]
    with (
        runs.open() as (own, other),
        ignoring(RunError, ValueError, outcome="The first layer that introduces an error is reported, untested."),
    ):
        unrepaired = own.rerun(output, {})
        theirs = fetch(other, [runs.pairs[layer.name] for layer in tested])
        for layer in tested:
            right_values = theirs[runs.pairs[layer.name]].reshape(layer.shape or ())
            repaired = own.rerun(output, {layer.name: right_values})
            if layer.name == output:
                return layer
            if not np.allclose(repaired, unrepaired, runs.default_tolerance(output) / 100, 0, equal_nan=True):
                return layer
        return suspects[len(tested)]
    return suspects[0]
