"""The result of `quantize`: which layers are left out, why, and how large the error is."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.comparison.accuracy.goal import Score, largest_error
from workbench.comparison.informative import why_uninformative
from workbench.comparison.tensor_results import Verdict
from workbench.display import card, count
from workbench.edits.quantization.quantize import AcceptError, Quantize
from workbench.errors import InputError
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph
from workbench.graphs.provenance import finding_at
from workbench.precision.mixed_precision import PINNED_BY_USER, KeepReason, matching_nodes, pinned_table
from workbench.precision.quantizing.search import NEW_INPUTS
from workbench.precision.quantizing.sensitivity import Sensitivity
from workbench.precision.quantizing.study import Study
from workbench.precision.quantizing.switchboard import RESIDUALS
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs

_LITTLE_GAIN = 0.25  # of the multiply-adds


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """A quantized graph. Its errors are those of ONNX Runtime on a CPU, not an engine's.

    Attributes:
        graph: The quantized graph. Its inputs and outputs keep their types.
        pinned: The names of the layers that stay in floats.
        converted: The names of those that are quantized.
        reasons: A finding for each pinned layer, by its name, with the reason, the module and the source line.
        share: The share of the multiply-adds with weights that is quantized, from 0 to 1.
        sensitivity: For each layer that can be quantized, by its name, the error that it alone causes.
        error: The largest relative L2 error of any output on any batch, against the original graph.
        held_back_error: The error on the last quarter of the batches, for scales and layers chosen without them.
            None for a single batch, and after `pin` or `release`.
        metric: The figures of the metric, if one was given.
        verdict: ``match`` if the tolerance is met, else ``mismatch``; or ``inconclusive``.
        reason: The verdict explained in a sentence.
        findings: Warnings about the inputs, and about a tolerance that leaves little to quantize.
        edit: The edit that makes this graph, for `Session.apply` and recipes. It holds the scales.
    """

    graph: Graph
    pinned: tuple[str, ...]
    converted: tuple[str, ...]
    reasons: Mapping[str, Finding]
    share: float
    sensitivity: Mapping[str, Sensitivity]
    error: float
    held_back_error: float | None
    metric: Score | None
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...]
    edit: Quantize
    _judge: Judge = field(kw_only=True)

    def pin(self, *nodes: str) -> Quantized:
        """Leave more layers out, and measure again. Each is a name, a glob, a query or a `Block`."""
        return self._judge.result(dict.fromkeys(chosen_layers(self._judge.study, nodes), PINNED_BY_USER) | self._kept)

    def release(self, *nodes: str) -> Quantized:
        """Quantize pinned layers after all, and measure again."""
        released = set(chosen_layers(self._judge.study, nodes, releasing=True))
        return self._judge.result({name: why for name, why in self._kept.items() if name not in released})

    @property
    def _kept(self) -> dict[str, KeepReason]:
        return {name: KeepReason(self.reasons[name].message, self.reasons[name].code) for name in self.edit.keep}

    def __str__(self) -> str:
        return "\n".join([f"{self.verdict}: {self.reason}", *map(str, self.findings)])

    def __repr__(self) -> str:
        return f"<Quantized {self}>"

    def _repr_html_(self) -> str:
        return card(f"{self.verdict}: {self.reason}", self.findings, *pinned_table(self))


@dataclass(frozen=True)
class Judge:
    """Makes the result for any choice of layers, from the measurements on the person's ``inputs``."""

    study: Study
    sensitivity: Mapping[str, Sensitivity]
    findings: tuple[Finding, ...]
    inputs: GivenInputs | None
    has_residuals: bool

    @property
    def compare_options(self) -> dict[str, Any]:
        """The keywords with which `compare` judges a result. Without a metric, its graph knows its own bound."""
        study, goal = self.study, self.study.goal
        is_used_up = isinstance(self.inputs, Iterator)
        inputs = [study.trials[index].batch for index in range(len(study.trials))] if is_used_up else self.inputs
        return {"inputs": inputs} | (
            {} if goal.metric is None else {"metric": goal.metric, "tolerance": goal.tolerance}
        )

    def result(self, kept: Mapping[str, KeepReason], held_back_error: float | None = None) -> Quantized:
        """Quantize all layers that can be but ``kept``, and judge that."""
        study, goal = self.study, self.study.goal
        converted = tuple(name for name in study.free if name not in kept)
        keep = tuple(name for name in study.free if name in kept)
        edit = Quantize(study.form.short, study.calibration, keep=keep, residuals=self.has_residuals)
        choice = {*converted, RESIDUALS} if self.has_residuals and study.calibration.skips else converted
        graph = study.source.apply(edit)
        with runner_for(graph) as runner:
            figures = study.figures(choice, range(len(study.trials)), runner.run)
        error, score = largest_error(figures), goal.score(figures)
        edit = dataclasses.replace(edit, error=float(f"{NEW_INPUTS * (error if score else goal.tolerance):.3g}"))
        whys = {**kept, **{name: KeepReason(message) for name, message in study.fixed.items()}}
        reasons = {
            name: finding_at(layer.node, "precision", whys[name].message, code=whys[name].code)
            for name, layer in study.layers.items()
            if name in whys
        }
        verdict, reason = self._verdict(error, score, converted, kept)
        return Quantized(
            graph=graph.apply(AcceptError(edit.error)),
            pinned=tuple(reasons),
            converted=converted,
            reasons=reasons,
            share=study.share_of(converted),
            sensitivity=self.sensitivity,
            error=error,
            held_back_error=held_back_error,
            metric=score,
            verdict=verdict,
            reason=reason,
            findings=(*self._about_choice(kept, converted), *self.findings, *goal.few_samples(score, "precision")),
            edit=edit,
            _judge=self,
        )

    def _verdict(
        self, error: float, score: Score | None, converted: Sequence[str], kept: Mapping[str, KeepReason]
    ) -> tuple[Verdict, str]:
        study, tolerance = self.study, self.study.goal.tolerance
        if not converted:
            return "inconclusive", f"{self._why_none_converted(kept)}, so nothing is quantized."
        counts = (
            f"{len(converted):,} of {count(len(study.layers), 'layer')} in {study.form.short}, with "
            f"{study.share_of(converted):.1%} of the multiply-adds"
        )
        if score:
            verdict, clause = study.goal.verdict_on(score)
            return verdict, f"{counts}; {clause}."
        batches = "1 batch" if len(study.trials) == 1 else f"{len(study.trials):,} batches"
        measured = f"relative L2 error {error:.2g} on {batches}"
        if error > tolerance:
            return "mismatch", f"{counts}; {measured}, above the tolerance of {tolerance:g}."
        if uninformative := self._why_uninformative():
            return "inconclusive", f"{counts}; {uninformative}, so its error proves nothing."
        return "match", f"{counts}; {measured}, within {tolerance:g}."

    def _why_none_converted(self, kept: Mapping[str, KeepReason]) -> str:
        study = self.study
        if not study.free:
            name, obstacle = next(iter(study.fixed.items()))
            return f"No layer can be {study.form.short} ({name}: {obstacle.rstrip('.')})"
        if all(why.code == "pinned-by-you" for why in kept.values()):
            return "You pinned every layer"
        unmet = f"The tolerance of {study.goal.tolerance:g} can't be met with any layer in {study.form.short}"
        if study.goal.metric is not None:
            return f"{unmet} (the metric drops by more, or is not finite)"
        least = min(item.error for item in self.sensitivity.values())
        margin = ", which leaves no margin for new inputs" if least <= study.goal.tolerance else ""
        return f"{unmet} (the least sensitive alone gives a relative L2 error of {least:.2g}{margin})"

    def _why_uninformative(self) -> str | None:
        study = self.study
        if study.random:
            return f"{min(study.random)} depends on random numbers"
        outputs = [study.trials[index].expected for index in range(len(study.trials))[:4]]
        reasons = {name: why_uninformative([batch[name] for batch in outputs if name in batch]) for name in outputs[0]}
        return next((f"{name} {reason}" for name, reason in reasons.items() if reason), None)

    def _about_choice(self, kept: Mapping[str, KeepReason], converted: Sequence[str]) -> Iterator[Finding]:
        study = self.study
        if not (self.has_residuals or study.calibration.skips.keys().isdisjoint(converted)):
            message = "The residual connections stay in floats, since that costs less than leaving out a layer."
            yield Finding("precision", message, code="kept-in-fp32")
        if study.share_of(converted) >= _LITTLE_GAIN or all(why.code == "pinned-by-you" for why in kept.values()):
            return
        message = (
            f"The tolerance leaves only {study.share_of(converted):.0%} of the multiply-adds in {study.form.short}."
        )
        fix = f"Allow more error, or say what matters with {mention('metric')}. Labels and boxes need a metric."
        fix = fix if study.goal.metric is None else "Allow a larger drop, or give more samples."
        yield Finding("precision", message, fix=fix, code="little-gain")


def judge_of(quantized: Quantized) -> Judge:
    """Return what lies behind a result."""
    return quantized._judge


def chosen_layers(study: Study, queries: Iterable[str], *, releasing: bool = False) -> list[str]:
    """Return the names of the layers that some queries match, among those that can be quantized."""
    names = []
    for query, found in matching_nodes(study.graph, queries):
        layers = [name for name in found if name in study.layers]
        if not layers:
            message = f"{query} is no convolution or matrix product with weights, and only those are quantized."
            raise InputError(message, code="precision-fixed")
        if releasing and study.fixed.keys() >= set(layers):
            raise InputError(f"{layers[0]} can't be quantized. {study.fixed[layers[0]]}", code="precision-fixed")
        names += [name for name in layers if name not in study.fixed]
    return names
