"""The state of a function on one path through its branches, and joining such paths."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from workbench.exporting.control_flow.conditions import Condition, either
from workbench.exporting.control_flow.decisions import Decisions
from workbench.exporting.control_flow.merging import Merger, UnmergeableError
from workbench.logs import ignoring
from workbench.models.state_guard import Snapshot, refill

Contents = Mapping[int, tuple[Any, Any]]  # lists, dicts and sets by their ids, each with a copy of what it holds


@dataclass(frozen=True, eq=False)
class Path:
    """The ``variables`` of a function under some ``condition``, and the ``contents`` of the containers in them."""

    condition: Condition
    variables: Mapping[str, Any]
    contents: Contents

    @classmethod
    def of(cls, condition: Condition, variables: Mapping[str, Any], shared: Contents) -> Path:
        """Record the state as it is now. ``shared`` are the containers that the function's caller can see."""
        snapshot = Snapshot()
        for value in (*variables.values(), *(container for container, _ in shared.values())):
            snapshot.add(vars(value) if isinstance(value, torch.nn.Module) else value)
        return cls(condition, variables, snapshot.copies)

    def restore(self) -> None:
        """Give the containers the contents that they have on this path."""
        for container, held in self.contents.values():
            refill(container, held)

    def under(self, condition: Condition) -> Path:
        """Return the same state with another condition."""
        return replace(self, condition=condition)


def joined(decisions: Decisions, paths: Sequence[Path], live: Collection[str], shared: Contents) -> list[Path]:
    """Join the paths whose ``live`` variables can be merged. The others stay apart, and may be joined later."""
    if len(paths) < 2:
        return list(paths)
    apart: list[Path] = []
    for path in reversed(paths):  # the latest paths are the most alike
        path.restore()
        path = Path.of(path.condition, {name: path.variables[name] for name in path.variables if name in live}, shared)
        for index, other in enumerate(apart):
            with ignoring(UnmergeableError, outcome="The two paths go on separately."):
                apart[index] = _merged(decisions, path, other)
                break
        else:
            apart.append(path)
    return apart[::-1]


def _merged(decisions: Decisions, first: Path, second: Path) -> Path:
    merger = Merger(decisions, first.condition, second.condition)
    contents = {**first.contents, **second.contents}
    for key in first.contents.keys() & second.contents.keys():
        (container, ours), (_, theirs) = first.contents[key], second.contents[key]
        contents[key] = container, merger.merge(ours, theirs)
    # A variable that only one path has set is not read on the other, or the model itself would fail there.
    variables = {**first.variables, **second.variables}
    for name in variables:
        if name in first.variables and name in second.variables:
            variables[name] = merger.merge(first.variables[name], second.variables[name])
    merger.commit()
    return Path(either(first.condition, second.condition), variables, contents)
