"""Which call reads which tensor: in a real run, and in a captured program."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from workbench.models.capture.flat_module import unwrapped
from workbench.models.trees import leaves
from workbench.tracing.captured import flops_of
from workbench.tracing.operations import Operation, describe_tensors
from workbench.tracing.traced_flow import FlowBuilder, TensorKind, TracedFlow


class RunWiring:
    """Follows the tensors of a real run from call to call.

    Attributes:
        builder: The calls so far.
    """

    def __init__(self, module: torch.nn.Module, inputs: Mapping[str, torch.Tensor]) -> None:
        self.builder = FlowBuilder()
        self._names: Any = WeakTensorKeyDictionary()
        self._name(inputs.items(), "data")
        self._name(module.named_parameters(), "parameter")
        self._name(module.named_buffers(), "constant")

    def add(self, call: Operation, arguments: Any, result: Any, flops: int) -> None:
        """Add a call. ``result`` holds the tensors that it made or wrote into."""
        node = self.builder.add_node(call, self.names_in(arguments), describe_tensors(result), arguments, flops)
        for (_, tensor), name in zip(leaves(result), node.outputs, strict=True):
            self._names[tensor] = name

    def names_in(self, tree: Any) -> list[str]:
        """Return the names of some tensors. One that no call has made is a constant."""
        tensors = [tensor for _, tensor in leaves(tree)]
        self._name((("constant", tensor) for tensor in tensors), "constant")
        return [self._names[tensor] for tensor in tensors]

    def _name(self, tensors: Iterable[tuple[str, torch.Tensor]], kind: TensorKind) -> None:
        for name, tensor in tensors:
            if tensor not in self._names:
                self._names[tensor] = self.builder.add_tensor(name, describe_tensors(tensor)[0], kind)


def captured_flow(
    program: torch.export.ExportedProgram, operations: Mapping[torch.fx.Node, Operation], run: TracedFlow
) -> TracedFlow:
    """Wire up a program's operations. The names of the model, its outputs and its classes come from the ``run``."""
    signature, builder = program.graph_signature, FlowBuilder()
    stored = {
        **signature.inputs_to_parameters,
        **signature.inputs_to_buffers,
        **signature.inputs_to_lifted_tensor_constants,
    }

    def outer(node: torch.fx.Node) -> list[str]:
        name = unwrapped(stored.get(node.name, node.name))
        tensors = describe_tensors(node.meta.get("val"))
        kind: TensorKind = "constant" if node.name in stored else "data"
        is_parameter = node.name in signature.inputs_to_parameters
        return [builder.add_tensor(name, tensor, "parameter" if is_parameter else kind) for tensor in tensors]

    arguments = [outer(node) for node in program.graph.find_nodes(op="placeholder")]
    outputs = _add_graph(builder, program.graph_module, arguments, operations)
    return builder.finish(run.flow.name, dict(zip(run.flow.outputs, outputs, strict=False)), run.flow.types)


def _add_graph(
    builder: FlowBuilder,
    module: torch.fx.GraphModule,
    arguments: Sequence[list[str]],
    operations: Mapping[torch.fx.Node, Operation],
) -> list[str]:
    """Add a graph's operations, and return its outputs. Blocks such as ``no_grad`` are opened up."""
    names = defaultdict(list, zip(module.graph.find_nodes(op="placeholder"), arguments, strict=False))
    for node in module.graph.nodes:
        given = [source for _, source in leaves((node.args, node.kwargs), torch.fx.Node)]
        stored = [getattr(module, str(source.target), None) for source in given if source.op == "get_attr"]
        bodies = [body for body in stored if isinstance(body, torch.fx.GraphModule)]
        operands = [names[source] for source in given if source.op != "get_attr"]
        if node.op == "output":
            return list(itertools.chain(*operands))
        if node.op != "call_function":
            continue
        if node.target is operator.getitem and isinstance(node.args[1], int):
            names[node] = operands[0][node.args[1] :][:1]
            continue
        taken = len(bodies[0].graph.find_nodes(op="placeholder")) if bodies else 0
        others, passed_on = operands[: len(operands) - taken], operands[len(operands) - taken :]
        results = [name for body in bodies for name in _add_graph(builder, body, passed_on, operations)]
        if len(bodies) == 1 and not others:
            names[node] = results
        else:
            operation = operations[node]
            inputs = [*itertools.chain(*others), *results]
            added = builder.add_node(operation, inputs, operation.outputs, (node.args, node.kwargs), flops_of(node))
            names[node] = list(added.outputs)
    return []
