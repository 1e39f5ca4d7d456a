"""The result of `find_precision`: which nodes stay in fp32, why, and how large the error is."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from workbench import jobs
from workbench.comparison.accuracy.goal import Score, largest_error
from workbench.comparison.informative import why_uninformative
from workbench.comparison.tensor_results import Verdict
from workbench.display import card, count
from workbench.edits.precision.convert import ConvertPrecision
from workbench.edits.precision.exact_nodes import PRODUCTS
from workbench.errors import InputError
from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.graphs.draft import Draft
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.traversal import nodes_in, subgraphs_of
from workbench.outlines.block import Block
from workbench.precision.ranges import Range, StatsByName
from workbench.precision.simulator import PrecisionSimulator
from workbench.sampling.batches import GivenInputs


class KeepReason(NamedTuple):
    """Why a node stays in fp32. The ``code`` says whether that was the user's choice."""

    message: str
    code: Code = "kept-in-fp32"


PINNED_BY_USER = KeepReason("You pinned it.", "pinned-by-you")


@dataclass(frozen=True, eq=False, repr=False)
class MixedPrecision:
    """A graph in half precision, except for the nodes that need fp32. Its errors are simulated, not an engine's.

    Attributes:
        graph: The converted graph. Its inputs and outputs keep their types.
        pinned: The names of the nodes that stay in fp32.
        converted: The names of the nodes in half precision. Constants and casts are in neither list.
        reasons: A finding for each pinned node, by its name, with the reason, the module and the source line.
        error: The largest relative L2 error of any output on any batch, against the original graph.
        held_back_error: The error on the last quarter of the batches, for a choice of nodes made without them.
            None for a single batch, and after `pin` or `release`.
        verdict: ``match`` if the error is within the tolerance, else ``mismatch``; or ``inconclusive``.
        reason: The verdict explained in a sentence.
        findings: Warnings about the inputs, and about constants that are too large or too small for half precision.
        edit: The edit that makes this graph, for `Session.apply` and recipes.
        metric: The figures of the metric, if one was given.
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
    metric: Score | None = field(default=None, kw_only=True)
    _analysis: PrecisionAnalysis = field(kw_only=True)

    @property
    def ranges(self) -> Mapping[str, Range]:
        """The ``peak`` and the ``usual`` magnitude of each tensor of the main graph, in fp32, by its name."""
        return self._analysis.ranges

    def pin(self, *nodes: str) -> MixedPrecision:
        """Keep more nodes in fp32, and measure again. Each is a name, a glob, a query or a `Block`."""
        added = dict.fromkeys(chosen_nodes(self._analysis.simulator, nodes), PINNED_BY_USER)
        return self._analysis.result(added | self._kept)

    def release(self, *nodes: str) -> MixedPrecision:
        """Convert pinned nodes to half precision after all, and measure again."""
        released = set(chosen_nodes(self._analysis.simulator, nodes, releasing=True))
        return self._analysis.result({name: why for name, why in self._kept.items() if name not in released})

    @property
    def _kept(self) -> dict[str, KeepReason]:
        return {name: KeepReason(self.reasons[name].message, self.reasons[name].code) for name in self.edit.keep}

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def __repr__(self) -> str:
        return f"<MixedPrecision {self}>"

    def _repr_html_(self) -> str:
        return card(str(self), self.findings, *pinned_table(self))


class Choice(Protocol):
    """A result of `find_precision` or of `quantize`."""

    @property
    def graph(self) -> Graph: ...

    @property
    def reasons(self) -> Mapping[str, Finding]: ...


def pinned_table(mixed: Choice) -> tuple[list[str], list[list[str | None]]]:
    """Return the column titles and the rows of a table of the nodes that stay in fp32."""
    rows = [
        [name, mixed.graph.node(name).op_type, item.module, str(item.source or ""), item.message]
        for name, item in mixed.reasons.items()
    ]
    return ["kept in fp32", "operator", "module", "source", "why"], rows


@dataclass(frozen=True)
class PrecisionAnalysis:
    """The measurements of one graph on its inputs, with which any choice of fp32 nodes can be judged."""

    simulator: PrecisionSimulator
    tolerance: float
    stats: StatsByName
    headroom: float
    findings: tuple[Finding, ...]
    inputs: GivenInputs | None

    @functools.cached_property
    def ranges(self) -> Mapping[str, Range]:
        """The part of ``stats`` that users see."""
        return {name: Range(item.peak, item.usual) for name, item in self.stats.items()}

    def result(self, kept: Mapping[str, KeepReason], held_back_error: float | None = None) -> MixedPrecision:
        """Convert all nodes but ``kept`` and those whose precision can't be chosen, and judge the result."""
        simulator = self.simulator
        jobs.report(f"Simulating {simulator.short}")
        figures = simulator.figures(kept)
        error, score = largest_error(figures), simulator.goal.score(figures)
        edit = simulator.edit(kept)
        graph = simulator.source.apply(edit)
        reasons = self._reasons(kept)
        converted = tuple(name for name in simulator.free if name not in kept)
        verdict, reason = self._verdict(error, score, reasons, converted)
        return MixedPrecision(
            graph=graph,
            pinned=tuple(reasons),
            converted=converted,
            reasons=reasons,
            error=error,
            held_back_error=held_back_error,
            verdict=verdict,
            reason=reason,
            findings=(
                *self._little_gain(kept, converted),
                *self.findings,
                *simulator.goal.few_samples(score, "precision"),
                *graph.findings,
            ),
            metric=score,
            edit=edit,
            _analysis=self,
        )

    def _reasons(self, kept: Mapping[str, KeepReason]) -> dict[str, Finding]:
        """Return a finding for each node that stays in fp32, in the graph's order."""
        fixed = {name: KeepReason(message) for name, message in self.simulator.fixed.items()}
        reasons = {**kept, **fixed}
        return {
            name: finding_at(node, "precision", reasons[name].message, code=reasons[name].code)
            for name, node in ir_of(self.simulator.graph).nodes.items()
            if name in reasons
        }

    def _verdict(
        self, error: float, score: Score | None, reasons: Mapping[str, Finding], converted: tuple[str, ...]
    ) -> tuple[Verdict, str]:
        if not converted:
            return "match", f"{self._why_none_converted(reasons)}, so the graph stays as it is."
        counts = f"{len(reasons):,} of {count(len(reasons) + len(converted), 'node')} kept in fp32"
        products = self._count_products([*reasons, *converted])
        if products:
            counts += f" ({self._count_products(reasons):,} of {count(products, 'product')})"
        if score:
            verdict, clause = self.simulator.goal.verdict_on(score)
            return verdict, f"{counts}; in simulated {self.simulator.short}, {clause}."
        measured = f"relative L2 error {error:.2g} in simulated {self.simulator.short}"
        if error > self.tolerance:
            return "mismatch", f"{counts}; {measured}, above the tolerance of {self.tolerance:g}."
        uninformative = self._why_uninformative()
        if uninformative:
            return "inconclusive", f"{counts}; {uninformative}, so its error proves nothing."
        return "match", f"{counts}; {measured}, within {self.tolerance:g}."

    def _why_none_converted(self, reasons: Mapping[str, Finding]) -> str:
        if not self.simulator.free:
            return f"None of its fp32 nodes has a {self.simulator.short} form that may be used here"
        if all(reasons[name].code == "pinned-by-you" for name in self.simulator.free):
            return "You pinned every node"
        return f"No node can be {self.simulator.short} and safely meet {self.tolerance:g}"

    def _why_uninformative(self) -> str | None:
        """Return why a small error would prove nothing about some output, or None."""
        if self.simulator.random:
            return f"{min(self.simulator.random)} depends on random numbers"
        outputs = [self.simulator.judged(trial) for trial in self.simulator.trials]
        for name in outputs[0]:
            reason = why_uninformative([batch[name] for batch in outputs if name in batch])
            if reason:
                return f"{name} {reason}"
        return None

    def _little_gain(self, kept: Mapping[str, KeepReason], converted: tuple[str, ...]) -> Iterator[Finding]:
        """Warn if every node that would gain speed stays in fp32, unless the user alone chose that."""
        if all(reason.code == "pinned-by-you" for reason in kept.values()):
            return
        if not converted:
            what = "node"
        elif self._count_products(kept) and not self._count_products(converted):
            what = "matrix product or convolution"
        else:
            return
        message = f"Nothing worth converting meets the tolerance: every {what} stays in fp32."
        fix = "See the reason for each node. A wider tolerance or more batches may let some be converted."
        yield Finding("precision", message, fix=fix, code="little-gain")

    def _count_products(self, names: Iterable[str]) -> int:
        """Count the matrix products and convolutions among some nodes."""
        return sum(ir_of(self.simulator.graph).nodes[name].op_type in PRODUCTS for name in names)


