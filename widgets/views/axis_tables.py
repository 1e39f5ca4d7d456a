"""Tables from which dynamic axes and their ranges are picked. Each is another view of an option's text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anywidget
import traitlets

import workbench as wb
from workbench import session as sessions
from workbench.logs import ignoring
from workbench.options.as_text import as_text

from ..controls import Quiet, set_visible
from ..markup import STATIC

_BOUNDS = ("smallest", "usual", "largest")


class _FormTable(anywidget.AnyWidget):
    """A table whose cells hold text and inputs. One widget is far quicker to set up than one for each input.

    A cell is a list of texts and inputs. An input has a ``type``, a ``label`` that is its key in ``values``, and may
    be shown only while the input that it ``needs`` is ticked.
    """

    _esm = STATIC / "form-table.js"
    heads: Any = traitlets.List().tag(sync=True)
    rows: Any = traitlets.List().tag(sync=True)
    values: Any = traitlets.Dict().tag(sync=True)
    disabled = traitlets.Bool().tag(sync=True)

    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__()
        self._quiet = Quiet()
        self._quiet.observe(self, lambda values: on_text(self._text_for(values)), "values")

    @property
    def text(self) -> str:
        """What the table says, as the option's text."""
        return self._text_for(self.values) if self.rows else ""

    def _show(self, heads: Sequence[str], rows: Sequence[Any], values: Mapping[str, Any]) -> None:
        with self._quiet, self.hold_sync():
            self.heads, self.rows, self.values = list(heads), list(rows), dict(values)
        set_visible(self, rows)

    def _text_for(self, values: Mapping[str, Any]) -> str:
        raise NotImplementedError


class AxesTable(_FormTable):
    """The model's inputs, with a tick box and a name for each axis."""

    def show(self, model: wb.Model, options: Mapping[str, Any]) -> None:
        """Tick the axes that an export's options make dynamic."""
        self._suggested = sessions.suggested_names(model)
        self._axes: dict[str, dict[int, str]] = {}
        with ignoring(wb.InputError, outcome="No axis is ticked while the text can't be read."):
            self._axes = sessions.dynamic_axes(model, options)
        rows = []
        values: dict[str, object] = {}
        for tensor in model.inputs:
            cells: list[Any] = [[tensor.name]]
            for position, size in enumerate(tensor.shape or ()):
                tick, name = _labels(tensor.name, position)
                axis = self._axes.get(tensor.name, {}).get(position)
                values |= {tick: axis is not None, name: axis or self._suggested[tensor.name][position]}
                cells.append(
                    [{"type": "checkbox", "label": tick}, str(size), {"type": "text", "label": name, "needs": tick}]
                )
            rows.append(cells)
        self._show(
            ["input", *(f"axis {position}" for position in range(max(map(len, rows), default=1) - 1))], rows, values
        )

    def _text_for(self, values: Mapping[str, Any]) -> str:
        axes = {tensor: places for tensor, places in self._axes.items() if tensor not in self._suggested}  # outputs
        picked: dict[str, dict[int, str]] = {}
        for tensor, suggested in self._suggested.items():
            for position, usual in suggested.items():
                tick, name = _labels(tensor, position)
                if values[tick]:
                    picked.setdefault(tensor, {})[position] = values[name].strip() or usual
        return str(as_text("dynamic", picked | axes)) if picked else ""


class RangesTable(_FormTable):
    """The graph's dynamic axes, each with its smallest, usual and largest size."""

    def show(self, graph: wb.Graph, shapes: Any) -> None:
        """Show the first of the profiles that ``shapes`` gives, or what would be proposed."""
        self._graph, self._shapes = graph, shapes
        self._ranges = {}
        with ignoring(wb.InputError, outcome="There is no table while the text can't be read."):
            self._ranges = sessions.axis_ranges(graph, shapes)
        rows = []
        values: dict[str, object] = {}
        for axis, (places, sizes) in self._ranges.items():
            where = ", ".join(f"axis {position} of {name}" for name, position in places[:2])
            labels = [f"{bound} {axis}" for bound in _BOUNDS]
            inputs = [[{"type": "number", "label": label}] for label in labels]
            rows.append([[axis], [where + (f" and {len(places) - 2} more" if len(places) > 2 else "")], *inputs])
            values |= dict(zip(labels, sizes, strict=True))
        self._show(["dynamic axis", "where", *_BOUNDS], rows, values)

    def _text_for(self, values: Mapping[str, Any]) -> str:
        sizes = {axis: tuple(int(values[f"{bound} {axis}"]) for bound in _BOUNDS) for axis in self._ranges}
        return sessions.shapes_with(self._graph, self._shapes, sizes)


def _labels(tensor: str, position: int) -> tuple[str, str]:
    return f"Axis {position} of {tensor} may vary", f"Name of axis {position} of {tensor}"
