"""All checks of a graph, in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.doctor.blockers import Blocker, grouped
from workbench.doctor.checks.onnx_runtime import check_run
from workbench.doctor.checks.structure import float64_parts, invalid_parts
from workbench.doctor.checks.trial_builds import check_build
from workbench.engines.installation import why_no_tensorrt
from workbench.graphs.graph import Graph, unverified_finding
from workbench.inputs.tensors import Arrays
from workbench.options.build import BuildSettings


@dataclass(frozen=True)
class Examination:
    """A graph's ``blockers``, the checks that were ``skipped``, and a ``sample`` with the inputs' usual shapes."""

    blockers: list[Blocker]
    skipped: list[str]
    sample: Arrays | None


def examine_graph(graph: Graph, settings: BuildSettings) -> Examination:
    """Check a graph's structure, run it and build it. Each node is reported by the check that explains it best."""
    invalid, doubles = invalid_parts(graph), float64_parts(graph)
    run = check_run(graph, has_plugins=bool(settings.plugins))
    baked = [blocker for blocker in run.blockers if blocker.code == "baked-size"]
    if why_no_tensorrt(builder="auto" if settings.builder == "tensorrt" else settings.builder):  # RTX may stand in
        refused = []
        skipped = [*run.skipped, "TensorRT is not installed, so what it would refuse was not checked."]
    else:
        build = check_build(graph, settings, run.sample)
        # A baked size is the reason why a profile doesn't fit.
        refused = [blocker for blocker in build.blockers if not (baked and blocker.code == "profile-mismatch")]
        skipped = [*run.skipped, *build.skipped]
    unverified = unverified_finding(graph)
    if unverified:
        skipped.append(unverified.message)
    # ONNX Runtime's failures are left out where they only follow from an invalid graph, or from float64.
    if invalid:
        # ONNX's checker counts a pooling's windows as TensorRT does, and so takes the right shape for a stale one.
        differing = [blocker for blocker in refused if blocker.code == "shape-differs"]
        found = [*differing, *invalid, *refused, *doubles]
    elif doubles and any(blocker.code == "missing-kernel" for blocker in run.blockers):
        found = [*baked, *refused, *doubles]
    else:
        found = [*baked, *refused, *doubles, *run.blockers]
    sample = {**(run.sample or {}), **_inputs_to_build_for(settings)}
    return Examination(grouped(found), skipped, sample)


def _inputs_to_build_for(settings: BuildSettings) -> Arrays:
    """Return placeholders with the first profile's usual shapes. An axis that has to be static gets those sizes."""
    if not settings.shapes:
        return {}
    usual = {name: shapes[1] for name, shapes in settings.shapes[0].items()}
    return {name: np.broadcast_to(0, shape) for name, shape in usual.items() if min(shape, default=0) >= 0}
