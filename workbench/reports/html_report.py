"""Writing a comparison as one self-contained HTML file, without scripts."""

from __future__ import annotations

import base64
import datetime
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from workbench.comparison.comparison import Comparison, speed_of
from workbench.comparison.tables import describe_coverage, describe_layers, output_table
from workbench.display import count
from workbench.engines.layers import layer_table
from workbench.errors import InputError, listing
from workbench.files import StrPath, as_path
from workbench.inputs.tensors import is_float
from workbench.logs import ignoring
from workbench.reports.difference_plot import plot_differences, severity
from workbench.reports.layer_plot import plot_layers
from workbench.reports.report_file import report_output
from workbench.reports.style import as_png
from workbench.saving.transaction import replacing

_PACKAGES = (
    "onnx-workbench",
    "torch",
    "onnx",
    "onnxscript",
    "onnxruntime",
    "onnxruntime-gpu",
    "tensorrt",
    "tensorrt-rtx",
    "numpy",
)
_MOST_PLOTTED = 6
_MOST_LAYERS = 300


@dataclass(frozen=True)
class Section:
    """One section of a report: a heading and its content. Pictures are PNG in base64."""

    title: str
    lines: Sequence[object] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    code: str = ""
    pictures: Sequence[str] = ()


def save_report(result: Comparison, path: StrPath, *, overwrite: bool = False) -> Path:
    """Write a comparison's verdicts, metrics and plots, and the versions behind them, as one HTML file.

    ``overwrite`` replaces a file that is no earlier report too.
    """
    if not isinstance(result, Comparison):
        raise InputError(
            "save_report takes what wb.compare returns; a Session has a save_report of its own.",
            code="wrong-argument-type",
        )
    return write_report(result, path, "Comparison", overwrite=overwrite)


def write_report(
    result: Comparison, path: StrPath, title: str, workflow: Sequence[Section] = (), *, overwrite: bool
) -> Path:
    """Write the report, with further sections that describe how the candidate was made."""
    template = resources.files("workbench.reports").joinpath("report.html").read_text(encoding="utf-8")
    sections = []
    if result.outputs:
        sections.append(_outputs_section(result))
    if result.layers:
        sections.append(Section("Error against depth", pictures=[_encoded(plot_layers(result))]))
        sections.append(_layers_section(result))
    if result.ms is not None:
        sections.append(Section("Times", [speed_of(result)], *layer_table(result.engine_layers)))
    sections += [*workflow, _environment()]
    about_layers = describe_layers(result.layers, result.first_divergence)
    page = jinja2.Environment(autoescape=True).from_string(template)
    coverage = describe_coverage(result.trials, result.sizes)
    text = page.render(
        title=title,
        result=result,
        coverage=coverage,
        tolerances=_tolerances(result),
        about_layers=about_layers,
        sections=sections,
    )
    path = as_path(path)
    with replacing(report_output(path), overwrite=overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path


def _tolerances(result: Comparison) -> str:
    """Say how far each output was allowed to be off."""
    parts = []
    for output in result.outputs:
        bound = "must be equal" if not is_float(output.reference) else f"relative {output.tolerance or 0:g}"
        if output.atol:
            bound += f" and absolute {output.atol:.3g}"
        parts.append(f"{output.name}: {bound}")
    return listing(parts, 50, "; ")


def _outputs_section(result: Comparison) -> Section:
    worst = sorted(result.outputs, key=severity, reverse=True)[:_MOST_PLOTTED]
    figures = [plot_differences(result, output=item.name) for item in worst]
    if worst[0].max_error:
        figures.append(plot_differences(result, output=worst[0].name, kind="histogram"))
    lines = []
    if len(worst) < len(result.outputs):
        lines.append(f"The {len(worst)} that differ most are plotted.")
    return Section("Outputs", lines, *output_table(result.outputs), pictures=list(map(_encoded, figures)))


def _layers_section(result: Comparison) -> Section:
    """List the layers that differ. If they are too many, those that introduce an error are kept first."""
    differing = [item for item in result.layers if item.status != "match"]
    listed = set(sorted(differing, key=lambda item: item.status != "introduced")[:_MOST_LAYERS])
    rows = [
        (item.node, item.op_type, item.module, item.source, item.status, f"{item.name} {item.reason}")
        for item in differing
        if item in listed
    ]
    line = f"Of {count(len(result.layers), 'layer')}, {len(differing):,} differ."
    if len(listed) < len(differing):
        line += f" {len(listed)} are listed."
    return Section("Layers", [line], ("node", "operator", "module", "line", "error", "difference"), rows)


def _environment() -> Section:
    rows = [("written", datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"))]
    rows += [("system", platform.platform()), ("Python", platform.python_version())]
    for package in _PACKAGES:
        with ignoring(metadata.PackageNotFoundError, outcome=f"The report lists no version of {package}."):
            rows.append((package, metadata.version(package)))
    return Section("Environment", columns=("what", "version"), rows=rows)


def _encoded(figure: Figure) -> str:
    return base64.b64encode(as_png(figure)).decode()
