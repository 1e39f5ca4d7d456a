"""The public description of one tensor: its connections, and a weight's values."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.display import card
from workbench.graphs.nodes import describe_value
from workbench.graphs.operators import stored_tensor
from workbench.inputs.tensors import Array, TensorInfo

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Tensor(TensorInfo):
    """An input, a weight or a node's output, and how it is connected.

    Attributes:
        producer: The name of the node that makes it, if one does.
        readers: The names of the nodes that read it.
        is_input: Whether it is an input of the model.
        is_output: Whether it is an output of the model.
    """

    producer: str | None
    readers: tuple[str, ...]
    is_input: bool
    is_output: bool
    _stored: Any = field(repr=False, compare=False)

    @property
    def is_weight(self) -> bool:
        """Whether it is an initializer, or the output of a Constant node."""
        return self._stored is not None

    @property
    def values(self) -> Array | None:
        """A weight's values, read-only."""
        if self._stored is None:
            return None
        array: Array = self._stored.numpy().view()
        array.flags.writeable = False
        return array

    @cached_property
    def statistics(self) -> dict[str, float]:
        """A weight's counts of ``zeros`` and ``non-finite``, and ``min``, ``max``, ``mean``, ``std`` of the finite."""
        values = self.values
        return {} if values is None else statistics_of(values)

    def _repr_html_(self) -> str:
        rows = [[f"{number:.6g}" for number in self.statistics.values()]] if self.statistics else []
        return card(str(self), [f"Read by {', '.join(self.readers[:8]) or 'nothing'}."], list(self.statistics), rows)


def statistics_of(values: Array) -> dict[str, float]:
    """Describe an array of numbers, a part at a time so that no copy of it is made."""
    if values.dtype.kind in "OSUc" or not values.size:
        return {}
    flat = values.reshape(-1)
    parts = []
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK].astype(float)
        chunk = chunk[np.isfinite(chunk)]
        if chunk.size:
            parts.append((chunk.size, chunk.min(), chunk.max(), chunk.mean(), chunk.var(), (chunk == 0).sum()))
    if not parts:
        return {"zeros": 0, "non-finite": flat.size}
    sizes, lows, highs, means, variances, zeros = np.array(parts).T
    mean = float(np.average(means, weights=sizes))
    spread = float(np.average(variances + (means - mean) ** 2, weights=sizes)) ** 0.5
    counts = {"zeros": int(zeros.sum()), "non-finite": flat.size - int(sizes.sum())}
    return {"min": float(lows.min()), "max": float(highs.max()), "mean": mean, "std": spread} | counts


def describe_tensor(model: ir.Model, value: ir.Value) -> Tensor:
    """Describe a value with its connections."""
    info = describe_value(value)
    producer = value.producer()
    in_main_graph = value.graph is model.graph
    is_listed_weight = model.ir_version < 4 and value.is_initializer()  # old files list every weight as an input
    return Tensor(
        info.name,
        info.dtype,
        info.shape,
        producer=producer.name if producer else None,
        readers=tuple(node.name or "" for node in value.consumers()),
        is_input=in_main_graph and value.is_graph_input() and not is_listed_weight,
        is_output=in_main_graph and value.is_graph_output(),
        _stored=stored_tensor(value),
    )
