"""The repair of a PyTorch model: first its export, and then its graph."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from workbench.doctor.export_remedies import dynamic_inputs
from workbench.doctor.export_search import ExportSearch, Route
from workbench.doctor.proposals import Proposal
from workbench.doctor.repair import Treat, without_graph
from workbench.doctor.results import AppliedFix, Repair
from workbench.edits import ApplyFix, Edit, SetDimension
from workbench.errors import EditError
from workbench.models.model import Model


def repair_model(
    model: Model, options: Mapping[str, Any], treat: Treat, *, allow_narrowing: bool, may_detour: bool
) -> Repair:
    """Prefer an export that narrows nothing, and another form of export to a graph with blockers left."""
    search = ExportSearch(model, allow_narrowing=False)
    if (route := search.route(options)).graph is None:
        if freed := _with_batch_freed(model, route, treat):
            return freed
        if allow_narrowing:
            route = (search := ExportSearch(model, allow_narrowing=True)).route(options)
    if route.graph is None:
        return without_graph(route.blockers, options)
    result = _finished(model, route, treat)
    if may_detour and any(blocker.remedy is None for blocker in result.remaining):
        for detour in search.detours(route):
            if not (other := _finished(model, detour, treat)).remaining:
                return other
    return result


def _finished(model: Model, route: Route, treat: Treat) -> Repair:
    assert route.graph is not None
    return treat(model, route.graph).run().result(route.options, _fixes_of(route))


def _fixes_of(route: Route) -> list[AppliedFix]:
    assert route.graph is not None
    return [
        AppliedFix(
            step.remedy.title, step.blockers, (), step.remedy.changes, step.remedy.narrows, route.graph.comparison
        )
        for step in route.steps
    ]


def _with_batch_freed(model: Model, failed: Route, treat: Treat) -> Repair | None:
    """Where only the batch is to vary and the exporter bakes it in, export at a fixed size and free it with edits."""
    axes = dynamic_inputs(model, failed.options)
    if not axes or any(places.keys() != {0} for places in axes.values()):
        return None
    fixed = {name: value for name, value in failed.options.items() if name != "dynamic"}
    if (route := ExportSearch(model, allow_narrowing=False).route(fixed)).graph is None:
        return None
    freeing: tuple[Edit, ...] = tuple(SetDimension(name, 0, places[0]) for name, places in axes.items())
    treatment, title = treat(model, route.graph), "Export at a fixed batch size, and free that axis in the graph"
    for edits in ((*freeing, ApplyFix("baked_batch")), freeing):
        with contextlib.suppress(EditError):
            if treatment.offer(Proposal(title, edits, route.graph.apply(*edits)), failed.unsolved):
                earlier = _fixes_of(Route(route.options, (*failed.steps, *route.steps), route.graph))
                return treatment.run().result(route.options, earlier)
    return None
