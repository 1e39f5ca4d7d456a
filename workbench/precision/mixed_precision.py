"""What `find_precision` chose, and why."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workbench import jobs
from workbench.comparison.tensor_results import Verdict
from workbench.comparison.verdicts import why_uninformative
from workbench.display import card, count
from workbench.edits.precision.convert import ConvertPrecision
from workbench.edits.precision.exact_nodes import PRODUCTS
from workbench.errors import InputError
from workbench.findings import Finding
from workbench.graphs.draft import Draft
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.traversal import nodes_in, subgraphs_of
from workbench.precision.ranges import Ranges
from workbench.precision.simulator import PrecisionSimulator
from workbench.sampling.batches import GivenInputs

PINNED = "You pinned it."


@dataclass(frozen=True, eq=False, repr=False)
class MixedPrecision:
    """A graph in half precision, but for the nodes that need fp32. Its errors are simulated, not an engine's.

    Attributes:
        graph: The converted graph. Its inputs and outputs keep their types.
        pinned: The names of the nodes that stay in fp32.
        converted: The names of those that don't. Constants and casts are in neither list.
        reasons: A finding for each pinned node, by its name: why, and the module and the source line.
        error: The largest relative L2 error of any output on any batch, against the original graph.
        held_back_error: The same on the last quarter of the batches, for a choice that was made without them.
            None for a single batch, and after `pin` or `release`.
        verdict: ``match`` if the error is within the tolerance, else ``mismatch``; or ``inconclusive``.
        reason: That in a sentence.
        findings: Doubts about the inputs, and constants that were clamped or flushed.
        edit: The edit that makes this graph, for `Session.apply` and recipes.
    """

    graph: Graph
    pinned: tuple[str, ...]
    converted: tuple[str, ...]
    reasons: Mapping[str, Finding]
    error: float
    held_back_error: float | None
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...]
    edit: ConvertPrecision
    _analysis: PrecisionAnalysis = field(kw_only=True)

    @property
    def ranges(self) -> Ranges:
        """The ``peak`` and the ``usual`` magnitude of each tensor of the main graph, in fp32, by its name."""
        return self._analysis.ranges

    def pin(self, *nodes: str) -> MixedPrecision:
        """Keep more nodes in fp32, and measure again. Each is a name, a glob, ``op:TYPE`` or ``module:PATH``."""
        added = dict.fromkeys(chosen_nodes(self._analysis.simulator, nodes), PINNED)
        return self._analysis.result(added | self._kept)

    def release(self, *nodes: str) -> MixedPrecision:
        """Let nodes go to half precision, and measure again."""
        released = set(chosen_nodes(self._analysis.simulator, nodes, releasing=True))
        return self._analysis.result({name: why for name, why in self._kept.items() if name not in released})

    @property
    def _kept(self) -> dict[str, str]:
        return {name: self.reasons[name].message for name in self.edit.keep}

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def __repr__(self) -> str:
        return f"<MixedPrecision {self}>"

    def _table(self) -> tuple[list[str], list[list[str | None]]]:
        rows = [
            [name, self.graph.node(name).op_type, item.module, str(item.source or ""), item.message]
            for name, item in self.reasons.items()
        ]
        return ["kept in fp32", "operator", "module", "source", "why"], rows

    def _repr_html_(self) -> str:
        return card(str(self), self.findings, *self._table())


@dataclass(frozen=True)
class PrecisionAnalysis:
    """What was measured, from which any choice can be judged."""

    simulator: PrecisionSimulator
    tolerance: float
    ranges: Ranges
    headroom: float
    findings: tuple[Finding, ...]
    inputs: GivenInputs | None

    def result(self, kept: Mapping[str, str], held_back_error: float | None = None) -> MixedPrecision:
        """Convert and judge, given the reason for each node that is kept by choice."""
        simulator, why = self.simulator, {**kept, **self.simulator.fixed}
        jobs.report(f"Simulating {simulator.short}")
        error, edit = simulator.error(kept), simulator.edit(kept)
        graph = simulator.source.apply(edit)
        nodes = ir_of(simulator.graph).nodes
        reasons = {
            name: finding_at(node, "precision", why[name], code="kept-in-fp32")
            for name, node in nodes.items()
            if name in why
        }
        converted = tuple(name for name in simulator.free if name not in kept)
        verdict, reason = self._verdict(error, reasons, converted)
        findings = (*self._about_little_gain(kept, converted), *self.findings, *graph.findings)
        return MixedPrecision(
            graph,
            tuple(reasons),
            converted,
            reasons,
            error,
            held_back_error,
            verdict,
            reason,
            findings,
            edit,
            _analysis=self,
        )

    def _verdict(self, error: float, reasons: Mapping[str, Finding], converted: tuple[str, ...]) -> tuple[Verdict, str]:
        simulator, pinned = self.simulator, list(reasons)
        split = f"{len(pinned):,} of {count(len(pinned) + len(converted), 'node')} kept in fp32"
        if products := self._products([*pinned, *converted]):
            split += f" ({self._products(pinned):,} of {count(products, 'product')})"
        figure = f"relative L2 error {error:.2g} in simulated {simulator.short}"
        if not converted:
            return "match", f"{self._why_none(reasons)}, so the graph stays as it is."
        if error > self.tolerance:
            return "mismatch", f"{split}; {figure}, above the tolerance of {self.tolerance:g}."
        if blind := self._why_uninformative():
            return "inconclusive", f"{split}; {blind}, so its error proves nothing."
        return "match", f"{split}; {figure}, within {self.tolerance:g}."

    def _why_none(self, reasons: Mapping[str, Finding]) -> str:
        if not self.simulator.free:
            return f"None of its fp32 nodes has a {self.simulator.short} form that may be used here"
        if all(reasons[name].message == PINNED for name in self.simulator.free):
            return "You pinned every node"
        return f"No node can be {self.simulator.short} and safely meet {self.tolerance:g}"

    def _why_uninformative(self) -> str | None:
        if random := sorted(self.simulator.random):
            return f"{random[0]} depends on random numbers"
        outputs = [self.simulator.judged(trial) for trial in self.simulator.trials]
        for name in outputs[0]:
            if blind := why_uninformative([batch[name] for batch in outputs if name in batch]):
                return f"{name} {blind}"
        return None

    def _about_little_gain(self, kept: Mapping[str, str], converted: tuple[str, ...]) -> list[Finding]:
        if not set(kept.values()) - {PINNED} or (converted and (self._products(converted) or not self._products(kept))):
            return []
        what = "matrix product or convolution" if converted else "node"
        message = f"Nothing worth converting meets the tolerance: every {what} stays in fp32."
        return [
            Finding(
                "precision",
                message,
                fix="See the reasons; a wider tolerance or more batches may free some.",
                code="little-gain",
            )
        ]

    def _products(self, names: Iterable[str]) -> int:
        return sum(ir_of(self.simulator.graph).nodes[name].op_type in PRODUCTS for name in names)


def analysis_of(mixed: MixedPrecision) -> PrecisionAnalysis:
    """Return the measurements behind a result."""
    return mixed._analysis


def source_graph_of(mixed: MixedPrecision) -> Graph:
    """Return the graph that was converted."""
    return analysis_of(mixed).simulator.source


def chosen_nodes(simulator: PrecisionSimulator, queries: Iterable[str], *, releasing: bool = False) -> list[str]:
    """Name the nodes that some queries mean, among those that may go either way."""
    draft, names = Draft(ir_of(simulator.graph).model, {}, annotated=True, cautious=False), []
    flat = (item for query in queries for item in (query if isinstance(query, list | tuple) else [query]))
    for query in (str(getattr(item, "name", item)) for item in flat):
        nodes = draft.nodes(query)
        nodes += [inner for node in nodes for body in subgraphs_of(node) for inner in nodes_in(body)]
        found = [node.name or "" for node in nodes]
        free, fixed = (
            [name for name in found if name in simulator.free],
            [name for name in found if name in simulator.fixed],
        )
        if not free and fixed and releasing:
            raise InputError(f"{fixed[0]} can't leave fp32. {simulator.fixed[fixed[0]]}", code="precision-fixed")
        if not free and not fixed:
            raise InputError(
                f"{query} has no precision of its own: it is a constant or a cast, or has no fp32 values.",
                code="precision-fixed",
            )
        names += free
    return names
