"""The checks that follow when the outputs agree, and that can still overturn the verdict."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

from workbench.comparison.baseline import DEFAULT_TOLERANCES, Baseline
from workbench.comparison.checks.default_session import failure_with_defaults
from workbench.comparison.checks.unexercised import unexercised_branches, unexercised_edits, unexercised_removals
from workbench.comparison.comparison import Comparison, evidence_of, judged_again
from workbench.comparison.tolerances import Tolerances
from workbench.comparison.verdicts import Evidence
from workbench.errors import listing
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph
from workbench.graphs.provenance import finding_at
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Arrays
from workbench.runners.runner import Runner, facts_of
from workbench.sampling.batches import inputs_for

Runs = list[tuple[Batch, Arrays]]  # under the candidate's own names


def judged_thoroughly(
    baseline: Baseline,
    candidate: Runner,
    base: Graph | None,
    tolerances: Tolerances = DEFAULT_TOLERANCES,
    *,
    known: Mapping[Batch, Arrays] | None = None,
    failures: Sequence[Finding] = (),
) -> Comparison:
    """Do as `Baseline.judge`. A graph that agrees must also work in a default session, and have been reached whole.

    ``base`` is the graph that the candidate is an edit of, if one is known. Only its changes need to be reached then.
    """
    with contextlib.ExitStack() as stack:
        if facts_of(candidate).with_defaults:
            stack.enter_context(candidate)  # so that both of its sessions read one file
        result = baseline.judge(candidate, tolerances, known=known, failures=failures)
        return _confirmed(result, candidate, baseline.names_for(candidate), tolerances, base)


def _confirmed(
    result: Comparison, candidate: Runner, names: Mapping[str, str], tolerances: Tolerances, base: Graph | None
) -> Comparison:
    evidence, graph = evidence_of(result), facts_of(candidate).graph
    if evidence is None or graph is None or result.verdict == "mismatch" or not evidence.runs:
        return result
    own_names = {theirs: own for own, theirs in names.items()}
    runs: Runs = [
        (
            Batch(trial.batch.label, inputs_for(candidate, trial.batch, names)),
            {own_names.get(name, name): array for name, array in outputs.items()},
        )
        for trial, outputs in evidence.runs
    ]
    checked = _with_coverage(evidence, graph, base, runs)
    # With fixed sizes, no stored shape can be wrong without the first run showing it.
    if result.sizes and not evidence.random:
        failure = failure_with_defaults(candidate, runs)
        if failure and failure.code == "optimizer-differs":
            checked = dataclasses.replace(checked, findings=(*checked.findings, failure))
        elif failure:
            checked = dataclasses.replace(checked, failures=(failure,))
    return result if checked is evidence else judged_again(result, checked, tolerances)


def _with_coverage(evidence: Evidence, graph: Graph, base: Graph | None, runs: Runs) -> Evidence:
    plain_runs = [(batch.arrays, outputs) for batch, outputs in runs]
    if base:
        idle = unexercised_edits(base, graph, plain_runs) or unexercised_removals(base, graph, plain_runs)
    else:
        idle = unexercised_branches(graph, plain_runs)
    if not idle:
        return evidence
    nodes = listing((node.name or "" for node in idle), 3)
    message = f"None of the inputs that were tried reaches all of {nodes}, so that was not checked."
    fix = f"Give {mention('inputs')} batches that do."
    finding = finding_at(idle[0], "compare", message, fix, code="branch-not-taken")
    part = "a changed node never counted" if base else "a branch never ran"
    doubt = f"The outputs agree, but {part}, so that proves nothing about it."
    return dataclasses.replace(evidence, findings=(*evidence.findings, finding), doubt=doubt)
