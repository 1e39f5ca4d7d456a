"""HTML fragments. Names and messages come from models and people, so all of it goes through autoescaping."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ipywidgets as ui
import jinja2

STATIC = Path(__file__).parent / "static"

_environment = jinja2.Environment(loader=jinja2.FileSystemLoader(STATIC), autoescape=True)
_macros = _environment.get_template("fragments.html").module


def render(fragment: str, *arguments: Any) -> str:
    """Render one of the macros in ``fragments.html``."""
    return str(getattr(_macros, fragment)(*arguments))


def style_sheet() -> ui.HTML:
    """Make the invisible widget that brings the CSS along."""
    return ui.HTML(f"<style>{(STATIC / 'workbench.css').read_text('utf-8')}</style>", layout={"display": "none"})
