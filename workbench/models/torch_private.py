"""Every use of torch's private API. A test fails when one of them moves."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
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


_Mode: Any = _python_dispatch.TorchDispatchMode


class TorchDispatchMode(_Mode):
    """Intercepts each ATen op. A higher-order op such as ``torch.cond`` is one op, with no ``overloadpacket``."""

    supports_higher_order_operators = True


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


def size_guards(tensors: Sequence[torch.Tensor]) -> tuple[dict[str, tuple[int, int]], list[SizeGuard]]:
    """Read what a capture assumed about the sizes of its fake input tensors.

    Returns:
        The input and the axis that each symbol stands for, and the assumptions.
    """
    import sympy  # slow to import, and loading a model needs none of it
    from torch.fx.experimental import symbolic_shapes

    sizes: dict[tuple[int, int], Any] = {
        (index, axis): size.node
        for index, tensor in enumerate(tensors)
        for axis, size in enumerate(getattr(tensor, "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    if not sizes:
        return {}, []
    places = {str(node._expr): place for place, node in sizes.items()}  # `expr` has equal sizes merged
    environment = next(iter(sizes.values())).shape_env
    conditions = [guard.expr for guard in environment.guards]
    conditions += [item.expr for items in environment.deferred_runtime_asserts.values() for item in items]
    conditions += [sympy.Eq(symbol, value) for symbol, value in environment.replacements.items()]
    printer, guards = symbolic_shapes.SymExprPrinter(), {}
    for condition in conditions:
        symbols = set(map(str, condition.free_symbols))
        if symbols and symbols <= places.keys() and condition not in guards:
            with ignoring(Exception, outcome="torch can't write one of its own assumptions, so that is not tried."):
                code = compile(printer.doprint(condition), "<guard>", "eval")
                holds = functools.partial(eval, code, dict(symbolic_shapes.SYMPY_INTERP))  # as torch itself does
                numbers = [abs(int(number)) for number in condition.atoms(sympy.Integer)]
                guards[condition] = SizeGuard(holds, numbers)
    return places, list(guards.values())
