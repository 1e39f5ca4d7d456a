"""The files that ``workbench convert`` writes, and which of those that are there it may replace."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from workbench.engines.installation import why_no_tensorrt
from workbench.engines.records import engine_outputs
from workbench.graphs.graph import Graph, graph_outputs
from workbench.graphs.io.onnx_outputs import onnx_outputs
from workbench.loading.addresses import parse_address
from workbench.recipes.recipe_file import recipe_output
from workbench.reports.report_file import report_output
from workbench.saving.rule import Output, written_with


def convert_outputs(folder: Path, source: str, graph: Graph | None = None) -> list[Output]:
    """List the files of a conversion. Whether there is a weights file is known only with the ``graph``."""
    path = folder / "model.onnx"
    model, *weights = graph_outputs(graph, path) if graph else onnx_outputs(path, has_weights_file=False)
    recipe = recipe_output(folder / "recipe.json")
    report = report_output(folder / "report.html")
    engine, record = engine_outputs(folder / "model.engine")
    # People save graphs and recipes under these names too. A conversion leaves both, and a report or an engine.
    role = "from an earlier conversion"
    model_of_ours = written_with(written_with(model, [recipe], role), [report, record], role)
    recipe_of_ours = written_with(written_with(recipe, [model], role), [report, record], role)
    outputs = [model_of_ours, *weights, recipe_of_ours, report]
    if not why_no_tensorrt():
        outputs += [engine, record]
    address = parse_address(source)
    sources = {Path(address.place): "the model that is being converted"} if address.kind == "file" else {}
    return [dataclasses.replace(output, sources=sources) for output in outputs]
