"""A graph in Netron, folded by module, with a search, colours and the code beside it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import exploring

from ..activity import Activity
from ..controls import Quiet, row, set_visible, tick_box
from ..markup import render
from .code_view import CodeView
from .colour_choice import ColourChoice
from .finder import Finder
from .netron_view import NetronView

_SLOW_NODES = 500  # Netron's layout takes seconds above this


class Explorer(ui.VBox):
    """Shows an ONNX graph or a trace, and holds the selection, which the picture unfolds to follow.

    Args:
        activity: Shows what goes wrong.
        on_change: Is called after the person has selected, folded or unfolded something.
        is_linked: Whether it shares its selection with the other linked views of the model.
        shows_code: Whether the code is open at first.
    """

    selected: exploring.Selection = ()

    def __init__(
        self, activity: Activity, on_change: Callable[[], None], *, is_linked: bool = False, shows_code: bool = False
    ) -> None:
        self._desk, self._on_change, self._is_linked = activity.desk, on_change, is_linked
        self.folding: exploring.Folding | None = None
        self._marks = exploring.Marks({})
        self._followed: exploring.Place | None = None
        self._jumps = 0  # counts the selections that the picture should centre
        self._lock = threading.RLock()  # a click may arrive while another thread draws
        self._quiet = Quiet()
        self._view = NetronView(self._act, activity.fail)
        self._finder = Finder(activity, self.select)
        self._colours = ColourChoice(self._desk, self._draw)
        self._code = CodeView(self.select, activity.guarded).add_class("wb-floating").add_class("wb-left")
        self._side = ui.VBox().add_class("wb-floating").add_class("wb-right").add_class("wb-inspector")
        self._shapes, self._with_code, self._with_side = map(tick_box, ("Shape arithmetic", "Code", "Details"))
        self._with_code.value, self._with_side.value = shows_code, True
        self._whole = ui.Button()
        self._whole.on_click(activity.guarded(lambda _: self._fold_or_unfold_all()))
        self._legend = ui.HTML()
        self._quiet.observe(self._shapes, activity.guarded(lambda shown: self._act("with_shapes", shown)))
        for box in (self._with_code, self._with_side):
            self._quiet.observe(box, activity.guarded(lambda _: self._draw()))
        choices = self._colours.dropdown, self._whole, self._shapes, self._with_code, self._with_side
        self._stage = ui.Box([self._view, self._side, self._code]).add_class("wb-stage")
        above = [row(self._finder.field, *choices), self._finder.found, self._colours.background, self._legend]
        super().__init__([*above, self._stage])
        self.add_class("wb-explorer")
        self.put_beside([])

    @property
    def graph_map(self) -> exploring.GraphMap:
        """The graph that is shown."""
        assert self.folding is not None
        return self.folding.graph_map

    def put_beside(self, widgets: Sequence[ui.Widget]) -> None:
        """Fill the card at the right edge."""
        self._side.children = widgets
        set_visible(self._with_side, widgets)
        set_visible(self._side, widgets)

    def put_over(self, card: ui.Widget) -> None:
        """Add a card that comes and goes, and so must not move the picture or any control."""
        self._stage.children = [*self._stage.children, card.add_class("wb-floating").add_class("wb-passing")]

    def show(self, subject: wb.Graph | wb.Trace, marks: exploring.Marks | None = None) -> None:
        """Draw a graph, with some of its nodes marked. The folding and the selection stay, as far as they can."""
        marks = marks or exploring.Marks({})
        is_new = self.folding is None or self.graph_map.subject is not subject
        graph_map = self._desk.map_of(subject) if is_new else self.graph_map
        place = self._desk.place if self._is_linked else None
        needs_colours = is_new or self._colours.is_stale
        with self._lock:
            if not needs_colours and marks == self._marks and place is self._followed:
                return
            self._marks = marks
            if is_new:
                kept = graph_map.successor_of(self.selected, self.graph_map) if self.folding else ()
                self.folding = self.folding.moved_to(graph_map) if self.folding else exploring.Folding.first(graph_map)
                self._finder.follow(graph_map)
                self._set_selection(kept)
            if place is not self._followed:
                self._followed = place
                self._jumps += 1
                self._set_selection(graph_map.selection_at(place))
        if needs_colours:
            self._colours.follow(graph_map)
        self._draw()

    def select(self, selection: exploring.Selection, *, centre: bool = True) -> None:
        """Select something, and bring it into view."""
        with self._lock:
            if self.folding is None or (selection and not self.graph_map.has(selection)):
                return
            self._jumps += centre
            self._set_selection(selection)
            if self._is_linked:
                self._followed = self._desk.place = self.graph_map.place_of(selection)
        self._draw()
        self._on_change()

    def change_folding(self, change: Callable[[exploring.Folding], exploring.Folding]) -> None:
        """Fold or unfold something."""
        with self._lock:
            self.folding = change(self.folding) if self.folding else None
        self._draw()
        self._on_change()

    def forget(self) -> None:
        """Start afresh with the next graph."""
        with self._lock:
            self.folding = self._followed = None
            self.selected = ()
        self._finder.follow(None)
        self._colours.forget()

    def _set_selection(self, selection: exploring.Selection) -> None:
        assert self.folding is not None
        self.selected, self.folding = selection, self.folding.reveal(selection)
        self._finder.mark(selection)

    def _act(self, action: str, target: Any) -> None:
        changes = {
            "unfold": exploring.Folding.unfold,
            "fold": exploring.Folding.fold,
            "back_to": exploring.Folding.back_to,
        }
        if action == "select":
            self.select(tuple(target), centre=False)
        elif action == "with_shapes":
            self.change_folding(lambda folding: folding.with_shapes(target))
        elif self.folding and target in self.graph_map.blocks:
            self.change_folding(lambda folding: changes[action](folding, target))

    def _fold_or_unfold_all(self) -> None:
        root = self.graph_map.root.name
        self.change_folding(lambda folding: folding.back_to(root) if folding.is_whole else folding.unfold_all())

    def _draw(self) -> None:
        with self._lock:
            folding = self.folding
            if folding is None:
                return
            graph_map = folding.graph_map
            painting = exploring.paint(folding, self._marks, self._colours.colouring(graph_map))
            with self._view.hold_sync():
                self._view.show(exploring.picture_of(folding, painting.texts))
                self._view.tints = painting.groups
                self._view.highlight = exploring.highlight_of(folding, self.selected) | {"jumps": self._jumps}
                self._view.trail = [(block.name, block.label) for block in folding.trail]
            self._legend.value = render("legend", painting.legend, painting.remark)
            self._draw_controls(folding)
            if self._with_code.value:
                self._code.show(graph_map, self.selected, self._what_it_became())

    def _draw_controls(self, folding: exploring.Folding) -> None:
        root, flow = folding.graph_map.root, folding.graph_map.flow
        unfolding = "Unfold all (slow)" if len(root.nodes) > _SLOW_NODES else "Unfold all"
        self._whole.description = "Fold all" if folding.is_whole else unfolding
        set_visible(self._whole, any(child.children for child in root.children))
        with self._quiet:
            self._shapes.value = folding.shows_shapes
        set_visible(self._shapes, flow.shape_arithmetic)
        set_visible(self._code, self._with_code.value)
        set_visible(self._side, self._with_side.value and self._side.children)

    def _what_it_became(self) -> str:
        """Say what the selection's line of code became, here and in the model's other graph."""
        maps = [self.graph_map]
        if self._is_linked:
            maps = list(map(self._desk.map_of, self._desk.linked_subjects))
        return exploring.what_it_became(self.graph_map.place_of(self.selected), maps)
