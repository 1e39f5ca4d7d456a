"""Every use of torch's private API. A test fails when one of them moves."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch.fx.proxy
from torch.utils import _python_dispatch

from workbench.logs import ignoring
from workbench.models.call_stacks import model_frames


class SizeGuard(NamedTuple):
    """An assumption of a capture: whether it ``holds`` for the symbols' values, and the ``numbers`` in it."""

    holds: Callable[[dict[str, int]], bool]
    numbers: list[int]


class SizeFormula:
    """The formula behind a symbolic number or bool of a capture. A plain number has one too."""

    def __init__(self, number: Any) -> None:
        import sympy  # slow to import, and loading a model needs none of it

        is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
        self._number = number
        self._expression = number.node.expr if is_symbolic else sympy.sympify(number)
        self.example = number.node.hint if is_symbolic else number
        self.key: Hashable = self._expression
        self.symbols = set(map(str, self._expression.free_symbols))

    @property
    def numbers(self) -> list[int]:
        """The whole numbers in it."""
        return _numbers_in(self._expression)

    @property
    def length(self) -> int:
        """The number of its operations."""
        return int(self._expression.count_ops())

    def evaluate(self, symbols: dict[str, int]) -> Any:
        """Compute it for some values of its symbols."""
        return _compiled(self._expression)(symbols)

    def known_outcome(self) -> bool | None:
        """Return the value of a bool if it follows from what the capture knows of its symbols, and otherwise None."""
        from torch.fx.experimental import symbolic_shapes

        if symbolic_shapes.statically_known_true(self._number):
            return True
        return False if symbolic_shapes.statically_known_false(self._number) else None


@functools.lru_cache(maxsize=1024)
def _compiled(expression: Any) -> Callable[[dict[str, int]], Any]:
    from torch.fx.experimental import symbolic_shapes

    code = compile(symbolic_shapes.SymExprPrinter().doprint(expression), "<guard>", "eval")
    return functools.partial(eval, code, dict(symbolic_shapes.SYMPY_INTERP))  # as torch itself does


def _numbers_in(expression: Any) -> list[int]:
    return [abs(int(atom)) for atom in expression.atoms() if atom.is_Number and atom.is_finite]


# Older versions of Dynamo never again compile a function that they met under a mode, which breaks torch.cond.
_SKIPS_FOR_GOOD = torch.__version__ < "2.13.0a0"
_Mode: Any = _python_dispatch.TorchDispatchMode


class TorchDispatchMode(_Mode):
    """Intercepts each ATen op. A higher-order op such as ``torch.cond`` is one op, with no ``overloadpacket``."""

    supports_higher_order_operators = True

    def __enter__(self) -> Any:
        self._leaving = contextlib.ExitStack()
        if _SKIPS_FOR_GOOD and not torch.compiler.is_compiling():
            self._leaving.enter_context(torch.compiler.set_stance("force_eager"))
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        with self._leaving:
            super().__exit__(*error)


