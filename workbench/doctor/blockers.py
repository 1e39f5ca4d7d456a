"""A finding of the doctor's: one cause, with all the nodes that have it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.display import count
from workbench.errors import listing
from workbench.findings import Finding, Mention

_NARROWING = Mention("allow_narrowing", "True")


@dataclass(frozen=True, repr=False)
class Blocker(Finding):
    """A `Finding`, for the first node of those that share its cause.

    Attributes:
        nodes: The names of them all.
        lines: The other lines that they come from.
        remedy: The fix that `repair` would try, if it knows one.
        narrows: That fix makes the model accept less, so it needs ``allow_narrowing``.
    """

    nodes: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    remedy: str | None = None
    narrows: bool = False
    _fix_name: str | None = None  # where the check itself knows the fix
    _only_sizes: Mapping[str, int] = field(default_factory=dict, compare=False)  # at which the graph still runs

    def _mentioned_options(self) -> tuple[Mention, ...]:
        return (*super()._mentioned_options(), _NARROWING) if self.narrows else super()._mentioned_options()

    @classmethod
    def of(cls, finding: Finding, **more: Any) -> Blocker:
        """Make a finding a blocker."""
        facts = {item.name: getattr(finding, item.name) for item in dataclasses.fields(finding)}
        facts.setdefault("nodes", (finding.node,) if finding.node else ())
        return cls(**facts | more)

    @property
    def repeats(self) -> str:
        """How many more nodes have this cause, and where; or nothing."""
        if len(self.nodes) < 2:
            return ""
        return (
            f"The same at {count(len(self.nodes) - 1, 'more node')}"
            + f", also from {listing(self.lines, 4)}" * bool(self.lines)
            + "."
        )

    def __str__(self) -> str:
        lines = [super().__str__(), self.repeats]
        if self.remedy and self.narrows:
            lines.append(f"Repair: {self.remedy}, which needs {_NARROWING}.")
        elif self.remedy:
            lines.append(f"Repair: {self.remedy}.")
        return "\n  ".join(filter(None, lines))


def grouped(blockers: Iterable[Blocker]) -> list[Blocker]:
    """Join those that say the same. A node is blamed once, for the first thing that was found."""
    groups: dict[object, Blocker] = {}
    blamed: set[str] = set()
    for blocker in blockers:
        if blocker.nodes and blamed.issuperset(blocker.nodes):
            continue
        blamed.update(blocker.nodes)
        key = blocker.message.replace(f"{blocker.node}: ", ""), None if blocker.node else blocker.source
        first = groups.setdefault(key, blocker)
        lines = [
            *first.lines,
            *[str(blocker.source)] * bool(blocker.source and str(blocker.source) != str(first.source)),
        ]
        nodes = dict.fromkeys((*first.nodes, *blocker.nodes))
        groups[key] = dataclasses.replace(first, nodes=tuple(nodes), lines=tuple(dict.fromkeys(lines)))
    return list(groups.values())
