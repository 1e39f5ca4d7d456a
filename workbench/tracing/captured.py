"""The ATen graph that torch.export captures."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from workbench.findings import SourceLine, layer_line, own_line, parse_stack
from workbench.inputs.tensors import TensorInfo
from workbench.models.arrays import dtype_name
from workbench.models.flat import unwrapped
from workbench.models.trees import leaves


@dataclass(frozen=True)
class TraceNode:
    """One operation of the captured graph.

    Attributes:
        name: Its name in the generated code.
        op: The operation, such as ``aten.conv2d.default``.
        inputs: The tensors that it reads.
        outputs: The tensors that it makes.
        module: The path of the module that ran it; empty for the model itself.
        source: The innermost line of the model's own code.
        stack: All the lines that led to it, outermost first.
    """

    name: str
    op: str
    inputs: tuple[TensorInfo, ...] = field(repr=False)
    outputs: tuple[TensorInfo, ...] = field(repr=False)
    module: str
    source: SourceLine | None
    stack: tuple[SourceLine, ...] = field(repr=False)


def captured_nodes(program: torch.export.ExportedProgram) -> tuple[TraceNode, ...]:
    """List a program's operations, those inside ``no_grad``, ``autocast`` and ``cond`` blocks included."""
    signature = program.graph_signature
    weights = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    return tuple(_describe(node, weights) for node in _operations(program.graph_module))


def _operations(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    nodes = []
    for node in module.graph.nodes:
        if node.op == "get_attr" and isinstance(body := getattr(module, node.target, None), torch.fx.GraphModule):
            nodes.extend(_operations(body))
        elif node.op == "call_function":
            nodes.append(node)
    return nodes


def _describe(node: torch.fx.Node, weights: dict[str, str]) -> TraceNode:
    stack = parse_stack(node.meta.get("stack_trace") or "")
    scopes = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    inputs = (info for source in node.all_input_nodes for info in _tensors(source, weights))
    op = str(node.target) if hasattr(node.target, "overloadpacket") else getattr(node.target, "__name__", "")
    module = unwrapped(scopes[-1].partition("@")[0]) if scopes else ""
    source = own_line(stack) or layer_line(stack)
    return TraceNode(node.name, op, tuple(inputs), _tensors(node, weights), module, source, stack)


def _tensors(node: torch.fx.Node, weights: dict[str, str]) -> tuple[TensorInfo, ...]:
    name = unwrapped(weights[node.name]) if node.name in weights else node.name
    return tuple(
        TensorInfo(
            name, dtype_name(tensor.dtype), tuple(size if isinstance(size, int) else None for size in tensor.shape)
        )
        for _, tensor in leaves(node.meta.get("val"), torch.Tensor)
    )
