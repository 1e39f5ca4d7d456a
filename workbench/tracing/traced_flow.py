"""Traced operations as a `Flow`, from which their outline is made."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from workbench.inputs.tensors import TensorInfo
from workbench.outlines.flow import Flow, FlowNode, Role, scopes_of
from workbench.source_lines import SourceLine
from workbench.tracing.operations import Operation, short_name

TensorKind = Literal["data", "parameter", "constant"]

_MOVES = "t T transpose permute view reshape to expand squeeze unsqueeze slice getitem cat contiguous detach clone"
_MEASURES = "sym_size sym_numel zeros_like ones_like empty_like full_like new_zeros new_ones new_full new_empty"
_ROLES: dict[str, Role] = {**dict.fromkeys(_MOVES.split(), "move"), **dict.fromkeys(_MEASURES.split(), "measure")}
_RANDOM = re.compile(r"rand|bernoulli|multinomial|^normal|^uniform")


class TracedFlow(NamedTuple):
    """A flow, and the operation behind each of its nodes."""

    flow: Flow
    operations: Mapping[str, Operation]


class FlowBuilder:
    """Collects operations and the tensors between them, and keeps their names apart.

    Attributes:
        operations: The operation behind each node so far.
        flops: The FLOPs of those that hold matrix products.
    """

    def __init__(self) -> None:
        self.operations: dict[str, Operation] = {}
        self.flops: dict[str, int | None] = {}
        self._nodes: list[FlowNode] = []
        self._tensors: dict[str, TensorInfo] = {}
        self._weights: dict[str, int] = {}
        self._uses = Counter[str]()

    def add_tensor(self, name: str, tensor: TensorInfo, kind: TensorKind = "data") -> str:
        """Add a tensor, and return the name that it gets."""
        name = self._free(name, self._tensors)
        self._tensors[name] = dataclasses.replace(tensor, name=name)
        if kind != "data":
            sizes = [size for size in tensor.shape or () if isinstance(size, int)]
            self._weights[name] = math.prod(sizes) if kind == "parameter" else 0
        return name

    def add_node(
        self,
        operation: Operation,
        inputs: Iterable[str],
        results: Sequence[TensorInfo],
        arguments: Any,
        flops: int | None,
    ) -> FlowNode:
        """Add an operation that reads tensors which were added before. Its ``flops`` are None if they are unknown."""
        op = short_name(operation.op)
        name = self._free(operation.name or op, self.operations)
        labels = [name] if len(results) == 1 else [f"{name}[{index}]" for index in range(len(results))]
        outputs = tuple(map(self.add_tensor, labels, results))
        role = "random" if _RANDOM.search(op) else _ROLES.get(op, "compute")
        self.operations[name] = operation
        if flops != 0:
            self.flops[name] = flops
        settings = _settings(*arguments)
        self._nodes.append(FlowNode(name, op, scopes_of(operation.module), tuple(inputs), outputs, role, settings))
        return self._nodes[-1]

    def finish(self, name: str, outputs: Mapping[str, str], types: Mapping[str, str]) -> TracedFlow:
        """Return the whole. ``outputs`` gives the tensor for each name of an output, and ``types`` each class."""
        operations = self.operations
        made = {tensor for node in self._nodes for tensor in node.outputs}
        new = {old: name for name, old in outputs.items() if old in made and name not in self._tensors}

        def renamed(tensors: Iterable[str]) -> tuple[str, ...]:
            return tuple(new.get(tensor, tensor) for tensor in tensors)

        tensors = (dataclasses.replace(item, name=new.get(old, old)) for old, item in self._tensors.items())
        flow = Flow(
            name=name,
            nodes=[
                dataclasses.replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs))
                for node in self._nodes
            ],
            tensors={item.name: item for item in tensors},
            weights=self._weights,
            inputs=tuple(name for name in self._tensors if name not in made and name not in self._weights),
            outputs=renamed(outputs.values()),
            types=types,
            flops=self.flops,
            stack_of=functools.partial(_stack_of, operations),
        )
        return TracedFlow(flow, operations)

    def _free(self, wanted: str, taken: Mapping[str, object]) -> str:
        name = wanted
        while name in taken:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        return name


def _stack_of(operations: Mapping[str, Operation], node: str) -> Sequence[SourceLine]:
    return operations[node].stack


def _settings(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Write the arguments that are numbers, text, or lists of numbers."""

    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)

    return " ".join(reprlib.repr(value) for value in (*args, *kwargs.values()) if is_plain(value))
