"""How much accuracy may be lost: as a relative L2 error, or as the drop of a metric."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.comparison.accuracy.errors import relative_error
from workbench.comparison.accuracy.task_metrics import METRICS, Case, Scores, labels_of
from workbench.comparison.tensor_results import Verdict
from workbench.comparison.tolerances import Tolerances
from workbench.display import count
from workbench.errors import InputError, finding_from, listing, suggest
from workbench.findings import Finding
from workbench.graphs.processing.steps import Table
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays
from workbench.logs import ignoring

GivenMetric = str | Callable[..., Any] | None

USUAL_DROP = 0.01
_ALIASES = {"top1agreement": "top1", "iou": "maskiou", "embeddingcosine": "cosine", "detectionagreement": "detections"}
_COUNTED = ("top1", "accuracy", "detections")  # their samples score 0 or 1
_FEWEST_FLIPS = 3


@dataclass(frozen=True)
class Score:
    """A metric over all inputs.

    Attributes:
        name: What the metric is called.
        reference: The reference's mean score. For a metric that compares the two sides, its score against itself.
        candidate: The candidate's.
        drop: How much worse the candidate is.
        samples: How many samples these figures rest on.
    """

    name: str
    reference: float
    candidate: float
    drop: float
    samples: int

    def __str__(self) -> str:
        change = f"from {self.reference:.4g} to {self.candidate:.4g}, a drop of {self.drop:.2g}"
        return f"{self.name} goes {change} on {count(self.samples, 'sample')}"


class Figures(NamedTuple):
    """One batch's largest relative L2 ``error``, and the sums of both sides' scores over its ``samples``."""

    error: float
    reference: float = 0
    candidate: float = 0
    samples: int = 0


FAILED = Figures(math.inf, 0, math.nan, 1)


@dataclass(frozen=True)
class Goal:
    """A ``tolerance`` for the relative L2 error, or with a ``metric`` for its drop."""

    tolerance: float
    metric: GivenMetric = None

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, numbers.Real) or not 0 <= float(self.tolerance) < math.inf:
            message = f"tolerance takes a number such as 1e-2, from 0 up, not {self.tolerance!r}."
            raise InputError(message, code="bad-option")
        if self.metric is not None and not callable(self.metric) and self._built_in not in METRICS:
            message = f"metric takes a function, or one of {listing(METRICS)}, not {self.metric!r}."
            raise InputError(message, code="bad-option")

    @property
    def _built_in(self) -> str:
        word = re.sub(r"[\s_-]", "", str(self.metric).partition(":")[0].lower())
        return next((name for name in METRICS if name.replace("_", "") == _ALIASES.get(word, word)), "")

    def figures(
        self, batch: Batch, expected: Arrays, actual: Arrays, tables: Sequence[Table], ignored: Collection[str] = ()
    ) -> Figures:
        """Measure one batch. The ``ignored`` outputs count only for the metric."""
        judged = [name for name in expected if name not in ignored]
        error = max((relative_error(expected[name], actual.get(name)) for name in judged), default=0.0)
        if self.metric is None:
            return Figures(error)
        listed = {name for table in tables for name in table.axes}
        if any(
            name not in actual or (name not in listed and actual[name].shape != expected[name].shape) for name in judged
        ):
            return FAILED
        output = self.metric.partition(":")[2].strip() if isinstance(self.metric, str) else ""
        if output and output not in expected:
            raise InputError(f"No output is named {output!r}. {suggest(output, expected)}", code="unknown-name")
        scoring = functools.partial(_own_scores, self.metric) if callable(self.metric) else METRICS[self._built_in][1]
        scores = scoring(Case(batch, expected, actual, tables, output or None))
        return Figures(error, float(scores.reference.sum()), float(scores.candidate.sum()), len(scores.candidate))

    def loss(self, figures: Sequence[Figures]) -> float:
        """Return what the tolerance bounds."""
        score = self.score(figures)
        return score.drop if score else largest_error(figures)

    def score(self, figures: Sequence[Figures]) -> Score | None:
        """Sum the metric up, if there is one."""
        if self.metric is None:
            return None
        samples = sum(item.samples for item in figures)
        reference = sum(item.reference for item in figures) / max(samples, 1)
        candidate = sum(item.candidate for item in figures) / max(samples, 1)
        drop = round(reference - candidate, 12) if math.isfinite(reference - candidate) else math.inf
        if not callable(self.metric):
            return Score(METRICS[self._built_in][0], reference, candidate, drop, samples)
        # A function that compares both sides may be a similarity or a distance. Either is best for equal outputs.
        drop = drop if _takes_labels(self.metric) else abs(drop)
        return Score(getattr(self.metric, "__name__", "the metric"), reference, candidate, drop, samples)

    def verdict_on(self, score: Score) -> tuple[Verdict, str]:
        """Judge a score, with the reason as a clause."""
        if not score.samples:
            return "inconclusive", f"{score.name} has no sample to rest on, so it proves nothing"
        if self._built_in == "accuracy" and score.reference <= self.tolerance:
            return "inconclusive", f"the reference's own accuracy is {score.reference:.2g}, so check the labels"
        if score.drop > self.tolerance:
            return "mismatch", f"{score}, above the tolerance of {self.tolerance:g}"
        return "match", f"{score}, within {self.tolerance:g}"

    def few_samples(self, score: Score | None, stage: str) -> list[Finding]:
        """Warn if the tolerance amounts to so few samples that chance decides."""
        if score is None or self._built_in not in _COUNTED or score.samples * self.tolerance >= _FEWEST_FLIPS:
            return []
        step = 1 / max(score.samples, 1)
        message = f"With {count(score.samples, 'sample')}, a single one moves {score.name} by {step:.2g}."
        fix = (
            f"Give {math.ceil(_FEWEST_FLIPS / self.tolerance):,} or more to tell a drop of {self.tolerance:g}."
            if self.tolerance
            else None
        )
        return [Finding(stage, message, fix=fix, code="few-inputs")]


def goal_for(metric: GivenMetric, tolerances: Tolerances) -> Goal:
    """Read the tolerances of `compare` as a bound on a metric's drop."""
    if tolerances.atol is not None or isinstance(tolerances.tolerance, Mapping):
        raise InputError("With a metric, tolerance is one number, and atol has no meaning.", code="bad-option")
    return Goal(USUAL_DROP if tolerances.tolerance is None else tolerances.tolerance, metric)


