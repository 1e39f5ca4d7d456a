"""Choosing the layers to leave out: the least work in floats with which the goal is met.

The squared errors of layers add up, roughly. So a budget for their sum gives a choice, and a few runs find the budget.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Collection, Sequence

from workbench import jobs
from workbench.comparison.accuracy.goal import Figures, Goal
from workbench.precision.quantizing.sensitivity import Sensitivity

Choice = frozenset[str]  # the layers that are quantized

NEW_INPUTS = 1.1  # the error on new inputs is to stay within this many tolerances
_MOST_TRIES = 7
_CLOSE_ENOUGH = 0.005  # of the multiply-adds


def strain(goal: Goal, figures: Sequence[Figures]) -> float:
    """Return the share of the tolerance that some batches use, with a margin for how much they vary."""
    loss = goal.loss(figures)
    if goal.metric is None and 0 < loss < math.inf:
        errors = [item.error for item in figures]
        if len(errors) > 1:
            mean, spread = statistics.mean(errors), statistics.stdev(errors)
            rare = mean + (3 + 8 / len(errors)) * spread  # roughly Student's t, and wide, since errors have a long tail
            loss = max(loss, mean + 2 * spread, rare / NEW_INPUTS)
        loss *= 1 + 0.3 / len(errors) ** 2
    return loss / goal.tolerance if goal.tolerance else math.inf if loss > 0 else 0


def search(
    layers: Collection[Sensitivity], strain_of: Callable[[Choice], float], start: Choice | None = None
) -> Choice:
    """Return the largest choice that was found with a strain of 1 at most. The first try is ``start``, or all."""
    squares = {item.node: item.error**2 for item in layers}
    shares = {item.node: item.share for item in layers}
    good, choice = Choice(), start or Choice(squares)
    low, high, too_much = 0.0, math.inf, sum(shares.values())
    for tries in range(_MOST_TRIES):
        jobs.report(f"Trying {sum(map(shares.__getitem__, choice)):.0%} of the multiply-adds", tries / _MOST_TRIES)
        used, total = strain_of(choice), sum(map(squares.__getitem__, choice))
        if used <= 1:
            good, low = max(good, choice, key=lambda item: sum(map(shares.__getitem__, item))), total
        else:
            high, too_much = total, sum(map(shares.__getitem__, choice))
        if too_much - sum(map(shares.__getitem__, good)) <= _CLOSE_ENOUGH and (good or used <= 1):
            break
        guess = 0.97 * total / max(used, 1e-6) ** 2
        if not low < guess < high:
            if high == math.inf:
                break
            guess = (low + high) / 2 if low else high / 4
        following = _within(layers, guess)
        # The least sensitive layer is tried before giving up, since the sum is only a guess.
        following = following or Choice([min(squares, key=squares.__getitem__)])
        if following in (good, choice):
            break
        choice = following
    return good


def _within(layers: Collection[Sensitivity], budget: float) -> Choice:
    """Fill a budget of squared error with the layers that bring the most work for it."""
    chosen = []
    for item in sorted(layers, key=lambda item: item.error**2 / (item.share or 1e-12)):
        if item.error**2 <= budget:
            chosen.append(item.node)
            budget -= item.error**2
    return Choice(chosen)
