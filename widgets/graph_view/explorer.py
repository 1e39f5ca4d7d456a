"""Netron with a search, and a choice of the part to draw."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.logs import ignoring

from ..activity import Activity
from ..controls import LABEL_STYLE, Quiet, offer, row, set_visible
from ..markup import render
from .netron_view import NetronView, Tint

Selection = tuple[str, str] | tuple[()]

# Netron's layout takes seconds above this, on every redraw.
WHOLE_GRAPH_NODES = 500
_NEARBY_NODES, _MOST_MATCHES, _MOST_MODULES = 80, 200, 400
_WHOLE, _NEARBY = ("whole", ""), ("nearby", "")


class Explorer(ui.VBox):
    """Shows a graph, and holds the selection: a node, a tensor, or the nodes of a query.

    The part that is drawn follows the selection, so a click on its edge moves on through a large graph.
    """

    selected: Selection = ()

    def __init__(self, activity: Activity, on_select: Callable[[], None]) -> None:
        self._on_select = on_select
        self.graph: wb.Graph | None = None
        self._nodes: Sequence[wb.Node] | None = None
        self._tints: Mapping[Tint, Sequence[str]] = {}
        self._centre = ""  # the node that "Around the selection" starts from
        self._by_size = True  # the part follows the graph's size, until the person chooses one
        self._view = NetronView(activity.fail)
        self._search = ui.Text(
            description="Find", placeholder="name, op type, module or file.py:LINE", style=LABEL_STYLE
        )
        self._part = ui.Dropdown(description="Show", style=LABEL_STYLE)
        self._matches = ui.Select(description="Found", style=LABEL_STYLE, rows=4, layout={"width": "calc(100% - 4px)"})
        self._remark, self._legend = ui.HTML(), ui.HTML()
        self._quiet = Quiet()
        for widget, trait, react in (
            (self._view, "selected", self.select),
            (self._matches, "value", lambda choice: self.select(choice or self.selected)),
            (self._search, "value", lambda _: self._find()),
            (self._part, "value", lambda _: self._choose_part()),
        ):
            self._quiet.observe(widget, activity.guarded(react), trait)
        self._search.add_class("wb-own-enter").add_class("wb-find")
        self._search.on_msg(activity.guarded(lambda *_: self._go_to_next_match()))  # its only message is Enter
        set_visible(self._matches, False)
        super().__init__([row(self._search, self._part), self._matches, self._remark, self._view, self._legend])
        self.add_class("wb-explorer")

    def show(self, graph: wb.Graph, tints: Mapping[tuple[str, Tint], Sequence[str]] | None = None) -> None:
        """Draw a graph. ``tints`` gives the nodes that get each label and look."""
        self._tints = {tint: names for (_, tint), names in (tints or {}).items()}
        self._legend.value = render("legend", [(*key, len(names)) for key, names in (tints or {}).items() if names])
        if graph is self.graph:
            self._draw()
            return
        neighbours = [node.name for node in self._nodes or ()]
        self.graph = graph
        names = {node.name for node in graph.nodes}
        if self._centre not in names:
            self._centre = next((name for name in neighbours if name in names), _first_name(graph))
        self._list_parts(graph)
        self._list_matches()
        self._cut(graph)
        self._set_selection(self.selected if _exists(graph, self.selected) else (), follow=False)

    def select(self, selection: Selection) -> None:
        """Select something, and bring it into view."""
        if selection != self.selected and self.graph and (not selection or _exists(self.graph, selection)):
            self._set_selection(selection, follow=True)
            self._on_select()

    def forget(self) -> None:
        """Start afresh with the next graph."""
        self.graph = self._nodes = None
        self._centre = ""
        self._by_size = True
        self.selected = ()
        self._search.value = ""

    def _set_selection(self, selection: Selection, *, follow: bool) -> None:
        self.selected = selection
        self._mark_selected_match()
        graph = self.graph
        if follow and graph:
            hidden = self._hidden_nodes(graph)
            if hidden:
                self._centre = hidden[0]
                with self._quiet:
                    self._part.value = _part_with(graph, self._centre)
                self._cut(graph)
        self._draw()

    def _hidden_nodes(self, graph: wb.Graph) -> list[str]:
        """Return the nodes that are not drawn, and would have to be for the selection to make sense."""
        if not self.selected:
            return []
        kind, name = self.selected
        wanted = [node.name for node in graph.find(name)] if kind == "query" else [name]
        if kind == "tensor":
            tensor = graph.tensor(name)
            wanted = list(tensor.readers)
            if tensor.producer and not tensor.is_weight:
                wanted.insert(0, tensor.producer)
        if self._nodes is None:
            in_bodies = {node.name for nodes in graph.bodies.values() for node in nodes}
            inner = [item for item in wanted if item in in_bodies]
            return inner if len(inner) == len(wanted) else []
        shown = {node.name for node in self._nodes}
        hidden = [item for item in wanted if item not in shown]
        moves_on = self._part.value == _NEARBY and kind == "tensor" and not graph.tensor(name).is_weight
        return hidden if moves_on or len(hidden) == len(wanted) else []

    def _choose_part(self) -> None:
        if self.graph:
            self._by_size = False
            if self.selected and self.selected[0] == "node":
                self._centre = self.selected[1]
            self._cut(self.graph)
            self._draw()

    def _cut(self, graph: wb.Graph) -> None:
        kind, name = self._part.value
        if kind == "nearby":
            self._nodes = graph.around(self._centre, limit=_NEARBY_NODES)
        elif kind == "module":
            self._nodes = [node for node in graph.nodes if f"{node.module}.".startswith(f"{name}.")]
        else:
            self._nodes = graph.bodies[name] if kind == "body" else None

    def _draw(self) -> None:
        if self.graph is None:
            return
        nodes, total = self._nodes, len(self.graph.nodes)
        drawn = self.graph.nodes if nodes is None else nodes
        shown = {node.name for node in drawn}
        tints = {tint: [name for name in names if name in shown] for tint, names in self._tints.items()}
        remark = f"{len(shown):,} of {total:,} nodes."
        if self._part.value == _NEARBY:
            remark += " Click a tensor at the edge to move on."
        self._remark.value = "" if nodes is None else render("hint", remark)
        with self._quiet, self._view.hold_sync():
            self._view.show(self.graph, nodes, tints)
            self._view.selected = () if self.selected[:1] == ("query",) else self.selected

    def _list_parts(self, graph: wb.Graph) -> None:
        total = len(graph.nodes)
        is_large = total > WHOLE_GRAPH_NODES
        parts = [(f"Whole graph ({total:,} nodes{', slow' if is_large else ''})", _WHOLE)]
        if total:
            parts.append(("Around the selection", _NEARBY))
        parts += [(f"Body {name} ({len(nodes)})", ("body", name)) for name, nodes in graph.bodies.items()]
        parts += [(f"Module {name} ({size})", ("module", name)) for name, size in _module_sizes(graph).items()]
        chosen = self._part.value
        is_gone = chosen not in (value for _, value in parts)
        if is_gone or (self._by_size and chosen in (_WHOLE, _NEARBY)):
            chosen = _NEARBY if is_large else _WHOLE
        with self._quiet:
            offer(self._part, parts, chosen)

    def _find(self) -> None:
        """List the matches, and go to the node or the tensor whose whole name has been typed."""
        self._list_matches()
        choices = self._choices()
        if choices and choices[0][0] != "query" and choices[0][1] == self._search.value.strip():
            self.select(choices[0])

    def _go_to_next_match(self) -> None:
        choices = self._choices()
        if choices and self.selected[1:] != (self._search.value.strip(),):
            following = choices.index(self.selected) + 1 if self.selected in choices else 0
            self.select(choices[following % len(choices)])

    def _choices(self) -> list[Any]:
        return [choice for _, choice in self._matches.options if choice] if self._search.value.strip() else []

    def _mark_selected_match(self) -> None:
        """Keep the list in step, or its old row could not be picked again after a click in Netron."""
        with self._quiet:
            self._matches.index = self._choices().index(self.selected) if self.selected in self._choices() else None

    def _list_matches(self) -> None:
        graph, query = self.graph, self._search.value.strip()
        set_visible(self._matches, graph and query)
        if not (graph and query):
            return
        exact = graph.find(query)
        nodes = exact or graph.find(f"*{query}*")
        matches: list[tuple[str, Any]] = [(f"{node.name} ({node.op_type})", ("node", node.name)) for node in nodes]
        if len(exact) > 1 and ("*" in query or query.partition(":")[0] in ("op", "module", "source", "name")):
            matches.insert(0, (f"All {len(exact):,} nodes of {query}", ("query", query)))
        tensors = (*graph.inputs, *graph.weights, *(tensor for node in graph.nodes for tensor in node.outputs))
        found = {tensor.name: tensor for tensor in tensors if query.lower() in tensor.name.lower()}
        matches += [(f"tensor {tensor}", ("tensor", name)) for name, tensor in found.items()]
        matches.sort(key=lambda match: match[1][1] != query)
        if len(matches) > _MOST_MATCHES:
            matches[_MOST_MATCHES:] = [(f"and {len(matches) - _MOST_MATCHES:,} more; type on to narrow them down", ())]
        with self._quiet:
            offer(self._matches, matches or [(f"Nothing matches {query}.", ())], self.selected or None)


def _module_sizes(graph: wb.Graph) -> dict[str, int]:
    """Count the nodes inside each module that is worth drawing by itself, in the graph's order."""
    sizes = Counter[str]()
    for module, size in Counter(node.module for node in graph.nodes).items():
        while module:
            sizes[module] += size
            module = module.rpartition(".")[0]
    drawable = [name for name, size in sizes.most_common() if 2 < size <= WHOLE_GRAPH_NODES]
    largest = set(drawable[:_MOST_MODULES])
    return {name: size for name, size in sizes.items() if name in largest}


def _first_name(graph: wb.Graph) -> str:
    readers = (name for item in graph.inputs for name in graph.tensor(item.name).readers)
    return next(readers, graph.nodes[0].name if graph.nodes else "")


def _part_with(graph: wb.Graph, name: str) -> tuple[str, str]:
    """Choose the part to draw for a node: all of its graph or subgraph, or its neighbours if that is too large."""
    body = _body_of(graph, name)
    if len(graph.bodies[body] if body else graph.nodes) > WHOLE_GRAPH_NODES:
        return _NEARBY
    return ("body", body) if body else _WHOLE


def _body_of(graph: wb.Graph, name: str) -> str | None:
    return next((body for body, nodes in graph.bodies.items() if any(node.name == name for node in nodes)), None)


def _exists(graph: wb.Graph, selection: Selection) -> bool:
    if not selection:
        return False
    kind, name = selection
    look_up = {"node": graph.node, "tensor": graph.tensor, "query": graph.find}[kind]
    with ignoring(wb.InputError, outcome=f"The {kind} {name} is not selected."):
        return bool(look_up(name))
    return False
