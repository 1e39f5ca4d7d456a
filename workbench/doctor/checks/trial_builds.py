"""What a real TensorRT build refuses. It stops at its first error, so each culprit is cut out, and it builds again."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Collection, Hashable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from workbench import jobs
from workbench.doctor.blockers import Blocker
from workbench.doctor.checks.subgraphs import RemoveNodes
from workbench.engines.build import run_build
from workbench.engines.build_errors import BAD_PROFILE
from workbench.engines.profiles import Profiles, with_ranks
from workbench.errors import BuildError, EditError, InputError, RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.symbolic import attributes_key
from workbench.graphs.shapes.typical import usual_shapes
from workbench.graphs.traversal import nodes_in, subgraphs_of
from workbench.inputs.tensors import Arrays
from workbench.options.build import BuildSettings
from workbench.runners.runner import layers_of
from workbench.runners.selection import runner_for

_MOST_ROUNDS = 8
_OF_A_NODE = ("TensorRT crashed", "TensorRT can't build", "TensorRT can't read")  # and not of a setting
_ADVICE = "Write that line with other operations, or replace the node with an edit."


class BuildCheck:
    """Runs when it is made.

    Attributes:
        blockers: What it found.
        skipped: Why it could not go on past them, if it could not.
    """

    def __init__(self, graph: Graph, settings: BuildSettings, sample: Arrays | None) -> None:
        self._graph, self._settings, self._sample = graph, settings, sample
        self.blockers: list[Blocker] = []
        self.skipped: list[str] = []
        main = ir_of(graph).model.graph
        self._owners = {
            inner.name: node.name or "" for node in main for body in subgraphs_of(node) for inner in nodes_in(body)
        }
        self._owners |= {node.name: node.name or "" for node in main}
        try:
            self._find_all()
        except (EditError, InputError):
            if not self.blockers:
                raise
            self.skipped.append("TensorRT may refuse more behind these findings: the rest can't be built alone.")

    def _find_all(self) -> None:
        part, cut = self._graph, set[str]()
        for _ in range(_MOST_ROUNDS):
            if not (failures := self._build(part)):
                return
            is_nameless = failures[0].node is None and failures[0].message.startswith(_OF_A_NODE)
            if is_nameless and (node := self._bisect(cut)):
                failures = [finding_at(node, "build", failures[0].message, failures[0].fix, code=failures[0].code)]
            # What a part lacks or takes as an input can fail by itself, and that is no fault of the graph's.
            real = [item for item in failures if not cut or (item.node and not _may_come_from_cut(item))]
            known, size = {name for blocker in self.blockers for name in blocker.nodes}, len(cut)
            self.blockers += (
                twin for item in real for twin in self._with_lookalikes(item, failures) if twin.node not in known
            )
            cut |= {self._owners[blocker.node] for blocker in self.blockers if blocker.node in self._owners}
            if len(cut) == size:
                self.skipped += ["TensorRT may refuse more behind these findings."] * bool(size)
                return
            if (smaller := self._without(cut)) is None:
                return
            part = smaller
        self.skipped.append(f"TensorRT may refuse more: it was tried {_MOST_ROUNDS} times.")

    def _build(self, part: Graph) -> Sequence[Finding]:
        jobs.report("Building with TensorRT")
        try:
            part = with_ranks(part, self._settings.shapes) if (is_whole := part is self._graph) else part
        except InputError as error:
            return [dataclasses.replace(error.findings[0], stage="build")]
        usual = usual_shapes(part.inputs, self._sample or {})
        # A part's new inputs have the sizes of the sample, so its other inputs get those too.
        fixed = [{name: (shape, shape, shape) for name, shape in usual.items() if shape}]
        profiles = Profiles(self._settings.shapes if is_whole else fixed, part.inputs, usual)
        try:
            with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
                run_build(part, Path(folder, "trial.engine"), self._settings, profiles)
        except BuildError as error:
            return [item for item in error.findings if item not in profiles.findings]
        return ()

    def _without(self, names: Collection[str]) -> Graph | None:
        """Give the rest of the graph, or None if nothing is left to build."""
        nodes = [ir_of(self._graph).nodes[name] for name in names]
        wanted = {
            value.name or ""
            for node in nodes
            for value in node.outputs
            if any(r.name not in names for r in value.consumers())
        }
        try:
            return self._graph.apply(RemoveNodes(names, self._real_shapes(wanted)))
        except EditError as error:
            if "without an output" in str(error):
                return None
            raise

    def _real_shapes(self, names: set[str]) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        if self._sample is not None and names:
            with runner_for(self._graph) as runner, contextlib.suppress(RunError):
                for name, array in layers.stream() if (layers := layers_of(runner, self._sample)) else ():
                    shapes |= {name: array.shape} if name in names else {}
        return shapes

    def _bisect(self, cut: set[str]) -> ir.Node | None:
        """Find the node with which the graph's beginning first fails."""
        nodes = [node for node in ir_of(self._graph).model.graph if node.name not in cut and node.op_type != "Constant"]
        good, bad = 0, len(nodes)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                part = self._without(cut | {node.name or "" for node in nodes[middle:]})
            except EditError:
                return None
            fails = part is not None and any(item.node is None for item in self._build(part))
            good, bad = (good, middle) if fails else (middle, bad)
        return nodes[bad - 1] if nodes else None

    def _with_lookalikes(self, finding: Finding, together: Sequence[Finding]) -> Iterator[Blocker]:
        """Blame too the nodes that are just like the one at which TensorRT stopped."""
        yield (blocker := Blocker.of(finding, fix=finding.fix or (_ADVICE if finding.node else None)))
        nodes = ir_of(self._graph).nodes
        if (
            len(together) == 1
            and (node := nodes.get(finding.node or "")) is not None
            and "crashed" not in finding.message
        ):
            for other in (other for other in nodes.values() if other is not node and other.op_type == node.op_type):
                if _look(other) == _look(node) and not _may_come_from_cut(finding):
                    twin = Blocker.of(finding_at(other, "build", finding.message, code=finding.code))
                    yield dataclasses.replace(twin, fix=blocker.fix)


def _look(node: ir.Node) -> Hashable:
    return attributes_key(node), tuple(
        str((value.type, value.shape)) if value else None for value in (*node.inputs, *node.outputs)
    )


def _may_come_from_cut(finding: Finding) -> bool:
    return finding.message.startswith((BAD_PROFILE, "The input "))
