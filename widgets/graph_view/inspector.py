"""The facts about what is selected."""

from __future__ import annotations

from functools import partial

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench import session as sessions

from ..activity import Activity
from ..controls import Dropdown, Quiet, offer, row, set_visible
from ..markup import render
from ..plot import Plot
from .background import Background
from .explorer import Explorer

Links = list[tuple[str, "exploring.Selection"]]  # quoted, or the first screen would wait for ONNX

_MOST_LINKS = 60
_FEWEST_PLOTTED = 9


class Inspector(ui.VBox):
    """Describes a block, a node, a tensor or the graph, with links to what is connected to it."""

    def __init__(self, activity: Activity, explorer: Explorer) -> None:
        self._explorer = explorer
        self._shown: tuple[exploring.GraphMap, exploring.Selection] | None = None
        self._facts, self._values = ui.HTML(), ui.HTML()
        self._plot = Plot()
        self._running = Background(activity.desk, self._show_values, if_cancelled="The values are not shown.")
        self._comparing = Activity(activity.desk)
        self._quiet = Quiet()
        self._links = Dropdown(description="Go to", style={"description_width": "84px"})
        self._quiet.observe(self._links, activity.guarded(self._follow))
        self._fold = ui.Button()
        self._fold.on_click(activity.guarded(lambda _: self._fold_or_unfold()))
        self._compare = self._comparing.button("Compare", self._compare_block)
        self._buttons = row(self._fold, self._compare)
        self._values_card = ui.VBox([self._running, self._values, self._plot])
        explorer.put_over(self._values_card)
        super().__init__([self._facts, self._buttons, self._comparing, self._links])

    def draw(self) -> None:
        """Describe the explorer's selection, or else its graph."""
        explorer = self._explorer
        graph_map, selection = shown = explorer.graph_map, explorer.selected
        self._fold.description = "Fold" if self._is_open() else "Unfold"
        if shown == self._shown:
            return
        self._shown = shown
        kind, key = exploring.parts_of(selection)
        self._facts.value = _facts(graph_map, selection)
        self._comparing.clear()
        set_visible(self._buttons, kind == "block")
        set_visible(self._compare, graph_map.graph is self._comparing.desk.subject)
        links = _links(graph_map, selection)
        with self._quiet:
            back = [("the whole graph", ())] if selection else []
            offer(self._links, [("…", None), *links[:_MOST_LINKS], *back], None)
        set_visible(self._links, links or selection)
        graph = graph_map.graph
        if kind == "tensor" and graph and key not in graph_map.flow.weights:
            self._running.want(shown, "Running", partial(wb.tensor_values, graph, key))
        else:
            self._running.want_nothing()
        self._show_values()

    def _show_values(self) -> None:
        assert self._shown is not None
        graph_map, selection = self._shown
        kind, key = exploring.parts_of(selection)
        result, figure = self._running.result(self._shown), None
        if result and _is_worth_a_plot(result):
            figure = wb.plot_values(result)
        elif graph_map.graph and kind == "tensor":
            tensor = graph_map.graph.tensor(key)
            figure = wb.plot_weight(tensor) if _is_worth_a_plot(tensor) else None
        self._values.value = render("values", result) if result else ""
        self._plot.show(figure)
        is_computed = graph_map.graph and kind == "tensor" and key not in graph_map.flow.weights
        set_visible(self._values_card, figure or is_computed)

    def _is_open(self) -> bool:
        folding, selection = self._explorer.folding, self._explorer.selected
        return bool(folding and selection and selection[1] in folding.opened)

    def _fold_or_unfold(self) -> None:
        change = exploring.Folding.fold if self._is_open() else exploring.Folding.unfold
        _, name = exploring.parts_of(self._explorer.selected)
        self._explorer.change_folding(lambda folding: change(folding, name))

    def _compare_block(self) -> None:
        graph_map, shown = self._explorer.graph_map, self._shown
        _, name = exploring.parts_of(self._explorer.selected)
        block, graph = graph_map.blocks[name], graph_map.graph
        assert graph is not None

        def report(result: wb.Comparison) -> str:
            return render("block_verdict", block, result.layer(block), result) if shown == self._shown else ""

        work = partial(sessions.layers_of, self._comparing.desk.loaded(), graph)
        self._comparing.run("Comparing layers", work, report)

    def _follow(self, link: exploring.Selection | None) -> None:
        if link is not None:
            self._explorer.select(link)


def _is_worth_a_plot(tensor: wb.Tensor | exploring.TensorValues) -> bool:
    return "min" in tensor.statistics and tensor.values is not None and tensor.values.size >= _FEWEST_PLOTTED


def _facts(graph_map: exploring.GraphMap, selection: exploring.Selection) -> str:
    graph = graph_map.graph
    kind, key = exploring.parts_of(selection)
    if kind == "node":
        return render("node", graph.node(key)) if graph else render("operation", key, graph_map.operations[key])
    if kind == "tensor":
        return render("tensor", graph.tensor(key)) if graph else render("traced_tensor", graph_map.flow.tensors[key])
    if kind in ("query", "line"):
        return render("matches", key, graph_map.nodes(selection))
    block = graph_map.blocks.get(key, graph_map.root)
    return render("block_facts", block, graph_map.figures(block), None if selection else graph, bool(selection))


def _links(graph_map: exploring.GraphMap, selection: exploring.Selection) -> Links:
    flow = graph_map.flow
    kind, key = selection or ("block", graph_map.root.name)

    def tensors(role: str, names: list[str] | tuple[str, ...]) -> Links:
        return [(f"{role} {flow.tensors[name]}", ("tensor", name)) for name in names]

    if kind == "tensor":
        made = [(f"made by {flow.producers[key]}", ("node", flow.producers[key]))] if key in flow.producers else []
        return [*made, *((f"read by {reader}", ("node", reader)) for reader in flow.readers.get(key, ()))]
    if kind not in ("node", "block"):
        return [(f"node {name}", ("node", name)) for name in graph_map.nodes(selection)]
    block = graph_map.leaf(key) if kind == "node" else graph_map.blocks[key]
    around = [(f"out to {outer.name}", ("block", outer.name)) for outer in graph_map.path_to(block)[1:-1][-1:]]
    if kind == "node":
        return [*tensors("input", flow.node(key).inputs), *tensors("result", flow.node(key).outputs), *around]
    ends = graph_map.graph if graph_map.graph and not selection else block
    inside = [(f"into {child.label}", graph_map.selection_of(child)) for child in block.children]
    sides = [*tensors("input", [item.name for item in ends.inputs]), *tensors("output", [x.name for x in ends.outputs])]
    return [*around, *sides[: _MOST_LINKS // 3], *inside]