@contextlib.contextmanager
def whole_stack_traces() -> Iterator[None]:
    """Record every frame of the model's code. torch keeps only those of methods named ``forward``."""

    def keep(_: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
        return traceback.StackSummary.from_list(model_frames(stack))

    with mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", keep):
        yield


@contextlib.contextmanager
def one_capture_attempt() -> Iterator[None]:
    """Stop the ONNX exporter from retrying a failed capture with Dynamo, which doubles the wait and the log."""
    from torch.onnx._internal.exporter import _capture_strategies as strategies

    with mock.patch.object(strategies, "CAPTURE_STRATEGIES", (strategies.TorchExportNonStrictStrategy,)):
        yield


@functools.lru_cache(maxsize=4)
def _translation_table(make: Callable[..., Any], _number_of_operators: int, *args: Any, **kwargs: Any) -> Any:
    return make(*args, **kwargs)


@contextlib.contextmanager
def translation_table_reused() -> Iterator[None]:
    """Make the ONNX exporter's table of translations once. That takes most of a small model's export."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    make = ONNXRegistry.from_torchlib

    def reuse(*args: Any, **kwargs: Any) -> Any:
        # A table has only the operators that existed when it was made, and importing torchvision adds some.
        return _translation_table(make, len(torch._C._dispatch_get_all_op_names()), *args, **kwargs)

    with mock.patch.object(ONNXRegistry, "from_torchlib", staticmethod(reuse)):
        yield


@contextlib.contextmanager
def legacy_graph_dumps_dropped() -> Iterator[None]:
    """Keep the legacy exporter from printing whole graphs, which it does from C++ and past any redirection."""
    with mock.patch.object(torch._C, "_jit_onnx_log"):
        yield


def forget_recurrent_dispatch() -> None:
    """Clear the dispatch cache of LSTM and GRU, so that the exporter's loop form of them takes effect.

    The form that an earlier call left in the cache unrolls the time axis, and so fixes its size.
    """
    for op in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        op._dispatch_cache.clear()


def forget_last_capture() -> None:
    """Empty a table through which torch.export keeps all nodes of its last capture, and the model, in memory."""
    from torch.fx.experimental import proxy_tensor

    getattr(proxy_tensor, "_FAKE_TENSOR_ID_TO_PROXY_MAP_FOR_EXPORT", {}).clear()


def sizes_of_one_allowed() -> contextlib.AbstractContextManager[Any]:
    """Keep a capture from assuming that a dynamic axis is at least 2, as the ONNX exporter does for its own."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined,no-any-return]


def without_wrappers(module: torch.nn.Module) -> torch.nn.Module:
    """Return the module inside torch.compile and DataParallel."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return without_wrappers(module.module)
    inner = module._modules["_orig_mod"] if "_orig_mod" in module._modules else None  # noqa: SIM401
    return module if inner is None else without_wrappers(inner)


def replace_call(module: torch.nn.Module, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Put ``wrap(call)`` in the place of the call of one module, hooks included. `guarded_state` undoes it."""
    vars(module)["_call_impl"] = wrap(module._call_impl)


def is_constant(tensor: torch.Tensor) -> bool:
    """Return whether a capture knows the value of a fake tensor."""
    return getattr(tensor, "constant", None) is not None


def write_count(tensor: torch.Tensor) -> int:
    """Count the writes into a tensor. One made in inference mode keeps no count."""
    return 0 if tensor.is_inference() else tensor._version


@contextlib.contextmanager
def untranslated_ops_listed() -> Iterator[list[torch.fx.Node]]:
    """Collect every op that the ONNX exporter lacks, once it has decomposed the graph. Its error names only one."""
    from torch.onnx._internal.exporter import _core, _dispatching

    missing: list[torch.fx.Node] = []
    prepare = _core._prepare_exported_program_for_export

    def prepare_and_list(program: Any, *, registry: Any) -> Any:
        program = prepare(program, registry=registry)
        graphs = (part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule))
        for graph in graphs:
            for node in graph.nodes:
                is_op = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace != "onnx_symbolic"
                if is_op and _dispatching.dispatch(node, registry)[0] is None:
                    missing.append(node)
        return program

    with mock.patch.object(_core, "_prepare_exported_program_for_export", prepare_and_list):
        yield missing


@contextlib.contextmanager
def sizes_fixed_by(value_of: Callable[[torch.SymInt], int | None] = lambda _: None) -> Iterator[None]:
    """Ask a function before a symbolic size is fixed at the example's value. Its answer, if any, leaves no guard."""
    from torch.fx.experimental.sym_node import SymNode

    plain = SymNode.guard_int

    def guard_int(node: Any, file: str, line: int) -> int:
        value = value_of(torch.SymInt(node)) if node.expr.free_symbols else None
        return plain(node, file, line) if value is None else value

    with mock.patch.object(SymNode, "guard_int", guard_int):
        yield


@contextlib.contextmanager
def sizes_as_keys() -> Iterator[None]:
    """Let code outside torch use symbolic sizes as the keys of a cache. Equal formulas are equal without a guard."""
    plain = torch.SymInt.__hash__

    def hash_of_formula(size: torch.SymInt) -> int:
        if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "torch":
            return plain(size)
        return hash(size.node._expr)  # unlike `expr`, it stays the same as the capture learns more

    with mock.patch.object(torch.SymInt, "__hash__", hash_of_formula):
        yield


@contextlib.contextmanager
def assertions_left_out() -> Iterator[None]:
    """Skip the pass that adds assertions to a capture. ONNX has none, and the pass fails on a ratio of sizes."""
    from torch._export import utils
    from torch.export import exported_program

    name = "insert_deferred_runtime_asserts"
    with mock.patch.object(utils, name), mock.patch.object(exported_program, name):
        yield


