"""A figure that follows JupyterLab's theme."""

from __future__ import annotations

import io
import weakref
from typing import Any, ClassVar, NamedTuple

import ipywidgets as ui

from .controls import set_visible


class _Colours(NamedTuple):
    ink: str
    paper: str


_LIGHT, _DARK = _Colours("black", "white"), _Colours("#e0e0e0", "#111111")


class Plot(ui.Image):
    """A matplotlib figure. Only its ink and paper follow the theme, so that the data's colours keep their meaning."""

    _wanted = _LIGHT
    _all: ClassVar[weakref.WeakSet[Plot]] = weakref.WeakSet()

    def __init__(self) -> None:
        super().__init__(format="png")
        self._figure: Any = None
        self._colours = _LIGHT
        self.add_class("wb-plot")
        set_visible(self, False)
        self._all.add(self)

    @classmethod
    def set_dark(cls, is_dark: bool) -> None:
        """Draw all plots for a theme."""
        cls._wanted = _DARK if is_dark else _LIGHT
        for plot in list(cls._all):
            if plot.comm and plot._colours != cls._wanted:
                plot._draw()

    def show(self, figure: Any) -> None:
        """Draw a figure, or hide the plot for None."""
        self._figure, self._colours = figure, _LIGHT
        self._draw()
        set_visible(self, figure is not None)

    def _draw(self) -> None:
        figure = self._figure
        if figure is None:
            return
        if self._colours != self._wanted:
            _recolour(figure, self._colours, self._wanted)
            self._colours = self._wanted
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=150)
        self.value = picture.getvalue()


def _recolour(figure: Any, old: _Colours, new: _Colours) -> None:
    from matplotlib import colors, lines, patches, text  # slow to import, and not needed for the first screen

    for artist in figure.findobj(lambda item: isinstance(item, text.Text | lines.Line2D)):
        if colors.same_color(artist.get_color(), old.ink):
            artist.set_color(new.ink)
    for patch in figure.findobj(patches.Patch):
        if colors.same_color(patch.get_facecolor()[:3], old.paper) and patch.get_facecolor()[3]:
            patch.set_facecolor(new.paper)
    for axes in figure.axes:
        axes.tick_params(which="both", colors=new.ink)
        axes.spines[:].set_color(new.ink)
