"""The result of comparing one tensor: an output, or a layer."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from workbench.errors import InputError
from workbench.inputs.tensors import Array, is_float
from workbench.source_lines import SourceLine

Verdict = Literal["match", "mismatch", "inconclusive"]
Status = Literal["match", "introduced", "inherited"]


@dataclass(frozen=True, eq=False, kw_only=True)
class ErrorMetrics:
    """How far two tensors are apart. A metric that has no meaning for them is None.

    Attributes:
        max_error: The largest absolute difference.
        mean_error: The mean absolute difference.
        relative_l2: The norm of the difference over the norm of the reference.
        cosine: The cosine of the angle between the two.
        share_outside: The share of elements outside the tolerance.
        worst_position: The index of the element that differs most.
        nans: How many elements are NaN, in the reference and in the candidate.
        infs: How many are infinite.
        tolerance: The relative tolerance that was applied.
        atol: The absolute one.
    """

    max_error: float | None = None
    mean_error: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    share_outside: float | None = None
    worst_position: tuple[int, ...] | None = None
    nans: tuple[int, int] = (0, 0)
    infs: tuple[int, int] = (0, 0)
    tolerance: float | None = None
    atol: float | None = None


@dataclass(frozen=True, eq=False)
class OutputComparison(ErrorMetrics):
    """One output, on the first batch of inputs where it mismatches, or else on the one where it differs most.

    Attributes:
        name: The output's name.
        verdict: ``match``, ``mismatch`` or ``inconclusive``.
        reason: Why, in a few words.
        trial: The batch that these metrics are from.
        reference: The reference's values.
        candidate: The candidate's values, or None if it has no such output.
    """

    name: str
    verdict: Verdict
    reason: str
    trial: str
    reference: Array = field(repr=False)
    candidate: Array | None = field(repr=False)
    _batches: tuple[OutputComparison, ...] = field(default=(), repr=False, kw_only=True)

    @property
    def overall(self) -> ErrorMetrics:
        """The errors over all batches together. A position and a cosine belong to one batch, so they are None."""
        return _combined(batches_of(self))

    def top_k_agreement(self, k: int = 1, *, overall: bool = False) -> float | None:
        """Return the share of the reference's k best scores on the last axis that are among the candidate's k best.

        It is that of this batch, or with ``overall`` that of all rows of all batches.
        """
        if not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k must be a whole number from 1 up, not {k!r}.", code="bad-option")
        if overall:
            shares = [(batch.top_k_agreement(k), math.prod(batch.reference.shape[:-1])) for batch in batches_of(self)]
            return _weighted_mean(shares)
        if self.max_error is None or self.candidate is None or not self.reference.ndim:
            return None
        classes = self.reference.shape[-1]
        k = min(k, classes)
        rows = [side.reshape(-1, classes) for side in (self.reference, self.candidate)]
        step = 1_000_000 // classes + 1
        shared = 0
        for start in range(0, len(rows[0]), step):
            first, second = (_best(side[start : start + step].astype(np.float64), k) for side in rows)
            shared += int(np.count_nonzero(first & second))
        return shared / (k * len(rows[0]))


@dataclass(frozen=True, eq=False)
class LayerComparison(ErrorMetrics):
    """One tensor inside the model. `Comparison.values` fetches its values.

    Attributes:
        name: The tensor's name in the graph.
        counterpart: Its name on the other side. A PyTorch module's result is named after the module.
        status: ``match``; ``introduced`` if it is wrong even on the other side's inputs; or else ``inherited``.
        reason: Why, in a few words.
        shape: Its shape.
        node: The node that is responsible for it.
        op_type: That node's operator.
        module: The path of the PyTorch module behind that node, if known.
        source: The line of code behind it, if known.
        nodes: All nodes since the previous layers. Where there are several, ``node`` is the likeliest.
    """

    name: str
    counterpart: str | None
    status: Status
    reason: str
    shape: tuple[int, ...] | None
    node: str | None = None
    op_type: str | None = None
    module: str | None = None
    source: SourceLine | None = None
    nodes: tuple[str, ...] = ()

    def __str__(self) -> str:
        place = []
        if self.node:
            place.append(f"{self.node} ({self.op_type})")
        if self.module:
            place.append(f"in {self.module}")
        if self.source:
            place.append(f"at {self.source}")
        return f"{' '.join(place) or 'a layer'}: {self.name} {self.reason}"


def with_batches(result: OutputComparison, batches: Sequence[OutputComparison]) -> OutputComparison:
    """Give the result that is reported for an output the results of all the batches that count."""
    return dataclasses.replace(result, _batches=tuple(batches))


def batches_of(result: OutputComparison) -> Sequence[OutputComparison]:
    """Return an output's results on all the batches that count."""
    return result._batches or (result,)


def _combined(batches: Sequence[OutputComparison]) -> ErrorMetrics:
    measured = [batch for batch in batches if batch.relative_l2 is not None]
    energies = [_energy(batch.reference) for batch in measured]
    errors = [_energy(batch.candidate, batch.reference) for batch in measured if batch.candidate is not None]
    relative_l2 = None
    if measured:
        is_infinite = any(batch.max_error == math.inf for batch in measured) or (any(errors) and not any(energies))
        relative_l2 = math.inf if is_infinite else math.sqrt(sum(errors) / (sum(energies) or 1))
    return ErrorMetrics(
        max_error=max((batch.max_error or 0 for batch in measured), default=None),
        mean_error=_weighted_mean([(batch.mean_error, batch.reference.size) for batch in batches]),
        relative_l2=relative_l2,
        share_outside=_weighted_mean([(batch.share_outside, batch.reference.size) for batch in batches]),
        nans=(sum(batch.nans[0] for batch in batches), sum(batch.nans[1] for batch in batches)),
        infs=(sum(batch.infs[0] for batch in batches), sum(batch.infs[1] for batch in batches)),
        tolerance=batches[0].tolerance,
    )


def _energy(array: Array, minus: Array | float = 0.0) -> float:
    with np.errstate(all="ignore"):
        values = array.astype(np.float64) - np.asarray(minus, np.float64)
        return float(np.square(values).sum(where=np.isfinite(values)))


def _weighted_mean(pairs: Sequence[tuple[float | None, int]]) -> float | None:
    known = [(value, weight) for value, weight in pairs if value is not None and weight]
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None


def metrics_of(result: ErrorMetrics) -> dict[str, Any]:
    """Return the `ErrorMetrics` fields of an output or a layer, by name."""
    return {item.name: getattr(result, item.name) for item in dataclasses.fields(ErrorMetrics)}


def holds_scores(output: OutputComparison) -> bool:
    """Return whether an output looks like logits or probabilities, by its name or by the shape [batch, classes]."""
    shape = output.reference.shape
    if not is_float(output.reference) or not 1 <= len(shape) <= 3 or shape[-1] < 2:
        return False
    name = output.name.lower()
    if any(word in name for word in ("logit", "prob", "score")):
        return True
    return len(shape) == 2 and not any(word in name for word in ("audio", "wav", "embed", "hidden", "pool", "feat"))


def _best(rows: Array, k: int) -> Array:
    """Mark each row's k largest. Of equal scores the earlier wins, and NaN never does."""
    rows = np.where(np.isnan(rows), -np.inf, rows)
    lowest = np.partition(rows, -k, axis=1)[:, -k, None]
    above, equal = rows > lowest, rows == lowest
    best: Array = above | (equal & (equal.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
    return best
