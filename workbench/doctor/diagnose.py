"""`diagnose`: every blocker in one report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.doctor.graph_repairer import GraphRepairer, RepairRequest
from workbench.doctor.results import Diagnosis
from workbench.errors import InputError, listing, suggest
from workbench.graphs.graph import Graph
from workbench.loading.load import load
from workbench.options.build import BuildSettings
from workbench.options.definition import options_of
from workbench.options.export import ExportOptions
from workbench.options.outputs import OutputOptions

NO_GRAPH = "There is no ONNX graph, so ONNX Runtime and TensorRT were not tried."
_EXPORT_OPTIONS = options_of(ExportOptions)


def diagnose(
    source: Any, *, max_items: int | None = None, cut_postprocessing: bool = False, **options: Any
) -> Diagnosis:
    """Find everything that keeps a model or a graph from becoming a TensorRT engine, in each stage that it reaches.

    Args:
        source: Anything that `load` takes or returns. It is not changed.
        max_items: Find what is left once the outputs are padded, as `repair` does it.
        cut_postprocessing: Find what is left without the post-processing.
        **options: The options of `export`, and the settings of `build`.
    """
    outputs = OutputOptions(max_items=max_items, cut_postprocessing=cut_postprocessing)
    subject = load(source)
    export_options, settings = split_options(subject, options)
    if isinstance(subject, Graph):
        graph, found = subject, []
    else:
        from workbench.doctor.export_search import ExportSearch  # torch is slow to import

        route = ExportSearch(subject).route(export_options, allow_narrowing=True)
        if route.graph is None:
            return Diagnosis(tuple(route.blockers), (NO_GRAPH,), None)
        graph, found, settings = route.graph, route.blockers, route.fitted(settings)
    model = None if isinstance(subject, Graph) else subject
    request = RepairRequest(settings, allow_narrowing=True, only=None, outputs=outputs)
    blockers, skipped = GraphRepairer(model, graph, request).diagnose()
    return Diagnosis((*found, *blockers), tuple(skipped), graph)


def split_options(subject: object, options: Mapping[str, Any]) -> tuple[dict[str, Any], BuildSettings]:
    """Separate the options of `export` from the settings of `build`."""
    known = [*_EXPORT_OPTIONS, *options_of(BuildSettings), *options_of(OutputOptions)]
    unknown = [name for name in options if name not in known]
    if unknown:
        raise InputError(f"There is no option {unknown[0]!r}. {suggest(unknown[0], known)}", code="unknown-name")
    exporting = {name: value for name, value in options.items() if name in _EXPORT_OPTIONS and value is not None}
    if exporting and isinstance(subject, Graph):
        message = f"This is an ONNX graph already, so it takes no {listing(exporting)}."
        raise InputError(message, code="inapplicable-option")
    return exporting, BuildSettings(**{name: value for name, value in options.items() if name not in _EXPORT_OPTIONS})
