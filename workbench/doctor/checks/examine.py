"""All checks of a graph, in one pass."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from workbench.doctor.blockers import Blocker, grouped
from workbench.doctor.checks.onnx_runtime import RunCheck
from workbench.doctor.checks.structure import float64_parts, invalid_parts
from workbench.doctor.checks.trial_builds import BuildCheck
from workbench.doctor.proposals import proposals
from workbench.engines.build_errors import BAD_PROFILE
from workbench.engines.installation import why_no_tensorrt
from workbench.graphs.graph import Graph
from workbench.inputs.tensors import Arrays
from workbench.options.build import BuildSettings


@dataclass(frozen=True)
class Examination:
    """A graph's ``blockers``, the checks that were ``skipped``, and a ``sample`` with the inputs' usual shapes."""

    blockers: list[Blocker]
    skipped: list[str]
    sample: Arrays | None


def examine_graph(graph: Graph, settings: BuildSettings) -> Examination:
    """Check a graph as it is written, in ONNX Runtime and in TensorRT. A node is blamed by the most telling of them."""
    invalid, doubles = list(invalid_parts(graph)), list(float64_parts(graph))
    run = RunCheck(graph, has_plugins=bool(settings.plugins))
    baked = [item for item in run.blockers if item._only_sizes]
    skipped, refused = run.skipped, []
    if why_no_tensorrt():
        skipped.append("TensorRT is not installed, so what it would refuse was not checked.")
    else:
        build = BuildCheck(graph, settings, run.sample)
        refused = [item for item in build.blockers if not (baked and item.message.startswith(BAD_PROFILE))]
        skipped += build.skipped
    # A runtime's refusal is then only an echo.
    is_explained = invalid or (
        doubles and any("Could not find an implementation" in item.message for item in run.blockers)
    )
    failures = [] if is_explained else run.blockers
    blockers = grouped([*invalid, *([] if invalid else baked), *refused, *doubles, *failures])
    # An axis that has to be fixed gets the size that the person asked to build for.
    wanted = {
        name: np.broadcast_to(0, shapes[1])
        for item in settings.shapes[:1]
        for name, shapes in item.items()
        if min(shapes[1], default=0) >= 0
    }
    sample = {**(run.sample or {}), **wanted}
    return Examination([_with_remedy(graph, blocker, sample) for blocker in blockers], skipped, sample)


def _with_remedy(graph: Graph, blocker: Blocker, sample: Arrays | None) -> Blocker:
    if (first := next(proposals(graph, blocker, sample), None)) is None:
        return blocker
    return dataclasses.replace(blocker, remedy=first.title, narrows=first.narrows)
