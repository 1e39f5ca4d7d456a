"""`Comparison`, the result of `compare`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.comparison import tables
from workbench.comparison.accuracy.goal import Goal, Score, goal_for
from workbench.comparison.items.detections import PairedBoxes, paired_boxes
from workbench.comparison.tensor_results import LayerComparison, OutputComparison, Verdict
from workbench.comparison.tolerances import Bound, Tolerances
from workbench.display import card, format_ms
from workbench.engines.layers import FusedLayer, layer_table
from workbench.errors import InputError, listing, suggest
from workbench.files import StrPath, as_path
from workbench.findings import Finding, mention
from workbench.inputs.batches import Batch
from workbench.outlines.block import Block
from workbench.saving.csv_files import write_csv

if TYPE_CHECKING:
    from workbench.comparison.layers.scan import LayerScan
    from workbench.comparison.verdicts import Evidence


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Whether a candidate computes what a reference does.

    Attributes:
        verdict: ``match``, ``mismatch``, or ``inconclusive`` where the check could not have detected an error.
        reason: Why, in a sentence.
        reference: What ran as the reference: runtime, device and precision. Empty if there was none.
        candidate: The same for the candidate.
        trials: The batches of inputs that were tried.
        sizes: The sizes at which each dynamic axis was tried.
        outputs: The metrics for each output.
        findings: Failures to run, and what could not be checked.
        layers: With ``layers=True``, the inner tensors that both sides have, in the order of the run.
        first_divergence: The first layer that introduces an error which reaches the outputs, if one does.
        ms: If the candidate is the result of a kit, the median milliseconds of a call there, on the first batch.
        engine_layers: The layers that ran there, with their times.
        metric: If a metric has decided, both sides' scores, their ``drop``, and the number of ``samples``.
    """

    verdict: Verdict
    reason: str
    reference: str
    candidate: str
    trials: tuple[str, ...]
    outputs: tuple[OutputComparison, ...]
    findings: tuple[Finding, ...] = ()
    layers: tuple[LayerComparison, ...] = ()
    first_divergence: LayerComparison | None = None
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, kw_only=True)
    ms: float | None = field(default=None, kw_only=True)
    engine_layers: tuple[FusedLayer, ...] = field(default=(), kw_only=True)
    metric: Score | None = field(default=None, kw_only=True)
    _goal: Goal | None = field(default=None, kw_only=True)
    _evidence: Evidence | None = field(default=None, kw_only=True)
    _scan: LayerScan | None = field(default=None, kw_only=True)
    _tolerances: Tolerances = field(default_factory=Tolerances, kw_only=True)

    @functools.cached_property
    def detections(self) -> tuple[PairedBoxes, ...]:
        """If the outputs hold boxes or masks, the ``pairs``, the ``missed`` and the ``extra`` ones of each picture."""
        if self._evidence is None:
            return ()
        listed, runs = self._evidence.tables, self._evidence.runs
        return tuple(
            item for trial, actual in runs for item in paired_boxes(listed, trial.batch, trial.expected, actual)
        )

    def output(self, name: str) -> OutputComparison:
        """Return the metrics for the output of that name."""
        by_name = {output.name: output for output in self.outputs}
        if name not in by_name:
            raise InputError(f"No output is named {name!r}. {suggest(name, by_name)}", code="unknown-name")
        return by_name[name]

    def layer(self, name: str | Block) -> LayerComparison:
        """Return a layer by the name of its tensor, its node or its module, or the worst layer of a block."""
        require_layers(self)
        if isinstance(name, Block):
            return _worst_layer(self.layers, name)
        # Later entries win: a tensor's name comes before a node's, and that before a module's.
        by_name = {node: layer for layer in reversed(self.layers) for node in layer.nodes}
        for field_name in ("module", "counterpart", "node", "name"):
            by_name |= {getattr(layer, field_name): layer for layer in self.layers if getattr(layer, field_name)}
        if name not in by_name:
            raise InputError(f"No layer is named {name!r}. {suggest(name, by_name)}", code="unknown-name")
        return by_name[name]

    def values(self, name: str) -> OutputComparison:
        """Return an output or a layer with both sides' values. For a layer, both sides run again."""
        if not self.layers or any(output.name == name for output in self.outputs):
            return self.output(name)
        return require_layers(self).values(self.layer(name))

    def with_tolerance(self, tolerance: Bound = None, *, atol: Bound = None) -> Comparison:
        """Judge the same outputs with other tolerances, as `compare` takes them. The layers stay as they are.

        Neither side runs again, unless the reference's rounding has to be measured for the first time.
        """
        tolerances = Tolerances.read(tolerance, atol)
        if self._evidence is None:
            return self
        if self._goal:
            return judged_by_metric(self, goal_for(self._goal.metric, tolerances))
        return judged_again(self, self._evidence, tolerances)

    def save_reproducer(self, folder: StrPath, *, layer: str | None = None, overwrite: bool = False) -> Path:
        """Write the nodes of the first divergence, or of another layer, with their real inputs and a script.

        ``overwrite`` replaces files that are not from an earlier reproducer too.
        """
        from workbench.comparison.layers.reproducer import save_reproducer

        scan = require_layers(self)
        chosen = self.first_divergence if layer is None else self.layer(layer)
        if chosen is None:
            raise InputError(
                "No layer diverges, so there is nothing to cut out. Name one with layer=.", code="nothing-to-do"
            )
        return save_reproducer(scan.runs, chosen, as_path(folder), overwrite=overwrite)

    def save_csv(self, path: StrPath, *, layers: bool = False, overwrite: bool = False) -> Path:
        """Write a row for each output, or for each layer. ``overwrite`` replaces any file."""
        if layers:
            require_layers(self)
            rows = [tables.layer_row(layer) for layer in self.layers]
        else:
            rows = [tables.output_row(output) for output in self.outputs]
        cells = [{key: list(cell) if isinstance(cell, tuple) else cell for key, cell in row.items()} for row in rows]
        return write_csv(as_path(path), cells, overwrite=overwrite)

    def __str__(self) -> str:
        return "\n".join([summary_of(self), *map(_with_place, limits_of(self))])

    def __repr__(self) -> str:
        return f"<Comparison {self}>"

    def _repr_html_(self) -> str:
        lines = [*_unpaired(self), *tables.describe_layers(self.layers, self.first_divergence)]
        sides = tables.describe_sides(self.reference, self.candidate)
        if sides:
            lines += [f"{sides}.", tables.describe_coverage(self.trials, self.sizes) or "Tried on: nothing."]
        verdict = card(f"{self.verdict}: {self.reason}", [*lines, *self.findings], *tables.output_table(self.outputs))
        return verdict if self.ms is None else verdict + card(speed_of(self), (), *layer_table(self.engine_layers))


