"""The ATen graph that torch.export captures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch

from workbench.inputs.tensors import TensorInfo
from workbench.logs import ignoring
from workbench.models.capture.flat_module import unwrapped
from workbench.models.torch_private import TorchDispatchMode
from workbench.source_lines import parse_stack
from workbench.tracing.gemms import Gemm, gemms_of
from workbench.tracing.operations import Operation, describe_tensors

_PARAMETER = re.compile(r", (?=\w+: )")
_HOLDS_PRODUCTS = re.compile(r"^aten\._?(conv|linear|\w*(mm|mv|matmul|dot|attention\w*|einsum|inner)_?\.|lstm|gru|rnn)")


def captured_nodes(program: torch.export.ExportedProgram, *, arguments: bool) -> dict[torch.fx.Node, Operation]:
    """Describe a program's operations, those inside ``no_grad``, ``autocast`` and ``cond`` blocks included."""
    signature = program.graph_signature
    weights = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}

    def tensors(node: torch.fx.Node) -> tuple[TensorInfo, ...]:
        name = unwrapped(weights[node.name]) if node.name in weights else node.name
        return describe_tensors(node.meta.get("val"), name)

    def describe(node: torch.fx.Node) -> Operation:
        scopes = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        keywords = (f"{name}={value}" for name, value in node.kwargs.items())
        return Operation(
            op=str(node.target) if hasattr(node.target, "overloadpacket") else getattr(node.target, "__name__", ""),
            level="graph",
            name=node.name,
            inputs=tuple(info for source in node.all_input_nodes for info in tensors(source)),
            outputs=tensors(node),
            module=unwrapped(scopes[-1].partition("@")[0]) if scopes else "",
            stack=parse_stack(node.meta.get("stack_trace") or ""),
            arguments=", ".join([*map(str, node.args), *keywords]) if arguments else None,
        )

    return {node: describe(node) for node in _operations(program.graph_module)}


def flops_of(node: torch.fx.Node) -> int | None:
    """Count an operation's matrix products by running it on tensors without data. None is for unknown sizes."""
    if not (callable(node.target) and _HOLDS_PRODUCTS.search(str(node.target))):
        return 0
    found: list[Gemm] = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = op(*args, **(kwargs or {}))
            found.extend(gemms_of(str(op), args, result, "", "") or ())
            return result

    def without_data(source: torch.fx.Node) -> Any:
        tensor = source.meta["val"]
        if not all(isinstance(size, int) for size in tensor.shape):
            raise ValueError("A size depends on the data.")
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    with ignoring(Exception, outcome="The operation's FLOPs are unknown."), torch.inference_mode(False):
        args, kwargs = torch.fx.map_arg(node.args, without_data), torch.fx.map_arg(node.kwargs, without_data)
        with Counting():
            node.target(*args, **kwargs)
        return sum(gemm.flops for gemm in found)
    return None


def generated_code(program: torch.export.ExportedProgram) -> str:
    """Write the captured graph as Python, one operation to a line."""
    lines = program.graph_module.print_readable(print_output=False).splitlines()
    # Source lines are in the table, and as comments here they would bury the code.
    code = (line.partition(";  ")[0] for line in lines if line.strip() and not line.lstrip().startswith("#"))
    return "\n".join(_PARAMETER.sub(",\n        ", line) if line.lstrip().startswith("def ") else line for line in code)


def _operations(module: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    for node in module.graph.nodes:
        if node.op == "get_attr":
            subgraph = getattr(module, node.target, None)
            if isinstance(subgraph, torch.fx.GraphModule):
                yield from _operations(subgraph)
        elif node.op == "call_function":
            yield node