def largest_error(figures: Sequence[Figures]) -> float:
    """Return the largest relative L2 error of some batches."""
    return max((item.error for item in figures), default=0.0)


def _takes_labels(function: Callable[..., Any]) -> bool:
    with ignoring(ValueError, TypeError, outcome="A function without a signature is taken to compare both sides."):
        return "labels" in inspect.signature(function).parameters
    return False


def _own_scores(function: Callable[..., Any], case: Case) -> Scores:
    """Call a person's function for both sides. One number stands for each sample of the batch."""
    labels = labels_of(case.batch) if _takes_labels(function) else None
    size = next((len(array) for array in case.batch.arrays.values() if array.ndim), 1)

    def scores_of(outputs: Arrays) -> Array:
        try:
            result = (
                function(dict(case.expected), dict(outputs))
                if labels is None
                else function(dict(outputs), labels=labels)
            )
            scores = np.asarray(result).astype(np.float64, casting="same_kind")
        except Exception as error:
            fix = "It gets two dicts of arrays by output name, or one and labels, and returns numbers."
            raise InputError(
                finding_from(error, "compare", "The metric fails", fix=fix, code="user-code-failed")
            ) from error
        return scores.ravel() if scores.ndim else np.full(size, scores)

    return Scores(scores_of(case.expected), scores_of(case.actual))
