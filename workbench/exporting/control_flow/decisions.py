"""Answering ``bool()`` for a tensor or a size, by running the statement that asks once for each answer."""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from workbench.exporting.checking.sides import Side
from workbench.exporting.control_flow.conditions import Condition, both, either, folded, given, outcome, tests_in
from workbench.exporting.control_flow.sample_sizes import SampleSizes
from workbench.inputs.tensors import Array
from workbench.logs import log_ignored
from workbench.models.call_stacks import current_stack
from workbench.models.torch_private import SizeFormula, write_count
from workbench.source_lines import SourceLine, innermost_line, is_model_code, own_line

MOST_PATHS = 32
_T = TypeVar("_T")


class Test(NamedTuple):
    """A tensor or a symbolic bool that the model branches on, and the lines that lead to it."""

    value: Any
    is_on_sizes: bool
    stack: Sequence[SourceLine]


class TooManyPathsError(RuntimeError):
    """The sides of the branches don't join again soon enough."""


class RejectedError(Exception):
    """The model raises an error on the path that is being captured, so the graph needs nothing for it."""


class Restart(BaseException):
    """The capture has to begin again. It is no Exception, so that the model's own handlers let it through."""


class _Undecided(BaseException):
    def __init__(self, test: int) -> None:
        self.test = test


@dataclass
class _Run:
    """One run of a statement: the answers that it is to get, those that it got, and how to undo its writes."""

    script: list[bool]
    answers: list[bool] = field(default_factory=list)
    undo: list[Callable[[], object]] = field(default_factory=list)


