"""Repairing one graph: examine it, apply the fixes that can be verified, and examine it again."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench import jobs
from workbench.doctor.blockers import Blocker
from workbench.doctor.checks.examine import Examination, examine_graph
from workbench.doctor.fix_verifier import FixVerifier
from workbench.doctor.proposals import Proposal, proposals
from workbench.doctor.results import AppliedFix, Repair
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings
from workbench.recipes.recipe import Recipe, recorded_step

if TYPE_CHECKING:
    from workbench.models.model import Model

_MOST_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class RepairRequest:
    """The build ``settings`` to repair for, and the other arguments of `repair`."""

    settings: BuildSettings
    allow_narrowing: bool
    only: Finding | None


class GraphRepairer:
    """Applies fixes to one graph, and keeps the graph after each."""

    def __init__(self, model: Model | None, graph: Graph, request: RepairRequest) -> None:
        self._verifier = FixVerifier(model, graph)
        self._request = request
        self._graphs = [graph]
        self._applied: list[AppliedFix] = []
        self._tried: set[str] = set()
        self._refusals: dict[str, str] = {}  # why the fix for a blocker was not kept, by the blocker's message

    def run(self, export: Mapping[str, Any], earlier: Sequence[AppliedFix] = ()) -> Repair:
        """Examine and fix in turn until no fix is left. ``earlier`` are the fixes behind the ``export`` options."""
        examined = examine_graph(self._graphs[-1], self._request.settings)
        for _ in range(_MOST_ROUNDS):
            if not self._fix_all(examined):
                break
            examined = examine_graph(self._graphs[-1], self._request.settings)
        pairs = zip(self._applied, itertools.pairwise(self._graphs), strict=True)
        recipe = Recipe(tuple(recorded_step(fix.edits, *graphs) for fix, graphs in pairs), dict(export))
        applied = (*earlier, *self._applied)
        remaining = tuple(map(self._with_refusal, examined.blockers))
        return Repair(self._graphs[-1], applied, remaining, tuple(examined.skipped), recipe, tuple(self._graphs))

    def offer(self, proposal: Proposal, blockers: Sequence[Blocker]) -> bool:
        """Verify a fix, keep it if the outputs still match, and return whether it was kept."""
        jobs.report(f"Checking the fix: {proposal.title}")
        is_kept, comparison = self._verifier.judge(self._graphs[-1], proposal)
        if is_kept:
            self._graphs.append(proposal.graph)
            self._applied.append(
                AppliedFix(proposal.title, tuple(blockers), proposal.edits, {}, proposal.narrows, comparison)
            )
        else:
            outcome = "changes the result" if comparison.verdict == "mismatch" else "can't be verified"
            refusal = f'The fix "{proposal.title}" {outcome}, and was not kept. {comparison.reason}'
            self._refusals |= {blocker.message: refusal for blocker in blockers}
        return is_kept

    def _fix_all(self, examined: Examination) -> bool:
        """Try to fix each blocker that was asked for, and return whether any fix was kept."""
        only = self._request.only
        wanted = [blocker for blocker in examined.blockers if only is None or blocker.message == only.message]
        kept = [self._fix(blocker, examined) for blocker in wanted]
        return any(kept)

    def _fix(self, blocker: Blocker, examined: Examination) -> bool:
        for proposal in proposals(self._graphs[-1], blocker, examined.sample):
            key = repr(proposal.edits)
            if key in self._tried or (proposal.narrows and not self._request.allow_narrowing):
                continue
            self._tried.add(key)
            if self.offer(proposal, [blocker]):
                return True
        return False

    def _with_refusal(self, blocker: Blocker) -> Blocker:
        refusal = self._refusals.get(blocker.message)
        if refusal is None:
            return blocker
        return dataclasses.replace(blocker, fix=f"{refusal} {blocker.fix or ''}".strip(), remedy=None, narrows=False)