def analysis_of(mixed: MixedPrecision) -> PrecisionAnalysis:
    """Return the measurements behind a result."""
    return mixed._analysis


def source_graph_of(mixed: MixedPrecision) -> Graph:
    """Return the graph that was converted."""
    return analysis_of(mixed).simulator.source


def chosen_nodes(simulator: PrecisionSimulator, queries: Iterable[str], *, releasing: bool = False) -> list[str]:
    """Return the names of the nodes that some queries match, among those whose precision can be chosen."""
    names = []
    for query, found in matching_nodes(simulator.graph, queries):
        free = [name for name in found if name in simulator.free]
        fixed = [name for name in found if name in simulator.fixed]
        if not free and fixed and releasing:
            raise InputError(f"{fixed[0]} can't leave fp32. {simulator.fixed[fixed[0]]}", code="precision-fixed")
        if not free and not fixed:
            message = f"{query} has no precision of its own: it is a constant or a cast, or has no fp32 values."
            raise InputError(message, code="precision-fixed")
        names += free
    return names


def matching_nodes(graph: Graph, queries: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each query with the names of its nodes. One that matches an If or a Loop matches what is inside too."""
    draft = Draft(ir_of(graph).model, {}, annotated=True, cautious=False)
    for query, texts in _query_texts(queries):
        nodes = [node for text in texts for node in draft.nodes(text)]
        nodes += [inner for node in nodes for subgraph in subgraphs_of(node) for inner in nodes_in(subgraph)]
        yield query, [node.name or "" for node in nodes]


def _query_texts(queries: Iterable[Any]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each query's name, and its texts. Users also pass nodes, blocks, and lists of all these."""
    for query in queries:
        items = query if isinstance(query, list | tuple) else [query]
        for item in items:
            name = str(getattr(item, "name", item))
            yield name, item.nodes if isinstance(item, Block) else [name]