@contextlib.contextmanager
def module_calls_unwound() -> Iterator[None]:
    """Let a capture go on after an exception has left a module. torch would take that module for still running."""
    plain = torch.fx.Tracer.call_module

    def call_module(tracer: torch.fx.Tracer, *args: Any, **kwargs: Any) -> Any:
        depth = len(tracer.module_stack)
        try:
            return plain(tracer, *args, **kwargs)
        finally:
            while len(tracer.module_stack) > depth:
                tracer.module_stack.popitem()

    with mock.patch.object(torch.fx.Tracer, "call_module", call_module):
        yield


@contextlib.contextmanager
def value_ranges_cached() -> Iterator[None]:
    """Keep torch from working out the range of a formula again each time. Selected sizes make long formulas."""
    from torch.utils._sympy import interp, value_ranges

    plain = interp._run_sympy_handler
    known: dict[Hashable, Any] = {}

    def run(analysis: Any, args: Any, expression: Any, **options: Any) -> Any:
        if analysis is not value_ranges.SymPyValueRangeAnalysis:
            return plain(analysis, args, expression, **options)
        key = expression, *args, *options.values()
        if key not in known:
            known[key] = plain(analysis, args, expression, **options)
        return known[key]

    with mock.patch.object(interp, "_run_sympy_handler", run):
        yield


@contextlib.contextmanager
def selections_taken_as_long() -> Iterator[None]:
    """Tell torch's own operations, where they ask, that a size which depends on the data is neither 0 nor 1.

    They only ask in order to take a shortcut, and their ONNX forms hold for every size.
    """
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    plain = SymNode.guard_bool

    def guard_bool(node: Any, file: str, line: int) -> bool:
        try:
            return plain(node, file, line)
        except GuardOnDataDependentSymNode:
            relation = getattr(node.expr, "rel_op", None)
            if relation not in ("==", "!=") or node.expr.rhs not in (0, 1):
                raise
            return bool(relation == "!=")

    with mock.patch.object(SymNode, "guard_bool", guard_bool):
        yield


def _symbolic_sizes(tensors: Sequence[torch.Tensor]) -> dict[tuple[int, int], Any]:
    return {
        (index, axis): size.node
        for index, tensor in enumerate(tensors)
        for axis, size in enumerate(getattr(tensor, "shape", ()))
        if isinstance(size, torch.SymInt)
    }


def size_symbols(tensors: Sequence[torch.Tensor]) -> dict[str, tuple[int, int]]:
    """Return the tensor and the axis that each symbol in the shapes of a capture's fake inputs stands for."""
    return {str(node._expr): place for place, node in _symbolic_sizes(tensors).items()}  # `expr` merges equal sizes


def size_guards(tensors: Sequence[torch.Tensor]) -> tuple[dict[str, tuple[int, int]], list[SizeGuard]]:
    """Read what a capture assumed about the sizes of its fake input tensors.

    Returns:
        The input and the axis that each symbol stands for, and the assumptions.
    """
    import sympy

    sizes, places = _symbolic_sizes(tensors), size_symbols(tensors)
    if not sizes:
        return {}, []
    environment = next(iter(sizes.values())).shape_env
    conditions = [guard.expr for guard in environment.guards]
    conditions += [item.expr for items in environment.deferred_runtime_asserts.values() for item in items]
    conditions += [sympy.Eq(symbol, value) for symbol, value in environment.replacements.items()]
    guards = {}
    for condition in conditions:
        symbols = set(map(str, condition.free_symbols))
        if symbols and symbols <= places.keys() and condition not in guards:
            with ignoring(Exception, outcome="torch can't write one of its own assumptions, so that is not tried."):
                guards[condition] = SizeGuard(_compiled(condition), _numbers_in(condition))
    return places, list(guards.values())


class ScaledSize(NamedTuple):
    """A size that is a ``factor`` times some ``length``, rounded. ``length`` takes the symbols' values."""

    factor: float
    length: Callable[[dict[str, int]], float]


def scaled_sizes(tensor: Any, symbols: Collection[str]) -> dict[Hashable, ScaledSize]:
    """Find the products with a fraction that a fake tensor's sizes are rounded from, each under its formula."""
    from torch.utils._sympy import functions

    found = {}
    for size in _symbolic_sizes([tensor]).values():
        for rounding in size.expr.atoms(functions.TruncToInt, functions.FloorToInt, functions.CeilToInt):
            factor, length = rounding.args[0].as_coeff_Mul()
            if factor.is_Float and all(str(symbol) in symbols for symbol in length.free_symbols):
                found[rounding] = ScaledSize(float(factor), _compiled(length))
    return found
