"""One HTML file that tells of a comparison, with nothing to fetch and no script."""

from __future__ import annotations

import base64
import contextlib
import datetime
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from workbench.comparison.comparison import Comparison
from workbench.display import count
from workbench.errors import InputError
from workbench.files import StrPath, replacing
from workbench.reports.difference_plot import _badness, plot_differences
from workbench.reports.layer_plot import plot_layers
from workbench.reports.style import as_png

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
_MOST_PLOTTED, _MOST_LAYERS = 6, 300


@dataclass(frozen=True)
class Section:
    """A heading, and what stands below it. Pictures are PNG in base64."""

    title: str
    lines: Sequence[object] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    code: str = ""
    pictures: Sequence[str] = ()


def save_report(result: Comparison, path: StrPath) -> Path:
    """Write a comparison's verdicts, figures and plots, and the versions behind them, as one HTML file."""
    if not isinstance(result, Comparison):
        raise InputError(
            "save_report takes what wb.compare returns; a Session has a save_report of its own.",
            code="wrong-argument-type",
        )
    return write_report(result, path, "Comparison")


def write_report(result: Comparison, path: StrPath, title: str, workflow: Sequence[Section] = ()) -> Path:
    """Write the report, with the sections that tell how the candidate came about."""
    template = resources.files("workbench.reports").joinpath("report.html").read_text(encoding="utf-8")
    sections = [*_results(result), *workflow, _environment()]
    page = jinja2.Environment(autoescape=True).from_string(template)
    text = page.render(title=title, result=result, about_layers=result._about_layers, sections=sections)
    with replacing(path := Path(path).expanduser()) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path


def _results(result: Comparison) -> Iterator[Section]:
    if result.outputs:
        worst = sorted(result.outputs, key=_badness, reverse=True)[:_MOST_PLOTTED]
        figures = [plot_differences(result, output=item.name) for item in worst]
        if worst[0].max_error:
            figures.append(plot_differences(result, output=worst[0].name, kind="histogram"))
        note = [f"The {len(worst)} that differ most are plotted."] * (len(worst) < len(result.outputs))
        yield Section("Outputs", note, *result._table(), pictures=list(map(_encoded, figures)))
    if result.layers:
        differing = [item for item in result.layers if item.status != "match"]
        listed = set(sorted(differing, key=lambda item: item.status != "introduced")[:_MOST_LAYERS])
        rows = [
            (item.node, item.op_type, item.module, item.source, item.status, f"{item.name} {item.reason}")
            for item in differing
            if item in listed
        ]
        line = f"Of {count(len(result.layers), 'layer')}, {len(differing):,} differ."
        line += f" {len(listed)} are listed." * (len(listed) < len(differing))
        yield Section("Error against depth", pictures=[_encoded(plot_layers(result))])
        yield Section("Layers", [line], ("node", "operator", "module", "line", "error", "difference"), rows)


def _environment() -> Section:
    rows = [("written", datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"))]
    rows += [("system", platform.platform()), ("Python", platform.python_version())]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            rows.append((package, metadata.version(package)))
    return Section("Environment", columns=("what", "version"), rows=rows)


def _encoded(figure: Figure) -> str:
    return base64.b64encode(as_png(figure)).decode()
