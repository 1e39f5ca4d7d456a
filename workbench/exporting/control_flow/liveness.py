"""Which variables a function may still read. Only those have to be merged where two paths join."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

Names = frozenset[str]


@dataclass(frozen=True)
class Live:
    """The variables that are read after a block: if it ends as usual, by ``continue``, or by ``break``."""

    after: Names = frozenset()
    at_continue: Names = frozenset()
    at_break: Names = frozenset()


def live_before(block: Sequence[ast.stmt], live: Live) -> Names:
    """Return the variables whose values a block, or the code after it, may read."""
    for statement in reversed(block):
        live = replace(live, after=_live_before(statement, live))
    return live.after


def live_in_loop(loop: ast.For | ast.While, live: Live) -> Live:
    """Return what is read after one round of a loop's body."""
    head = live_before(loop.orelse, live)
    if isinstance(loop, ast.While):
        head |= _read_by(loop.test)
    body = live_before(loop.body, Live(head, head, live.after))
    head |= body - _assigned_by(loop.target) if isinstance(loop, ast.For) else body
    return Live(head, head, live.after)


def read_by_closures(function: ast.FunctionDef) -> Names:
    """Return the names in inner functions and generators, which may be read at any time."""
    inner = (node for node in ast.walk(function) if isinstance(node, ast.FunctionDef | ast.Lambda | ast.GeneratorExp))
    return frozenset().union(*(_read_by(node) for node in inner if node is not function))


def _live_before(statement: ast.stmt, live: Live) -> Names:
    match statement:
        case ast.If(test, body, orelse):
            return _read_by(test) | live_before(body, live) | live_before(orelse, live)
        case ast.For():
            return _read_by(statement.iter) | live_in_loop(statement, live).after
        case ast.While():
            return live_in_loop(statement, live).after
        case ast.With(items, body):
            return live_before(body, live).union(*map(_read_by, items))
        case ast.Return() | ast.Raise():
            return _read_by(statement)
        case ast.Continue():
            return live.at_continue
        case ast.Break():
            return live.at_break
        case ast.Assign(targets):
            return live.after.difference(*map(_assigned_by, targets)) | _read_by(statement)
    return live.after | _read_by(statement)


def _read_by(node: ast.AST) -> Names:
    names = (item for item in ast.walk(node) if isinstance(item, ast.Name) and not isinstance(item.ctx, ast.Store))
    updated = (item.target for item in ast.walk(node) if isinstance(item, ast.AugAssign))
    return frozenset(item.id for item in (*names, *updated) if isinstance(item, ast.Name))


def _assigned_by(target: ast.AST) -> Names:
    return frozenset(
        item.id for item in ast.walk(target) if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Store)
    )
