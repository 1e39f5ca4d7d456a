"""The conditions under which code runs, as binary decision diagrams over the numbered tests of one capture.

Equal conditions have one form, so the two sides of a branch add up to exactly the condition that led to it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")


class Choice(NamedTuple):
    """A condition that depends on a test. Those below it depend only on later tests."""

    test: int
    if_true: Condition
    if_false: Condition


Condition = Choice | bool


def outcome(test: int, is_true: bool) -> Condition:
    """Return the condition that a test comes out a certain way."""
    return Choice(test, is_true, not is_true)


def both(first: Condition, second: Condition) -> Condition:
    """Return the condition that two others hold."""
    return _combined(operator.and_, first, second)


def either(first: Condition, second: Condition) -> Condition:
    """Return the condition that at least one of two others holds."""
    return _combined(operator.or_, first, second)


def telling_apart(first: Condition, second: Condition) -> Condition:
    """Return a short condition that holds wherever ``first`` does, and nowhere that ``second`` does."""
    if first is False or second is False:
        return second is False
    test = _first_test(first, second)
    if_true, if_false = ((given(first, test, side), given(second, test, side)) for side in (True, False))
    if if_true == (False, False):
        return telling_apart(*if_false)
    if if_false == (False, False):
        return telling_apart(*if_true)
    return _choice(test, telling_apart(*if_true), telling_apart(*if_false))


def given(condition: Condition, test: int, is_true: bool) -> Condition:
    """Return what is left of a condition once the outcome of a test is known."""
    if isinstance(condition, bool) or condition.test > test:
        return condition
    if condition.test == test:
        return condition.if_true if is_true else condition.if_false
    return _choice(condition.test, given(condition.if_true, test, is_true), given(condition.if_false, test, is_true))


def tests_in(condition: Condition) -> set[int]:
    """Return the tests that a condition depends on."""
    return folded(condition, lambda _: set(), lambda test, if_true, if_false: {test, *if_true, *if_false})


def folded(condition: Condition, leaf: Callable[[bool], _T], choice: Callable[[int, _T, _T], _T]) -> _T:
    """Compute a value for a condition from the values of its parts."""
    if isinstance(condition, bool):
        return leaf(condition)
    return choice(condition.test, folded(condition.if_true, leaf, choice), folded(condition.if_false, leaf, choice))


def _combined(operation: Callable[[bool, bool], bool], first: Condition, second: Condition) -> Condition:
    if isinstance(first, bool) and isinstance(second, bool):
        return operation(first, second)
    test = _first_test(first, second)
    sides = (_combined(operation, given(first, test, side), given(second, test, side)) for side in (True, False))
    return _choice(test, *sides)


def _first_test(*conditions: Condition) -> int:
    return min(condition.test for condition in conditions if isinstance(condition, Choice))


def _choice(test: int, if_true: Condition, if_false: Condition) -> Condition:
    return if_true if if_true == if_false else Choice(test, if_true, if_false)
