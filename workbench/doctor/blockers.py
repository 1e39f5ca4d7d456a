"""`Blocker`: one problem that the doctor found, with all the nodes that have it."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.display import count
from workbench.errors import listing
from workbench.finding_codes import Code
from workbench.findings import Finding, Mention
from workbench.graphs.provenance import module_of, source_of
from workbench.graphs.shapes.symbolic import attributes_key
from workbench.source_lines import SourceLine

_NARROWING = Mention("allow_narrowing", "True")
# The checks that give these codes know which of the fixes in edits/fixes is needed.
_FIX_BY_CODE: dict[Code, str] = {"stale-shapes": "stale_shapes", "mixed-floats": "mixed_floats", "float64": "float64"}


class BakedSize(NamedTuple):
    """A dynamic axis, and the only size at which the graph is right."""

    axis: str
    size: int
    is_batch: bool


@dataclass(frozen=True, repr=False)
class Blocker(Finding):
    """A `Finding` that stands for all nodes with the same problem. Its ``node`` is the first of them.

    Attributes:
        nodes: The names of all those nodes.
        lines: The other source lines that those nodes come from.
        remedy: The fix with which `repair` removes it, if there is one.
        narrows: Whether that fix makes the model accept fewer inputs, and so needs ``allow_narrowing``.
        cost: What that fix costs in speed, memory or precision, if anything.
    """

    nodes: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    remedy: str | None = None
    narrows: bool = False
    cost: str | None = field(default=None, kw_only=True)
    _baked: BakedSize | None = field(default=None, compare=False)
    _needs: Mention | None = field(default=None, kw_only=True)  # an option that changes the outputs

    @property
    def _consents(self) -> list[Mention]:
        return list(filter(None, [self._needs, _NARROWING if self.narrows else None]))

    def _mentioned_options(self) -> tuple[Mention, ...]:
        return (*super()._mentioned_options(), *self._consents)

    @classmethod
    def of(cls, finding: Finding, **more: Any) -> Blocker:
        """Make a blocker from a finding. ``more`` sets or replaces fields."""
        facts = {item.name: getattr(finding, item.name) for item in dataclasses.fields(finding)}
        facts.setdefault("nodes", (finding.node,) if finding.node else ())
        return cls(**facts | more)

    @property
    def repeats(self) -> str:
        """A sentence on how many more nodes have this problem, and where. It is empty if there are none."""
        if len(self.nodes) < 2:
            return ""
        text = f"The same at {count(len(self.nodes) - 1, 'more node')}"
        if self.lines:
            text += f", also from {listing(self.lines, 4)}"
        return f"{text}."

    def __str__(self) -> str:
        lines = [super().__str__(), self.repeats]
        if self.remedy:
            consent = f", which needs {listing(map(str, self._consents))}" if self._consents else ""
            lines.append(f"Repair: {self.remedy}{consent}. {self.cost or ''}".rstrip())
        return "\n  ".join(filter(None, lines))


def baked_size_blocker(finding: Finding, baked: BakedSize) -> Blocker:
    """Make the blocker for a finding with the code ``baked-size``."""
    return Blocker.of(finding, _baked=baked)


def baked_size_of(blocker: Blocker) -> BakedSize | None:
    """Return the axis and the size that a ``baked-size`` blocker is about."""
    return blocker._baked


def known_fix_of(blocker: Blocker) -> str | None:
    """Return the name of the fix for a blocker, if the check that found it knows one."""
    baked = baked_size_of(blocker)
    if baked and baked.is_batch:
        return "baked_batch"
    return _FIX_BY_CODE.get(blocker.code)


def signature_of(node: ir.Node) -> Hashable:
    """Return a key that is equal for nodes with the same operator, attributes, types and shapes."""
    tensors = tuple(str((value.type, value.shape)) if value else None for value in (*node.inputs, *node.outputs))
    return node.domain, node.op_type, attributes_key(node), tensors


def at_nodes(blocker: Blocker, nodes: Sequence[ir.Node]) -> Blocker:
    """Return the same blocker for other nodes. With none, it stays as it is."""
    names = tuple(node.name or "" for node in nodes)
    if not nodes or names == blocker.nodes:
        return blocker
    first, source = nodes[0], source_of(nodes[0])
    return dataclasses.replace(
        blocker,
        node=first.name,
        op_type=first.op_type,
        module=module_of(first),
        source=source,
        nodes=names,
        lines=_other_lines(source, map(source_of, nodes)),
    )


def grouped(blockers: Iterable[Blocker], *, once_per_node: bool = True) -> list[Blocker]:
    """Merge the blockers that say the same. By default a node is reported only for the first problem that it has."""
    groups: dict[object, list[Blocker]] = defaultdict(list)
    blamed: set[str] = set()
    for blocker in blockers:
        if once_per_node and blocker.nodes and blamed.issuperset(blocker.nodes):
            continue
        blamed.update(blocker.nodes)
        # TensorRT's own text may hold the node's name. Blockers without a node are merged only within one line.
        wording = blocker.message
        if blocker.node != blocker.op_type:
            wording = wording.replace(f"{blocker.node}: ", "")
        place = None if blocker.node else blocker.source
        groups[wording, blocker.fix, blocker.remedy, blocker.narrows, place].append(blocker)
    return [_merged(members) for members in groups.values()]


def _merged(blockers: Sequence[Blocker]) -> Blocker:
    nodes = tuple(dict.fromkeys(name for blocker in blockers for name in blocker.nodes))
    lines = (line for blocker in blockers for line in (blocker.source, *blocker.lines))
    return dataclasses.replace(blockers[0], nodes=nodes, lines=_other_lines(blockers[0].source, lines))


def _other_lines(first: SourceLine | None, lines: Iterable[SourceLine | str | None]) -> tuple[str, ...]:
    return tuple(text for text in dict.fromkeys(map(str, filter(None, lines))) if text != str(first))
