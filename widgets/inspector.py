"""The chosen node, and the edits that can be made to it."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets as ui

import workbench as wb

from .controls import row, set_visible
from .markup import render

_MOST_CHOICES = 300


class Inspector(ui.VBox):
    """Describes a node, and turns its forms into edits."""

    def __init__(self, apply: Callable[[wb.edits.Edit], None], guarded: Callable[..., Callable[..., None]]) -> None:
        self._graph: wb.Graph | None = None
        self._node = ""
        self._facts = ui.HTML()
        self._input, self._tensor = ui.Dropdown(description="Input"), ui.Dropdown(description="Read from")
        self._input.observe(guarded(lambda _: self._offer_tensors()), "value")
        remove, self._rewire = ui.Button(description="Remove node"), ui.Button(description="Rewire")
        remove.on_click(guarded(lambda _: apply(wb.edits.RemoveNode(self._node))))
        self._rewire.on_click(
            guarded(lambda _: apply(wb.edits.RewireInput(self._node, self._input.value, self._tensor.value)))
        )
        heading = ui.HTML(render("heading", "Rewire an input"))
        self._forms = ui.VBox([row(remove), heading, self._input, self._tensor, row(self._rewire)])
        super().__init__([self._facts, self._forms])

    def show(self, graph: wb.Graph, name: str) -> None:
        """Show the node of that name, or an invitation to choose one if the name is empty."""
        if (graph, name) == (self._graph, self._node):
            return
        self._graph, self._node = graph, name
        set_visible(self._forms, name)
        self._input.options = ()
        if not name:
            self._facts.value = render("hint", "Click a node in the graph to inspect or edit it.")
            return
        node = graph.node(name)
        self._facts.value = render("node", node)
        self._input.options = [
            (f"{at}: {tensor.name if tensor else '(left out)'}", at) for at, tensor in enumerate(node.inputs)
        ]
        self._input.index = 0 if node.inputs else None

    def _offer_tensors(self) -> None:
        index = self._input.value
        choices = (
            wb.edits.RewireInput.choices(self._graph, self._node, index) if self._graph and index is not None else ()
        )
        self._tensor.options = [(str(tensor), tensor.name) for tensor in choices[:_MOST_CHOICES]]
        self._tensor.index = 0 if choices else None
        self._rewire.disabled = not choices
