"""The files that a conversion writes, and which of those that are there it may replace."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from workbench.comparison.comparison import Comparison
from workbench.engines.installation import why_no_tensorrt
from workbench.engines.records import engine_outputs
from workbench.engines.trials import can_build
from workbench.errors import BuildError
from workbench.graphs.graph import Graph, graph_outputs
from workbench.graphs.io.onnx_outputs import onnx_outputs
from workbench.kits.settings import with_unbuilt_settings
from workbench.loading.addresses import parse_address
from workbench.options.build import BuildSettings
from workbench.options.sameness import chosen
from workbench.recipes.recipe import Recipe
from workbench.recipes.recipe_file import recipe_output
from workbench.reports.report_file import report_output
from workbench.saving.rule import Output, written_with
from workbench.saving.transaction import saving


class ConversionFiles(NamedTuple):
    """Where a conversion's ``graph``, ``engine``, ``recipe`` and ``report`` go."""

    graph: Path
    engine: Path
    recipe: Path
    report: Path

    @classmethod
    def of(cls, folder: Path, part: str | None = None) -> ConversionFiles:
        """Name the files of a whole model, or of one part of a pipeline."""
        stem, prefix = (part, f"{part}.") if part else ("model", "")
        names = f"{stem}.onnx", f"{stem}.engine", f"{prefix}recipe.json", f"{prefix}report.html"
        return cls(*(folder / name for name in names))


def convert_outputs(files: ConversionFiles, source: str | None, graph: Graph | None = None) -> list[Output]:
    """List the files of a conversion. Whether there is a weights file is known only with the ``graph``."""
    path = files.graph
    model, *weights = graph_outputs(graph, path) if graph else onnx_outputs(path, has_weights_file=False)
    recipe = recipe_output(files.recipe)
    report = report_output(files.report)
    engine, record = engine_outputs(files.engine)
    # People save graphs and recipes under these names too. A conversion leaves both, and a report or an engine.
    role = "from an earlier conversion"
    model_of_ours = written_with(written_with(model, [recipe], role), [report, record], role)
    recipe_of_ours = written_with(written_with(recipe, [model], role), [report, record], role)
    outputs = [model_of_ours, *weights, recipe_of_ours, report]
    if not why_no_tensorrt():
        outputs += [engine, record]
    address = parse_address(source) if source else None
    sources = {Path(address.place): "the model that is being converted"} if address and address.kind == "file" else {}
    return [dataclasses.replace(output, sources=sources) for output in outputs]


class Converting(Protocol):
    """What `write_conversion` needs of a session."""

    @property
    def graph(self) -> Graph:
        """The graph to save and to build."""

    @property
    def recipe(self) -> Recipe:
        """The steps that led to it."""

    def build(self, path: Path, **options: Any) -> object:
        """Build the engine."""

    def save_report(self, path: Path, *, comparison: Comparison | None) -> object:
        """Write the report."""


def write_conversion(
    session: Converting,
    files: ConversionFiles,
    source: str | None,
    comparison: Comparison | None,
    build_options: Mapping[str, Any] | None,
    *,
    keep_paths: bool = False,
    overwrite: bool,
) -> BuildError | None:
    """Write all the files or none. Without ``build_options`` or without TensorRT, no engine is built.

    TensorRT's refusal is returned, since the other files are worth having without the engine.
    """
    refusal, graph = None, session.graph
    if build_options is not None and why_no_engine(build_options):
        graph, build_options = with_unbuilt_settings(graph, BuildSettings(**chosen(BuildSettings, build_options))), None
    with saving(convert_outputs(files, source, graph), overwrite=overwrite):
        graph.save(files.graph, keep_paths=keep_paths)
        session.recipe.save(files.recipe)
        if build_options is not None:
            refusal = _build(session, files.engine, build_options)
        session.save_report(files.report, comparison=comparison)
    return refusal


def why_no_engine(build_options: Mapping[str, Any]) -> str | None:
    """Return why a conversion leaves the engine out on this machine, or None if it builds one."""
    builder = BuildSettings(builder=build_options.get("builder") or "auto").builder
    reason = why_no_tensorrt(builder=builder)
    if reason or builder != "tensorrt" or can_build(builder):
        return reason
    return "Classic TensorRT can't build on this machine; `workbench env` says why."


def _build(session: Converting, path: Path, options: Mapping[str, Any]) -> BuildError | None:
    try:
        session.build(path, **options)
    except BuildError as error:
        return error
    return None
