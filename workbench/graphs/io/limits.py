"""How large a graph may be. Both limits are far above real models."""

from __future__ import annotations

import functools
from collections import Counter

import onnx

from workbench.errors import LoadError

MAX_NODES = 250_000
MAX_DEPTH = 24

Part = onnx.GraphProto | onnx.FunctionProto


def too_deep(file: str) -> LoadError:
    """Make the error for nesting past the limit."""
    return LoadError(f"{file} nests subgraphs or functions past the limit of {MAX_DEPTH} levels.", code="past-limit")


def check_limits(model: onnx.ModelProto, file: str) -> None:
    """Refuse a model past the limits. A function counts at each call, since shape inference and runtimes expand it."""
    functions = {(item.domain, item.name, item.overload): item for item in model.functions}

    @functools.cache
    def function_size(key: tuple[str, str, str], depth: int) -> int:
        return size(functions[key], depth)

    def size(part: Part, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise too_deep(file)
        total = within_limit(len(part.node))
        if functions:
            calls = Counter((node.domain, node.op_type, node.overload) for node in part.node)
            total += sum(times * function_size(key, depth + 1) for key, times in calls.items() if key in functions)
        bodies = (item.g for node in part.node for item in node.attribute if item.HasField("g"))
        return within_limit(total + sum(size(body, depth + 1) for body in bodies))

    def within_limit(nodes: int) -> int:
        if nodes > MAX_NODES:
            message = f"{file} is past the limit of {MAX_NODES:,} nodes, counting a function's nodes at each call."
            raise LoadError(message, code="past-limit")
        return nodes

    size(model.graph, 0)
    within_limit(sum(len(function.node) for function in model.functions))
    for key in functions:
        function_size(key, 1)
