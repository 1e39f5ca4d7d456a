"""`Blocker`: one problem that the doctor found, with all the nodes that have it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.display import count
from workbench.errors import listing
from workbench.finding_codes import Code
from workbench.findings import Finding, Mention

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
        remedy: The fix that `repair` would try, if it knows one.
        narrows: Whether that fix makes the model accept fewer inputs, and so needs ``allow_narrowing``.
    """

    nodes: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    remedy: str | None = None
    narrows: bool = False
    _baked: BakedSize | None = field(default=None, compare=False)

    def _mentioned_options(self) -> tuple[Mention, ...]:
        return (*super()._mentioned_options(), _NARROWING) if self.narrows else super()._mentioned_options()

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
        if self.remedy and self.narrows:
            lines.append(f"Repair: {self.remedy}, which needs {_NARROWING}.")
        elif self.remedy:
            lines.append(f"Repair: {self.remedy}.")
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


def grouped(blockers: Iterable[Blocker]) -> list[Blocker]:
    """Merge the blockers that have the same message. A node is reported once, for the first problem that it has."""
    groups: dict[object, Blocker] = {}
    blamed: set[str] = set()
    for blocker in blockers:
        if blocker.nodes and blamed.issuperset(blocker.nodes):
            continue
        blamed.update(blocker.nodes)
        # TensorRT's own text may hold the node's name. Blockers without a node are merged only within one line.
        wording = blocker.message.replace(f"{blocker.node}: ", "")
        key = wording, None if blocker.node else blocker.source
        groups[key] = _merged(groups.get(key, blocker), blocker)
    return list(groups.values())


def _merged(first: Blocker, other: Blocker) -> Blocker:
    lines = list(first.lines)
    if other.source and str(other.source) != str(first.source):
        lines.append(str(other.source))
    nodes = (*first.nodes, *other.nodes)
    return dataclasses.replace(first, nodes=tuple(dict.fromkeys(nodes)), lines=tuple(dict.fromkeys(lines)))
