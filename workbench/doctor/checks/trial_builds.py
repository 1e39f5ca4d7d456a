"""Finding what TensorRT refuses. A build stops at its first error, so that node is cut out and the rest is built."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Hashable, Iterator, Sequence

import onnx_ir as ir

from workbench import jobs
from workbench.doctor.blockers import Blocker
from workbench.doctor.checks.subgraphs import RemoveNodes
from workbench.engines.profiles import Profiles
from workbench.engines.trials import try_part, try_whole
from workbench.errors import EditError, InputError, RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph, axis_limits_of, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.symbolic import attributes_key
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
_NOT_ALIKE_FOR_ALL = ("tensorrt-crashed", "shape-differs")  # these may spare a node that looks the same
_ADVICE = "Write that line with other operations, or replace the node with an edit."


@dataclasses.dataclass(frozen=True)
class BuildCheck:
    """The result of `check_build`: the ``blockers``, and in ``skipped`` the reason why there may be more."""

    blockers: list[Blocker]
    skipped: list[str]


def check_build(graph: Graph, settings: BuildSettings, sample: Arrays | None) -> BuildCheck:
    """Build a graph, and again without the nodes that TensorRT refuses, until it refuses nothing new."""
    builder = _TrialBuilder(graph, settings, sample)
    owners = _main_graph_nodes(graph)
    blockers: list[Blocker] = []
    cut: set[str] = set()
    part = graph
    try:
        for _ in range(_MOST_ROUNDS):
            failures = builder.failures_of(part, cut)
            if not failures:
                return BuildCheck(blockers, [])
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

    def __init__(self, graph: Graph, settings: BuildSettings, sample: Arrays | None) -> None:
        self._graph = graph
        self._settings = settings
        self._sample = sample

    def failures_of(self, part: Graph, cut: set[str]) -> Sequence[Finding]:
        """Build ``part``, which is the graph without ``cut``. If TensorRT fails and names no node, search for it."""
        failures = self._build(part)
        if failures and failures[0].node is None and failures[0].code in _CAUSED_BY_A_NODE:
            first, node = failures[0], self._bisect(cut)
            if node is not None:
                return [finding_at(node, "build", first.message, first.fix, code=first.code)]
        return failures

    def without(self, names: Collection[str]) -> Graph | None:
        """Return the graph without some nodes, or None if nothing is left to build."""
        nodes = [ir_of(self._graph).nodes[name] for name in names]
        new_inputs = {
            value.name or ""
            for node in nodes
            for value in node.outputs
            if any(reader.name not in names for reader in value.consumers())
        }
        try:
            return self._graph.apply(RemoveNodes(names, self._real_shapes(new_inputs)))
        except EditError as error:
            if error.findings[0].code == "no-output-left":
                return None
            raise

    def _build(self, part: Graph) -> Sequence[Finding]:
        jobs.report("Building with TensorRT")
        if part is self._graph:
            return try_whole(part, self._settings)
        usual = usual_shapes(part.inputs, self._sample or {})
        # A part's new inputs have the sizes of the sample, so its other inputs get those too.
        fixed = [{name: (shape, shape, shape) for name, shape in usual.items() if shape}]
        return try_part(part, self._settings, Profiles(fixed, part.inputs, usual, axis_limits_of(part)))

    def _real_shapes(self, names: set[str]) -> dict[str, tuple[int, ...]]:
        """Run the graph on the sample, and return the shapes that some of its tensors have."""
        shapes: dict[str, tuple[int, ...]] = {}
        if self._sample is None or not names:
            return shapes
        with runner_for(self._graph) as runner, ignoring(RunError, outcome="The declared shapes are used for the cut."):
            layers = layers_of(runner, self._sample)
            if layers:
                for name, array in layers.stream():
                    if name in names:
                        shapes[name] = array.shape
        return shapes

    def _bisect(self, cut: set[str]) -> ir.Node | None:
        """Find the first node such that the graph up to and including it fails to build."""
        nodes = [node for node in ir_of(self._graph).model.graph if node.name not in cut and node.op_type != "Constant"]
        good, bad = 0, len(nodes)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                part = self.without(cut | {node.name or "" for node in nodes[middle:]})
            except EditError:
                log_ignored("The graph can't be cut there, so the failure is reported without a node.")
                return None
            if part is not None and any(failure.node is None for failure in self._build(part)):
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
        blocker = Blocker.of(failure, fix=failure.fix or (_ADVICE if failure.node else None))
        blockers.append(blocker)
        # If TensorRT stopped at one node, it would refuse the identical nodes too.
        if len(failures) == 1 and not is_input_failure and failure.code not in _NOT_ALIKE_FOR_ALL:
            blockers += _at_identical_nodes(graph, blocker)
    known = {name for blocker in earlier for name in blocker.nodes}
    return [blocker for blocker in blockers if blocker.node not in known]


def _at_identical_nodes(graph: Graph, blocker: Blocker) -> Iterator[Blocker]:
    """Repeat a blocker for each other node with the same operator, attributes, types and shapes."""
    nodes = ir_of(graph).nodes
    node = nodes.get(blocker.node or "")
    if node is None:
        return
    for other in nodes.values():
        if other is not node and other.op_type == node.op_type and _signature(other) == _signature(node):
            yield Blocker.of(finding_at(other, "build", blocker.message, code=blocker.code), fix=blocker.fix)


def _signature(node: ir.Node) -> Hashable:
    tensors = tuple(str((value.type, value.shape)) if value else None for value in (*node.inputs, *node.outputs))
    return attributes_key(node), tensors
