"""Watching what the layers read, in a fixed amount of memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.wiring import add_node
from workbench.edits.quantization.layers import Layer
from workbench.graphs.draft import Change, Draft
from workbench.inputs.tensors import Array, Arrays

Place = tuple[str, int]  # a tensor's name, and the axis of its channels

_SAMPLE_ELEMENTS = 30_000_000  # of all activations together
_FEWEST_ROWS, _MOST_ROWS = 128, 4096


class Activation:
    """The range and the mean of each channel, and a uniform sample of rows with a value for each channel.

    Attributes:
        range: The lowest and the highest value of each channel.
        even_range: The same in every other batch, from the first on.
        is_odd: Whether each row of the sample is from one of the other batches.
    """

    def __init__(self, axis: int, channels: int, most_rows: int) -> None:
        self.range = self.even_range = np.repeat(np.array([[np.inf], [-np.inf]], np.float32), channels, 1)
        self.is_odd = np.zeros(0, bool)
        self._batches = 0
        self.sample = np.zeros((0, channels), np.float32)
        self.rows = 0
        self._axis = axis
        self._most_rows = most_rows
        self._sum = np.zeros(channels)
        self._tickets = np.zeros(0)  # the rows with the lowest are kept, so the sample is in random order
        self._random = np.random.default_rng(0)

    @property
    def mean(self) -> Array:
        return np.asarray(self._sum / max(self.rows, 1), np.float32)

    @property
    def is_finite(self) -> bool:
        """Whether it has had values, and only finite ones."""
        return bool(self.rows and np.isfinite(self._sum).all())

    def add(self, values: Array) -> None:
        """Take in one batch."""
        if not values.size:
            return
        channels = self.range.shape[1]
        grid = values.reshape(len(values), channels, -1) if self._axis == 1 else values.reshape(-1, channels, 1)
        is_odd, self._batches = self._batches % 2 == 1, self._batches + 1
        ends = np.stack([grid.min((0, 2)), grid.max((0, 2))])
        self.range = _joined(self.range, ends)
        self.even_range = self.even_range if is_odd else _joined(self.even_range, ends)
        self._sum += grid.sum((0, 2), np.float64)
        tickets = self._random.random(values.size // channels)
        self.rows += len(tickets)
        drawn = np.argpartition(tickets, min(self._most_rows, len(tickets) - 1))[: self._most_rows]
        items, places = np.divmod(drawn, grid.shape[2])
        tickets = np.concatenate([self._tickets, tickets[drawn]])
        kept = np.argsort(tickets)[: self._most_rows]
        self._tickets, self.sample = tickets[kept], np.concatenate([self.sample, grid[items, :, places]])[kept]
        self.is_odd = np.concatenate([self.is_odd, np.full(len(drawn), is_odd)])[kept]


def _joined(one: Array, other: Array) -> Array:
    return np.stack([np.minimum(one[0], other[0]), np.maximum(one[1], other[1])])


class Watcher(Change):
    """Gives a graph more outputs, and gathers from them the activations at some places and the layers' costs.

    Attributes:
        activations: What was seen at each place.
        multiply_adds: Those of each layer, in all runs.
    """

    def __init__(self, channels: Mapping[Place, int], layers: Collection[Layer]) -> None:
        rows = int(np.clip(_SAMPLE_ELEMENTS // max(sum(channels.values()), 1), _FEWEST_ROWS, _MOST_ROWS))
        self.activations = {place: Activation(place[1], number, rows) for place, number in channels.items()}
        self.multiply_adds = {layer.name: 0 for layer in layers}
        self._layers = layers
        self._outputs: dict[tuple[str, str], str] = {}  # by the operator that shows a tensor, and that tensor

    @property
    def outputs(self) -> Collection[str]:
        """The names of the outputs that it has added."""
        return set(self._outputs.values())

    def add(self, results: Arrays) -> None:
        """Take in the outputs of one run."""
        for (name, _), activation in self.activations.items():
            activation.add(results[self._outputs["Identity", name]])
        for layer in self._layers:
            shapes = (results[self._outputs["Shape", name]] for name in _ends_of(layer))
            self.multiply_adds[layer.name] += layer.multiply_adds(*shapes)

    def _change(self, draft: Draft) -> None:
        wanted = [("Identity", name) for name, _ in self.activations]
        wanted += [("Shape", name) for layer in self._layers for name in _ends_of(layer)]
        for op_type, name in dict.fromkeys(wanted):
            (shown,) = add_node(draft, draft.model.graph, ir.node(op_type, [draft.tensor(name)]), None).outputs
            draft.model.graph.outputs.append(shown)
            self._outputs[op_type, name] = shown.name or ""


def _ends_of(layer: Layer) -> tuple[str, str]:
    return layer.source.name or "", layer.node.outputs[0].name or ""