def speed_of(result: Comparison) -> str:
    """Say how long the candidate took where it ran. Empty unless it is the result of a kit."""
    return (
        "" if result.ms is None else f"A call took {format_ms(result.ms)} ms there, as the median on the first batch."
    )


def summary_of(result: Comparison) -> str:
    """Write a verdict with what it covered, but without its findings."""
    headline = f"{result.verdict}: {result.reason}"
    sides = tables.describe_sides(result.reference, result.candidate)
    if sides:
        headline += f" ({sides})"
    coverage = tables.describe_coverage(result.trials, result.sizes) if result.verdict != "mismatch" else ""
    layers = tables.describe_layers(result.layers, result.first_divergence)
    return "\n".join(filter(None, [headline, coverage, *_unpaired(result), *layers, speed_of(result)]))


def _unpaired(result: Comparison) -> list[str]:
    """Describe the first pictures in which boxes were missed or are extra."""
    pictures = result.detections if result.verdict == "mismatch" else ()
    return [str(item) for item in pictures if item.missed or item.extra][:3]


def _with_place(finding: Finding) -> str:
    return f"{finding.source}: {finding.message}" if finding.source else finding.message


def limits_of(result: Comparison) -> list[Finding]:
    """List the findings that must be shown with a verdict. A mismatch needs none, since it stands whatever they say."""
    return [] if result.verdict == "mismatch" else list(result.findings)


