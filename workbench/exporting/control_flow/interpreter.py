"""Running one call of a function along all paths through its branches, which are joined again as early as possible."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from workbench.exporting.control_flow.conditions import Condition, both, outcome, telling_apart, tests_in
from workbench.exporting.control_flow.decisions import MOST_PATHS, Decisions, RejectedError, TooManyPathsError
from workbench.exporting.control_flow.functions import CALL, Function
from workbench.exporting.control_flow.liveness import Live, Names, live_before, live_in_loop
from workbench.exporting.control_flow.paths import Contents, Path, joined

_RESULT = "return"  # a name that no variable can have
_MOST_OPEN_ROUNDS = 32
_T = TypeVar("_T")


class Host(Protocol):
    """What an interpreter needs of the capture that it is a part of."""

    decisions: Decisions

    def convert(self, function: Callable[..., Any], *values: Any) -> Any:
        """Call ``int`` or its like, but keep a symbolic value symbolic."""

    def rounds(self, items: Any) -> Iterable[tuple[Any, Any]]:
        """Yield the items that a loop may get, each with the test of whether it does."""

    def answer_in_caller(self, test: int) -> bool:
        """Get the outcome of a test from the function's caller, which then runs once for each."""


@dataclass
class _Exits:
    """The paths that leave a block early."""

    returned: list[Path]
    continued: list[Path] = field(default_factory=list)
    broken: list[Path] = field(default_factory=list)

    def count(self) -> int:
        return len(self.returned) + len(self.continued) + len(self.broken)


