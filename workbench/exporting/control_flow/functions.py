"""The source of a model's function, compiled statement by statement, and putting an interpreter in its place."""

from __future__ import annotations

import ast
import contextlib
import copy
import gc
import inspect
import linecache
import types
from collections.abc import Callable, Iterator
from typing import Any

from workbench.exporting.control_flow.liveness import read_by_closures
from workbench.logs import ignoring

CALL = "__workbench_call__"  # gets each call that may turn a symbolic number into a plain one
VALUE = "__workbench_value__"
_OPERANDS = {"int": 1, "float": 1, "len": 1, "sqrt": 1, "round": 1, "max": 2, "min": 2}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PLACEHOLDER = "interpreter"


class Function:
    """A function that can be run one statement at a time. Tracebacks still show its own file and lines.

    Attributes:
        body: Its statements.
        variables: The names of its local variables.
        always_live: Those that may be read at any time.
        globals: The variables of its module.
    """

    def __init__(self, functions: list[types.FunctionType], definition: ast.FunctionDef) -> None:
        self._functions = functions
        self._code = functions[0].__code__
        self._arguments = definition.args
        self._compiled: dict[tuple[ast.AST, str], types.CodeType] = {}
        first = next((item.arg for item in (*definition.args.posonlyargs, *definition.args.args)), "")
        self.body = ast.fix_missing_locations(_Calls(first).visit(definition)).body
        self.variables = frozenset((*self._code.co_varnames, *self._code.co_cellvars))
        self.always_live = read_by_closures(definition)
        self.globals = functions[0].__globals__

    @classmethod
    def of(cls, code: types.CodeType) -> Function | None:
        """Find the function that runs some code. Return None if it has no source, or can't be interpreted."""
        functions = [item for item in gc.get_referrers(code) if inspect.isfunction(item) and item.__code__ is code]
        if not functions or code.co_flags & _SUSPENDS:
            return None
        with ignoring(SyntaxError, outcome="The function's branches are handled by its caller."):
            tree = ast.parse("".join(linecache.getlines(code.co_filename, functions[0].__globals__)))
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef) and _defines(node, code) and _can_be_interpreted(node):
                    return cls(functions, node)
        return None

    def owns(self, code: types.CodeType) -> bool:
        """Return whether some code is one of this function's statements."""
        return any(code is own for own in self._compiled.values())

    def execute(self, statement: ast.stmt, scope: dict[str, Any]) -> None:
        """Run one statement."""
        self._run(statement, "execute", lambda: ast.Module([statement], []), scope)

    def evaluate(self, expression: ast.expr, scope: dict[str, Any]) -> Any:
        """Return the value of an expression."""
        return self._run(expression, "evaluate", lambda: ast.Expression(expression), scope)

    def test(self, expression: ast.expr, scope: dict[str, Any]) -> bool:
        """Return whether an expression is true. As in an ``if``, each part of an ``and`` is asked only once."""
        choice = ast.IfExp(expression, ast.Constant(True), ast.Constant(False))
        return bool(self._run(expression, "test", lambda: ast.Expression(ast.copy_location(choice, expression)), scope))

    def assign(self, target: ast.expr, value: Any, scope: dict[str, Any]) -> None:
        """Assign to the target of a ``for`` or a ``with``."""
        scope[VALUE] = value
        assignment = ast.copy_location(ast.Assign([target], ast.Name(VALUE, ast.Load())), target)
        self._run(target, "assign", lambda: ast.Module([assignment], []), scope)

    def call_at(self, node: ast.stmt | ast.expr, action: Callable[[], Any]) -> Any:
        """Call ``action`` as if from one of the function's lines, so that its nodes and errors name that line."""
        call = ast.Call(ast.Name(VALUE, ast.Load()), [], [], lineno=node.lineno, col_offset=0)
        call.end_lineno, call.end_col_offset = node.lineno, 0
        return self._run(node, "call", lambda: ast.Expression(call), {VALUE: action})

    def _run(self, node: ast.AST, kind: str, tree: Callable[[], Any], scope: dict[str, Any]) -> Any:
        if (node, kind) not in self._compiled:
            made = ast.fix_missing_locations(tree())
            mode = "exec" if isinstance(made, ast.Module) else "eval"
            code = compile(made, self._code.co_filename, mode)  # which leaves annotations unevaluated, as here
            self._compiled[node, kind] = code.replace(co_name=self._code.co_name)
        return eval(self._compiled[node, kind], scope)

    @contextlib.contextmanager
    def replaced_by(self, interpret: Callable[[dict[str, Any]], Any]) -> Iterator[None]:
        """Make each call of the function hand its arguments and free variables to ``interpret``."""
        free = ", ".join(self._code.co_freevars)
        tree: Any = ast.parse(f"def outer({free}):\n def inner(): [{free}]; return {_PLACEHOLDER!r}.__call__(locals())")
        arguments = tree.body[0].body[0].args = copy.deepcopy(self._arguments)
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)  # the function keeps them
        inner = _code_in(_code_in(compile(tree, "<string>", "exec")))
        constants = tuple(interpret if item == _PLACEHOLDER else item for item in inner.co_consts)
        try:
            for function in self._functions:
                function.__code__ = inner.replace(co_consts=constants, co_name=self._code.co_name)
            yield
        finally:
            for function in self._functions:
                function.__code__ = self._code


class _Calls(ast.NodeTransformer):
    """Routes ``int(x)`` and its like through `CALL`, and gives ``super()`` the arguments that it takes from a frame."""

    def __init__(self, first_argument: str) -> None:
        self._first_argument = first_argument

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name == "super" and not node.args:
            node.args = [ast.Name("__class__", ast.Load()), ast.Name(self._first_argument, ast.Load())]
        elif _OPERANDS.get(name or "") == len(node.args) and not node.keywords:
            node.func, node.args = ast.Name(CALL, ast.Load()), [node.func, *node.args]
        return node


def _code_in(code: types.CodeType) -> types.CodeType:
    return next(item for item in code.co_consts if isinstance(item, types.CodeType))


def _defines(node: ast.FunctionDef, code: types.CodeType) -> bool:
    first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    return (node.name, first_line) == (code.co_name, code.co_firstlineno)


def _can_be_interpreted(definition: ast.FunctionDef) -> bool:
    for node in ast.walk(definition):
        name = getattr(node, "attr", None) or getattr(node, "id", "")
        is_mangled = name.startswith("__") and not name.endswith("__")
        if is_mangled or name == "locals" or isinstance(node, ast.Global | ast.Nonlocal):
            return False
        jumps = (item for item in ast.walk(node) if isinstance(item, ast.Return | ast.Break | ast.Continue))
        if isinstance(node, ast.Try | ast.TryStar | ast.Match) and any(jumps):
            return False
    return True