def judged_again(result: Comparison, evidence: Evidence, tolerances: Tolerances) -> Comparison:
    """Return a comparison with the verdict on other evidence, or at other tolerances."""
    verdict, reason, outputs, findings = evidence.judge(tolerances)
    added = [finding for finding in result.findings if finding.code != "unstable-reference"]
    findings = tuple(dict.fromkeys([*findings, *added]))
    return dataclasses.replace(
        result,
        verdict=verdict,
        reason=reason,
        outputs=outputs,
        findings=findings,
        _evidence=evidence,
        _tolerances=tolerances,
    )


def judged_by_metric(result: Comparison, goal: Goal) -> Comparison:
    """Return a comparison whose verdict is that on a metric. A failure to run stays what it is."""
    evidence = result._evidence
    if evidence is None or evidence.failures or not evidence.runs:
        return result
    score = goal.score(
        [goal.figures(trial.batch, trial.expected, actual, evidence.tables) for trial, actual in evidence.runs]
    )
    assert score is not None
    verdict, clause = goal.verdict_on(score)
    reason = f"{clause[0].upper()}{clause[1:]}."
    if verdict == "match" and evidence.doubt:
        verdict, reason = "inconclusive", f"{reason} {evidence.doubt}"
    findings = [*(item for item in result.findings if item.code != "few-inputs"), *goal.few_samples(score, "compare")]
    differing = [f"{item.name} {item.reason}" for item in result.outputs if item.verdict == "mismatch"]
    if differing and len(result.outputs) > 1:
        message = f"The metric decides, and it may not read every output. By its values, {listing(differing, 3, '; ')}."
        findings.append(Finding("compare", message, code="not-compared"))
    unique = tuple(dict.fromkeys(findings))
    return dataclasses.replace(result, verdict=verdict, reason=reason, findings=unique, metric=score, _goal=goal)


def with_doubt(result: Comparison, finding: Finding, reason: str) -> Comparison:
    """Return a comparison that can't be a match, for a reason that its outputs don't show."""
    result = dataclasses.replace(result, findings=(*result.findings, finding))
    if result._evidence is None:
        return result
    result = judged_again(result, dataclasses.replace(result._evidence, doubt=reason), result._tolerances)
    return judged_by_metric(result, result._goal) if result._goal else result


def failing_batch(result: Comparison, batches: Sequence[Batch]) -> Batch | None:
    """Pick the first batch with a mismatch, or else the one that the candidate failed on."""
    mismatched = [output.trial for output in result.outputs if output.verdict == "mismatch"]
    not_run = result.trials[len(result._evidence.runs) :] if result._evidence else ()
    label = next(iter(mismatched or not_run), None)
    return next((batch for batch in batches if batch.label == label), None)


def evidence_of(result: Comparison) -> Evidence | None:
    """Return the runs that a verdict is based on, or None if it can't be judged again."""
    return result._evidence


def tolerances_of(result: Comparison) -> Tolerances:
    """Return the tolerances that were set for a verdict."""
    return result._tolerances


def require_layers(result: Comparison) -> LayerScan:
    """Return the scan behind a comparison's layers, or raise InputError if no layers were compared."""
    if result._scan is None:
        message = f"This comparison has no layers. Compare with {mention('layers', True)} to get them."
        raise InputError(message, code="no-layers")
    return result._scan


def _worst_layer(layers: Sequence[LayerComparison], block: Block) -> LayerComparison:
    """Return the first layer in a block that introduces an error, or else the one that differs most."""
    nodes = set(block.nodes)
    inside = [layer for layer in layers if layer.node in nodes]
    if not inside:
        raise InputError(f"No tensor in {block.name} pairs with one on the other side.", code="unknown-name")
    culprit = next((layer for layer in inside if layer.status == "introduced"), None)
    return culprit or max(inside, key=lambda layer: (layer.status != "match", layer.relative_l2 or 0))
