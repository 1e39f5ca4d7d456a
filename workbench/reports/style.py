"""The look that all figures share."""

from __future__ import annotations

import io

from matplotlib.figure import Figure

# People with colour blindness can tell these apart.
REFERENCE_COLOUR, CANDIDATE_COLOUR, ERROR_COLOUR = "#0072b2", "#e69f00", "#d55e00"


class NotebookFigure(Figure):
    """A figure that shows in a notebook without pyplot, with a white background in light and dark themes."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=100, facecolor="white", layout="constrained")

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    """Render a figure as PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def literal(text: str, limit: int = 140) -> str:
    """Escape text so that matplotlib doesn't read it as a formula, and shorten it to ``limit`` characters."""
    return (text if len(text) <= limit else f"{text[: limit - 1]}…").replace("$", r"\$")
