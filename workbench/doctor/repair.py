"""`repair`: verified fixes, until the model builds or none is left."""

from __future__ import annotations

from typing import Any

from workbench.doctor.diagnose import split_options
from workbench.doctor.graph_repairer import GraphRepairer, RepairRequest
from workbench.doctor.results import Repair
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.loading.load import load
from workbench.options.outputs import OutputOptions


def repair(
    source: Any,
    *,
    allow_narrowing: bool = False,
    only: Finding | None = None,
    max_items: int | None = None,
    cut_postprocessing: bool = False,
    **options: Any,
) -> Repair:
    """Apply the doctor's fixes. Each is kept only if the outputs still match, at several sizes of the dynamic axes.

    Args:
        source: Anything that `load` takes or returns. It is not changed.
        allow_narrowing: Allow fixes after which the model accepts fewer inputs: static axes, and frozen values.
        only: One of `diagnose`'s findings. Of the graph's blockers, only that is fixed.
        max_items: Pad the outputs whose length depends on the data to this length, and add an output with their count.
        cut_postprocessing: End the graph before its post-processing, such as non-maximum suppression.
        **options: The options of `export`, and the settings of `build`.
    """
    outputs = OutputOptions(max_items=max_items, cut_postprocessing=cut_postprocessing)
    subject = load(source)
    export_options, settings = split_options(subject, options)
    request = RepairRequest(settings, allow_narrowing, only, outputs)
    if isinstance(subject, Graph):
        return GraphRepairer(None, subject, request).run({})
    from workbench.doctor.model_repair import repair_model  # torch is slow to import

    return repair_model(subject, export_options, request)
