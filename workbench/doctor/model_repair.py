"""The repair of a PyTorch model: first its export, and then its graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from workbench.comparison.exported_graph import ExportedGraph
from workbench.doctor.blockers import Blocker
from workbench.doctor.diagnose import NO_GRAPH
from workbench.doctor.export_remedies import Options, dynamic_inputs
from workbench.doctor.export_search import ExportSearch, Route, Step, without_narrowing_offers
from workbench.doctor.graph_repairer import GraphRepairer, RepairRequest
from workbench.doctor.proposals import Proposal
from workbench.doctor.results import AppliedFix, Repair
from workbench.edits import ApplyFix, Edit, SetDimension
from workbench.errors import EditError
from workbench.inputs.axis_limits import without_bounds
from workbench.logs import ignoring
from workbench.models.model import Model
from workbench.recipes.recipe import Recipe

_FREE_THE_BATCH = "Export at a fixed batch size, and free that axis in the graph"


def repair_model(model: Model, options: Options, request: RepairRequest) -> Repair:
    """Repair a model. An export that narrows nothing is preferred, and so is one that leaves no blocker."""
    search = ExportSearch(model)
    route = search.route(options)
    if route.graph is None:
        freed = _with_batch_freed(model, search, route, request)
        if freed:
            return freed
        route = search.route(options, allow_narrowing=True)
        if route.graph is None:
            return _without_graph(route.blockers, options)
        if not request.allow_narrowing:
            return _without_graph(_tried_offers(model, search, route, options, request), options)
    return _best_repair(model, search, route, options, request)


def _without_graph(blockers: Sequence[Blocker], options: Options) -> Repair:
    # No fix counts as applied, since none could be verified.
    return Repair(None, (), tuple(blockers), (NO_GRAPH,), Recipe((), dict(options)))


def _tried_offers(
    model: Model, search: ExportSearch, route: Route, options: Options, request: RepairRequest
) -> Sequence[Blocker]:
    """List the blockers of a route that narrows. If others are left after it, list those in place of the offer."""
    left = _best_repair(model, search, route, options, dataclasses.replace(request, allow_narrowing=True)).remaining
    if not left or request.only is not None:
        return route.blockers
    return without_narrowing_offers(
        [*route.blockers, *(dataclasses.replace(item, node=None, nodes=()) for item in left)]
    )


def _best_repair(model: Model, search: ExportSearch, route: Route, options: Options, request: RepairRequest) -> Repair:
    result = _repair_export(model, route, request)
    if request.only is None and any(blocker.remedy is None for blocker in result.remaining):
        for detour in _other_routes(search, route, options, request):
            other = _repair_export(model, detour, request)
            if not other.remaining:
                return other
    return result


def _other_routes(search: ExportSearch, route: Route, options: Options, request: RepairRequest) -> Iterator[Route]:
    yield from search.detours(route)
    if any(step.remedy.kind == "control_flow" for step in route.steps):
        other = search.route(options, allow_narrowing=request.allow_narrowing, avoiding="control_flow")
        if other.graph is not None:
            yield other


def _repair_export(model: Model, route: Route, request: RepairRequest) -> Repair:
    assert route.graph is not None
    request = dataclasses.replace(request, settings=route.fitted(request.settings))
    return GraphRepairer(model, route.graph, request).run(route.options, _as_fixes(route.steps, route.graph))


def _as_fixes(steps: Sequence[Step], graph: ExportedGraph) -> list[AppliedFix]:
    return [
        AppliedFix(step.remedy.title, step.blockers, (), step.remedy.changes, step.remedy.narrows, graph.comparison)
        for step in steps
    ]


def _with_batch_freed(model: Model, search: ExportSearch, failed: Route, request: RepairRequest) -> Repair | None:
    """If only batch axes are dynamic, export at a fixed batch size, and make those axes dynamic again with edits."""
    axes = dynamic_inputs(model, failed.options)
    if not axes or any(places.keys() != {0} for places in axes.values()):
        return None
    static_options = {name: value for name, value in failed.options.items() if name != "dynamic"}
    route = search.route(static_options)
    if route.graph is None:
        return None
    freeing: tuple[Edit, ...] = tuple(SetDimension(name, 0, without_bounds(places[0])) for name, places in axes.items())
    repairer = GraphRepairer(model, route.graph, request)
    for edits in ((*freeing, ApplyFix("baked_batch")), freeing):
        with ignoring(EditError, outcome="The batch axis is not freed with these edits."):
            freed = Proposal(_FREE_THE_BATCH, edits, route.graph.apply(*edits))
            if not search.is_refuted(freed.graph) and repairer.offer(freed, failed.unsolved):
                return repairer.run(route.options, _as_fixes((*failed.steps, *route.steps), route.graph))
    return None
