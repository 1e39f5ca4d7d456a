"""Finding what TensorRT refuses. A build stops at its first error, so that node is cut out and the rest is built."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir

from workbench import jobs
from workbench.doctor.blockers import Blocker, signature_of
from workbench.doctor.checks.pieces import failures_in_pieces, is_large, refusals_alone
from workbench.doctor.checks.subgraphs import RemoveNodes
from workbench.engines.explaining.advice import advice_for
from workbench.engines.explaining.build_errors import only_rtx_refuses
from workbench.engines.kept_build import Keeper, current_keeper
from workbench.engines.profiles import Profiles, profiles_for, with_ranks
from workbench.engines.trials import can_build, try_and_keep, try_quickly
from workbench.errors import EditError, InputError, RunError, listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, axis_limits_of, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.typical import usual_shapes
from workbench.graphs.traversal import nodes_in, subgraphs_of
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring, log_ignored
from workbench.options.build import BuildSettings
from workbench.runners.runner import layers_of
from workbench.runners.selection import runner_for

_MOST_ROUNDS = 8
_CAUSED_BY_A_NODE = ("tensorrt-crashed", "build-failed", "parse-failed")  # and not by a setting
_CAUSED_BY_AN_INPUT = ("profile-mismatch", "unsupported-input")
_STAND_IN = "Classic TensorRT can't build on this machine, so TensorRT-RTX stood in for it."
_IN_PIECES = "The graph is large, so TensorRT parsed the whole but built it in pieces. Only a build tries it in one."


@dataclasses.dataclass(frozen=True)
class BuildCheck:
    """The result of `check_build`: the ``blockers``, and in ``skipped`` the reason why there may be more."""

    blockers: list[Blocker]
    skipped: list[str]


def check_build(graph: Graph, settings: BuildSettings, sample: Arrays | None) -> BuildCheck:
    """Build a graph, and again without the nodes that TensorRT refuses, until it refuses nothing new."""
    if settings.builder != "tensorrt" or can_build("tensorrt"):
        return _check_in_rounds(graph, _TrialBuilder(graph, settings, sample, current_keeper()))
    stand_in = dataclasses.replace(settings, builder="rtx", plugins=(), targets=())
    check = _check_in_rounds(graph, _TrialBuilder(graph, stand_in, sample, None))
    unbuilt = [blocker for blocker in check.blockers if _may_build_in_classic(blocker, settings)]
    blockers = [blocker for blocker in check.blockers if not _may_build_in_classic(blocker, settings)]
    return BuildCheck(blockers, [_STAND_IN, *_unbuilt_remarks(unbuilt), *check.skipped])


def _may_build_in_classic(blocker: Blocker, settings: BuildSettings) -> bool:
    return only_rtx_refuses(blocker) or (blocker.code == "missing-plugin" and bool(settings.plugins))


def _unbuilt_remarks(unbuilt: Sequence[Blocker]) -> Iterator[str]:
    for operator in dict.fromkeys(blocker.op_type for blocker in unbuilt):
        alike = [blocker for blocker in unbuilt if blocker.op_type == operator]
        nodes = listing(dict.fromkeys(blocker.node or "" for blocker in alike), 5)
        if only_rtx_refuses(alike[0]):
            yield f"{operator} ({nodes}) was not built: only TensorRT-RTX refuses it, by the parser's documentation."
        else:
            yield f"{operator} ({nodes}) was not built: its plugin needs classic TensorRT."


def _check_in_rounds(graph: Graph, builder: _TrialBuilder) -> BuildCheck:
    owners = _main_graph_nodes(graph)
    blockers: list[Blocker] = []
    cut: set[str] = set()
    part = graph
    try:
        for _ in range(_MOST_ROUNDS):
            failures = builder.failures_of(part, cut)
            if not failures:
                return BuildCheck(blockers, builder.remarks)
            blockers += _new_blockers(graph, failures, blockers, is_cut=bool(cut))
            refused = {owners[blocker.node] for blocker in blockers if blocker.node in owners}
            if refused == cut:
                return BuildCheck(blockers, ["TensorRT may refuse more behind these findings."] if cut else [])
            cut = refused
            rest = builder.without(cut)
            if rest is None:
                return BuildCheck(blockers, [])
            part = rest
    except (EditError, InputError):
        if not blockers:
            raise
        log_ignored("The blockers so far are reported, and the rest of the graph is not built.")
        return BuildCheck(blockers, ["TensorRT may refuse more behind these findings: the rest can't be built alone."])
    return BuildCheck(blockers, [f"TensorRT may refuse more: it was tried {_MOST_ROUNDS} times."])


class _TrialBuilder:
    """Builds a graph, or parts of it, into engines that are thrown away."""

    def __init__(self, graph: Graph, settings: BuildSettings, sample: Arrays | None, keeper: Keeper | None) -> None:
        self._graph = graph
        self._settings = settings
        self._sample = sample
        self._keeper = keeper
        self.remarks: list[str] = []  # on how the last build was made

    def failures_of(self, part: Graph, cut: set[str]) -> Sequence[Finding]:
        """Build ``part``, which is the graph without ``cut``. If TensorRT fails and names no node, search for it."""
        failures = self._build(part)
        if failures and failures[0].node is None and failures[0].code in _CAUSED_BY_A_NODE:
            first, node = failures[0], self._bisect(cut, failures[0])
            if node is not None:
                return [finding_at(node, "build", first.message, first.fix, code=first.code)]
        return self._with_similar(failures, part)

    def without(self, names: Collection[str]) -> Graph | None:
        """Return the graph without some nodes, or None if nothing is left to build."""
        try:
            return self._graph.apply(RemoveNodes(names, self._real_shapes))
        except EditError as error:
            if error.findings[0].code == "no-output-left":
                return None
            raise

    def _build(self, part: Graph) -> Sequence[Finding]:
        jobs.report("Building with TensorRT")
        settings, keeper = self._settings, self._keeper
        if part is self._graph:
            try:
                ranked = with_ranks(part, settings.shapes)
            except InputError as error:
                return [dataclasses.replace(error.findings[0], stage="build")]
            if keeper:
                return try_and_keep(part, settings, keeper)
            return self._build_quickly(ranked, profiles_for(ranked, settings.shapes))
        usual = usual_shapes(part.inputs, self._sample or {})
        # A part's new inputs have the sizes of the sample, so its other inputs get those too.
        fixed = [{name: (shape, shape, shape) for name, shape in usual.items() if shape}]
        return self._build_quickly(part, Profiles(fixed, part.inputs, usual, axis_limits_of(part)))

    def _build_quickly(self, part: Graph, profiles: Profiles) -> Sequence[Finding]:
        failures = failures_in_pieces(part, self._settings, profiles) if is_large(part) else None
        self.remarks = [] if failures is None else [_IN_PIECES]
        return try_quickly(part, self._settings, profiles) if failures is None else failures

    def _with_similar(self, failures: Sequence[Finding], part: Graph) -> list[Finding]:
        """Add the nodes that have the same fault as those at which TensorRT stopped."""
        refused = [failure for failure in failures if failure.code == "node-refused"]
        operators, wordings = {failure.op_type for failure in refused}, set(map(_wording, refused))
        suspects = [node for node in ir_of(part).model.graph if node.op_type in operators]
        alone = {}
        if len(suspects) > len(refused):
            for name, findings in refusals_alone(part, suspects, self._settings):
                alone[name] = [item for item in findings if item.node == name and _wording(item) in wordings]
        confirmed = {_wording(finding) for findings in alone.values() for finding in findings}
        # Where TensorRT names no node, the one that was blamed is a guess.
        kept = [item for item in failures if alone.get(item.node or "") != [] or _wording(item) not in confirmed]
        unbuilt = [failure for failure in failures if failure.code == "build-failed"]
        return [*kept, *itertools.chain(*alone.values()), *_at_identical_nodes(part, unbuilt)]

    @functools.cached_property
    def _real_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that the graph's tensors have when it runs on the sample."""
        shapes: dict[str, tuple[int, ...]] = {}
        if self._sample is None:
            return shapes
        with runner_for(self._graph) as runner, ignoring(RunError, outcome="The declared shapes are used for the cut."):
            if layers := layers_of(runner, self._sample):
                for name, array in layers.stream():
                    shapes[name] = array.shape
        return shapes

    def _bisect(self, cut: set[str], sought: Finding) -> ir.Node | None:
        """Find the first node such that the graph up to and including it fails in the same way."""
        nodes = [node for node in ir_of(self._graph).model.graph if node.name not in cut and node.op_type != "Constant"]
        good, bad = 0, len(nodes)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                part = self.without(cut | {node.name or "" for node in nodes[middle:]})
            except EditError:
                log_ignored("The graph can't be cut there, so the failure is reported without a node.")
                return None
            if part is not None and any(item.node is None and item.code == sought.code for item in self._build(part)):
                bad = middle
            else:
                good = middle
        return nodes[bad - 1] if nodes else None