class Interpreter:
    """One call of a function. Python itself runs each simple statement, and this class does the jumping."""

    def __init__(self, host: Host, function: Function, arguments: Mapping[str, Any]) -> None:
        self._host = host
        self._decisions = host.decisions
        self._function = function
        self._scope = {**function.globals, **arguments, CALL: host.convert}
        variables = {name: value for name, value in arguments.items() if name in function.variables}
        self._start = Path.of(self._decisions.path, variables, {})
        self._shared: Contents = self._start.contents

    def run(self) -> Any:
        """Return the function's result. If its paths can't be joined, the caller is run for each of them."""
        exits = _Exits([])
        ended = self._block(self._function.body, [self._start], Live(), exits)
        paths = [*exits.returned, *(replace(path, variables={_RESULT: None}) for path in ended)]
        while len(paths := self._join(self._function.body[-1], paths, frozenset([_RESULT]))) > 1:
            test = min(tests_in(telling_apart(paths[0].condition, paths[1].condition)))
            side = outcome(test, self._host.answer_in_caller(test))
            paths = [path.under(both(path.condition, side)) for path in paths]
            paths = [path for path in paths if self._decisions.is_possible(path.condition)]
        if not paths:
            raise RejectedError
        paths[0].restore()
        return paths[0].variables[_RESULT]

    def _block(self, block: Sequence[ast.stmt], paths: list[Path], live: Live, exits: _Exits) -> list[Path]:
        """Run some statements on some paths, and return the paths that reach the end."""
        for index, statement in enumerate(block):
            needed = replace(live, after=live_before(block[index + 1 :], live))
            paths = [after for path in paths for after in self._whole_statement(statement, path, needed, exits)]
            paths = self._join(statement, paths, needed.after)
        return paths

    def _whole_statement(self, statement: ast.stmt, path: Path, live: Live, exits: _Exits) -> list[Path]:
        exits_before = exits.count()
        paths = self._join(statement, self._statement(statement, path, live, exits), live.after)
        # Inputs that the model rejects may as well take the one path that is left.
        if len(paths) == 1 and exits.count() == exits_before:
            return [paths[0].under(path.condition)]
        return paths

    def _statement(self, statement: ast.stmt, path: Path, live: Live, exits: _Exits) -> list[Path]:
        function, scope = self._function, self._scope
        match statement:
            case ast.If(test, body, orelse):
                taken, skipped = self._split(
                    statement, path, lambda: function.test(test, scope), live_before([statement], live)
                )
                return self._block(body, taken, live, exits) + self._block(orelse, skipped, live, exits)
            case ast.For(iter=items):
                starts = self._step(path, lambda: self._host.rounds(function.evaluate(items, scope)))
                return [end for start, rounds in starts for end in self._loop(statement, start, rounds, live, exits)]
            case ast.While():
                return self._loop(statement, path, itertools.repeat((None, True)), live, exits)
            case ast.With():
                return self._with(statement, statement.items, path, live, exits)
            case ast.Return(value):
                results = self._step(path, lambda: value and function.evaluate(value, scope))
                exits.returned += [
                    Path.of(end.condition, {_RESULT: result}, self._restored(end)) for end, result in results
                ]
            case ast.Continue():
                exits.continued.append(path)
            case ast.Break():
                exits.broken.append(path)
            case ast.Raise() if path.condition != self._start.condition:
                self._decisions.reject(path.condition)  # its message may need values that a capture doesn't have
            case ast.Assert(test):
                passed, failed = self._split(statement, path, lambda: function.test(test, scope), live.after)
                if not passed:
                    return self._execute(statement, path)
                for other in failed:
                    self._decisions.reject(other.condition)
                return passed
            case _:
                return self._execute(statement, path)
        return []

    def _restored(self, path: Path) -> Contents:
        path.restore()
        return self._shared

    def _execute(self, statement: ast.stmt, path: Path) -> list[Path]:
        return [end for end, _ in self._step(path, lambda: self._function.execute(statement, self._scope))]

    def _split(self, at: ast.stmt, path: Path, test: Callable[[], bool], live: Names) -> tuple[list[Path], list[Path]]:
        """Return the paths on which a test is true, and those on which it is false."""
        ends = self._step(path, test)
        taken, skipped = ([end for end, result in ends if result is side] for side in (True, False))
        return self._join(at, taken, live), self._join(at, skipped, live)

    def _loop(
        self, loop: ast.For | ast.While, start: Path, rounds: Iterable[tuple[Any, Any]], live: Live, exits: _Exits
    ) -> list[Path]:
        inner = live_in_loop(loop, live)
        paths = [start]
        ended: list[Path] = []
        broken: list[Path] = []
        open_rounds = 0
        for item, is_present in rounds:
            own = _Exits(exits.returned)
            enters = functools.partial(self._enters, loop, item, is_present)
            splits = [self._split(loop, path, enters, live_before(loop.body, inner) | inner.after) for path in paths]
            entering, passing = ([path for split in splits for path in split[side]] for side in (0, 1))
            paths = self._block(loop.body, entering, inner, own) + own.continued
            if isinstance(loop, ast.For):
                paths += passing
            elif passing:
                ended = self._join(loop, ended + passing, inner.after)
            paths = self._join(loop, paths, inner.after)
            broken = self._join(loop, broken + own.broken, live.after)
            if not paths:
                break
            if isinstance(loop, ast.While) and (passing or own.broken or paths[0].condition != start.condition):
                open_rounds += 1
            if open_rounds > _MOST_OPEN_ROUNDS:
                self._refuse(
                    loop, f"the inputs decide when this loop ends, and it may run over {_MOST_OPEN_ROUNDS} times"
                )
        return self._block(loop.orelse, paths + ended, live, exits) + broken

    def _enters(self, loop: ast.For | ast.While, item: Any, is_present: Any) -> bool:
        if isinstance(loop, ast.While):
            return self._function.test(loop.test, self._scope)
        if not self._function.call_at(loop, functools.partial(bool, is_present)):
            return False
        self._function.assign(loop.target, item, self._scope)
        return True

    def _with(
        self, statement: ast.With, items: Sequence[ast.withitem], path: Path, live: Live, exits: _Exits
    ) -> list[Path]:
        if not items:
            return self._block(statement.body, [path], live, exits)
        ends = []
        item = items[0]
        for start, manager in self._step(path, lambda: self._function.evaluate(item.context_expr, self._scope)):
            with contextlib.ExitStack() as stack:
                for inside, _ in self._step(start, functools.partial(self._enter, stack, manager, item.optional_vars)):
                    ends += self._with(statement, items[1:], inside, live, exits)
        return ends

    def _enter(self, stack: contextlib.ExitStack, manager: Any, target: ast.expr | None) -> None:
        value = stack.enter_context(manager)
        if target:
            self._function.assign(target, value, self._scope)

    def _step(self, path: Path, action: Callable[[], _T]) -> list[tuple[Path, _T]]:
        """Do something on a path. There is more than one outcome if it tests a tensor or a size."""

        def run() -> _T:
            path.restore()
            for name in self._function.variables:
                self._scope.pop(name, None)
            self._scope.update(path.variables)
            return action()

        return [(self._state(condition), result) for condition, result in self._decisions.explore(path.condition, run)]

    def _state(self, condition: Condition) -> Path:
        variables = {name: value for name, value in self._scope.items() if name in self._function.variables}
        return Path.of(condition, variables, self._shared)

    def _join(self, at: ast.stmt, paths: list[Path], live: Names) -> list[Path]:
        if len(paths) < 2:
            return paths
        needed = live | self._function.always_live
        apart: list[Path] = self._function.call_at(at, lambda: joined(self._decisions, paths, needed, self._shared))
        if len(apart) > MOST_PATHS:
            self._refuse(at, f"more than {MOST_PATHS} ways through the branches lead to different Python values here")
        return apart

    def _refuse(self, at: ast.stmt, reason: str) -> None:
        def fail() -> None:
            raise TooManyPathsError(reason)

        self._function.call_at(at, fail)