class Decisions:
    """The tests of one capture, and the path that it is on.

    Attributes:
        samples: The sizes that the inputs may have.
        tests: Each test that could go both ways.
        path: The condition under which the code that is running now would really run.
        selected: The paths whose results went into a selection.
        rejected: The paths on which the model raises an error.
        doubtful_sizes: Masks of the samples at which the graph may be wrong, so that the check has to try them.
    """

    def __init__(self, samples: SampleSizes, one_sided: set[SourceLine | None]) -> None:
        """``one_sided`` has the lines with a test on sizes whose other side can't be captured. It is added to."""
        self.samples = samples
        self.tests: list[Test] = []
        self.path: Condition = True
        self.selected: list[Condition] = []
        self.rejected: list[Condition] = []
        self.doubtful_sizes: list[Array] = []
        self._one_sided = one_sided
        self._numbers: dict[object, int] = {}
        self._ruled_out: Condition = False
        self._runs: list[_Run] = []

    def explore(self, start: Condition, run: Callable[[], _T]) -> Iterator[tuple[Condition, _T]]:
        """Call ``run`` once for each way through its tests, and yield the paths that the model doesn't reject."""
        pending: list[tuple[Condition, list[bool]]] = [(start, [])]
        for _ in range(2 * MOST_PATHS):
            path, script = pending.pop()
            current = _Run(script)
            try:
                with self._running(path, current):
                    result = run()
            except _Undecided as undecided:
                with self.on(True):
                    for undo in reversed(current.undo):
                        undo()
                pending += self._sides(path, undecided.test, current.answers)
            except Exception as error:
                if path is True or not _is_rejection(error):
                    self._give_up_a_side(path)
                    raise
                self.reject(path)
            else:
                if self._runs:
                    self._runs[-1].undo += current.undo
                yield path, result
            if not pending:
                return
        raise TooManyPathsError(f"there are more than {MOST_PATHS} ways through the branches on this line")

    def _sides(self, path: Condition, test: int, answers: list[bool]) -> list[tuple[Condition, list[bool]]]:
        # A test on sizes needs no script, since the path itself answers it.
        if self.tests[test].is_on_sizes:
            return [(both(path, outcome(test, side)), answers) for side in (False, True)]
        return [(both(path, outcome(test, side)), [*answers, side]) for side in (False, True)]

    @contextlib.contextmanager
    def _running(self, path: Condition, run: _Run) -> Iterator[None]:
        self._runs.append(run)
        try:
            with self.on(path):
                yield
        finally:
            self._runs.pop()

    @contextlib.contextmanager
    def on(self, path: Condition) -> Iterator[None]:
        """Be on another path for a while."""
        before, self.path = self.path, path
        try:
            yield
        finally:
            self.path = before

    def reject(self, path: Condition) -> None:
        """Note that the model raises an error on a path."""
        self.rejected.append(path)
        if self.is_on_sizes(path):
            self.doubtful_sizes.append(self.where(path))  # a caller may catch the error
            self._ruled_out = either(self._ruled_out, path)

    def _give_up_a_side(self, path: Condition) -> None:
        """Begin again without the path's last branch on sizes. That leaves a guard, which the check then breaks."""
        on_sizes = [number for number in tests_in(path) if self.tests[number].is_on_sizes]
        if on_sizes:
            log_ignored("A side of a branch on sizes can't be captured, so only the example's side is.")
            self._one_sided.add(innermost_line(self.tests[max(on_sizes)].stack))
            raise Restart

    def before_running_again(self, undo: Callable[[], object]) -> None:
        """Have a write undone if the statement that made it has to run again."""
        self._runs[-1].undo.append(undo)

    def settled(self, value: torch.SymBool) -> bool | None:
        """Return the outcome of a test on sizes if it is the same all along this path, and otherwise None."""
        self.samples.add_around_numbers_in(value)
        outcomes = self.values_here(value)
        if len(set(outcomes)) < 2:
            return bool(outcomes.any())
        if innermost_line(current_stack()) not in self._one_sided:
            return None
        self.doubtful_sizes.append(self.where(self.path) & (self.samples.values_of(value) != outcomes[0]))
        return bool(outcomes[0])

    def number_of(self, value: Any) -> int:
        """Return the number of a test, which is new unless the same value was tested before."""
        is_tensor = isinstance(value, torch.Tensor)
        key = (id(value), write_count(value)) if is_tensor else SizeFormula(value).key
        if key not in self._numbers:
            self._numbers[key] = len(self.tests)
            is_on_sizes = not is_tensor and self.samples.follows_from_sizes(value)
            self.tests.append(Test(value, is_on_sizes, current_stack()))
        return self._numbers[key]

    def answer(self, test: int) -> bool:
        """Return the outcome of a test on this path. If it has none, the statement is run again for each."""
        possible = [side for side in (True, False) if self.is_possible(both(self.path, outcome(test, side)))]
        run = self._runs[-1]
        is_on_sizes = self.tests[test].is_on_sizes
        if not is_on_sizes and len(run.answers) < len(run.script):
            possible = [run.script[len(run.answers)]]
        if len(possible) > 1:
            raise _Undecided(test)
        if not possible:
            raise RejectedError
        if not is_on_sizes:
            run.answers.append(possible[0])
        return possible[0]

    def is_on_sizes(self, condition: Condition) -> bool:
        """Return whether a condition depends on nothing but the inputs' sizes."""
        return all(self.tests[number].is_on_sizes for number in tests_in(condition))

    def involves_sizes(self, condition: Condition) -> bool:
        """Return whether any test in a condition is on the inputs' sizes."""
        return any(self.tests[number].is_on_sizes for number in tests_in(condition))

    def is_possible(self, condition: Condition) -> bool:
        """Return whether some inputs may meet a condition."""
        return bool(self.where(condition).any())

    def where(self, condition: Condition) -> Array:
        """Return a mask of the sample sizes that the model accepts, and at which a condition may hold."""
        return self._mask(condition) & ~self._mask(self._ruled_out)

    def values_here(self, number: Any) -> Array:
        """Return the values that a number which follows from sizes has on this path, the example's first."""
        values = self.samples.values_of(number)[self.where(self.path)]
        return values[~np.isnan(values)]

    def _mask(self, condition: Condition) -> Array:
        def choice(number: int, if_true: Array, if_false: Array) -> Array:
            test = self.tests[number]
            if test.is_on_sizes:
                return np.where(self.samples.values_of(test.value) == 1, if_true, if_false)
            return if_true | if_false

        return folded(condition, lambda holds: np.full(len(self.samples.changes), holds), choice)

    def note_selected(self, *paths: Condition) -> None:
        """Note that the graph has results of these paths, so that the check has to reach them."""
        self.selected += [path for path in paths if path not in self.selected]

    def side_of(self, path: Condition) -> Side:
        """Describe a path by its last test on the data, so that a branch which every layer has counts once."""
        test = max(number for number in tests_in(path) if not self.tests[number].is_on_sizes)
        outcomes = tuple(side for side in (True, False) if given(path, test, side) is not False)
        return Side(own_line(self.tests[test].stack), outcomes, is_rejected=path not in self.selected)

    def as_tensor(self, condition: Condition) -> torch.Tensor:
        """Compute a condition in the graph, as a tensor without axes."""

        def choice(number: int, if_true: Any, if_false: Any) -> Any:
            value = self.tests[number].value
            if not isinstance(value, torch.Tensor):
                value = torch.scalar_tensor(torch.sym_ite(value, 1, 0), dtype=torch.int64)
            holds = value.reshape(()).bool()
            return _chosen(holds, ~holds, if_true, if_false)

        with self.on(True):
            return torch.as_tensor(folded(condition, bool, choice))

    def as_symbol(self, condition: Condition) -> Any:
        """Compute a condition that depends only on sizes, as a symbolic bool."""

        def choice(number: int, if_true: Any, if_false: Any) -> Any:
            holds = self.tests[number].value
            return _chosen(holds, torch.sym_not(holds), if_true, if_false)

        return folded(condition, bool, choice)


def _chosen(holds: Any, fails: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two truth values with ``&`` and ``|``, leaving out those that are plain bools."""
    terms = [
        side if rest is True else side & rest
        for side, rest in ((holds, if_true), (fails, if_false))
        if rest is not False
    ]
    return terms[0] if len(terms) == 1 else terms[0] | terms[1]


def _is_rejection(error: Exception) -> bool:
    """Return whether an error comes from a ``raise`` or an ``assert`` in the model's own code."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if isinstance(error, RejectedError) or trace is None:
        return True
    code = trace.tb_frame.f_code
    return is_model_code(code.co_filename) and dis.opname[code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
