"""HTML fragments. Names and messages come from models and people, so everything is escaped."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ipywidgets as ui
import jinja2

from .wording import worded

STATIC = Path(__file__).parent / "static"


def _output_table(outputs: Any) -> tuple[list[str], list[list[str | None]]]:
    from workbench.comparison.tables import output_table  # it needs NumPy, which the first screen doesn't

    return output_table(outputs)


def _coverage(result: Any) -> str:
    from workbench.comparison.tables import describe_coverage

    return describe_coverage(result.trials, result.sizes)


_environment = jinja2.Environment(loader=jinja2.FileSystemLoader(STATIC), autoescape=True)
_environment.globals["output_table"] = _output_table
_environment.globals["coverage"] = _coverage
_environment.filters["worded"] = worded
_macros = _environment.get_template("fragments.html").module


def render(fragment: str, *arguments: Any) -> str:
    """Render one of the macros in ``fragments.html``."""
    return str(getattr(_macros, fragment)(*arguments))


def style_sheet() -> ui.HTML:
    """Make the invisible widget that carries the style sheet."""
    return ui.HTML(f"<style>{(STATIC / 'workbench.css').read_text('utf-8')}</style>", layout={"display": "none"})


def saved(path: object) -> str:
    """Report a file that was written."""
    return render("hint", f"Saved {path}.")