def _main_graph_nodes(graph: Graph) -> dict[str | None, str]:
    """Map each node's name to the node that would be cut out for it: itself, or the If or Loop that contains it."""
    main = ir_of(graph).model.graph
    owners = {
        inner.name: node.name or "" for node in main for subgraph in subgraphs_of(node) for inner in nodes_in(subgraph)
    }
    return owners | {node.name: node.name or "" for node in main}


def _new_blockers(
    graph: Graph, failures: Sequence[Finding], earlier: Sequence[Blocker], *, is_cut: bool
) -> list[Blocker]:
    """Turn the failures of one build into blockers, for the nodes that have none yet."""
    blockers = []
    for failure in failures:
        is_input_failure = failure.code in _CAUSED_BY_AN_INPUT
        if is_cut and (is_input_failure or not failure.node):
            continue  # the cut itself may have caused it, through the inputs that it added
        node = ir_of(graph).nodes.get(failure.node or "")
        blockers.append(Blocker.of(failure, fix=failure.fix or (advice_for(node) if node else None)))
    known = {name for blocker in earlier for name in blocker.nodes}
    return [blocker for blocker in blockers if blocker.node not in known]


def _at_identical_nodes(graph: Graph, failures: Sequence[Finding]) -> Iterator[Finding]:
    """Repeat each failure for the nodes with the same operator, attributes, types and shapes."""
    nodes = ir_of(graph).nodes
    by_signature = {signature_of(nodes[failure.node]): failure for failure in failures if failure.node}
    operators = {failure.op_type for failure in failures}
    for node in nodes.values():
        failure = by_signature.get(signature_of(node)) if node.op_type in operators else None
        if failure:
            yield finding_at(node, "build", failure.message, failure.fix, code=failure.code)


def _wording(finding: Finding) -> str:
    """Return a key that is equal for one fault at nodes of different names and sizes."""
    return re.sub(r"\d+", "#", finding.message)
