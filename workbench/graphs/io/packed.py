"""A model in little memory: its skeleton as bytes, in pieces that it shares with the model before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from workbench.graphs.io import protos
from workbench.graphs.io.lazy_weights import Weight, replace_tensors
from workbench.graphs.io.wire import GRAPH, field_header

_LONG_LISTS = ("node", "initializer", "value_info")


@dataclass(frozen=True)
class PackedModel:
    """A serialized skeleton.

    Attributes:
        pieces: Each node, initializer and annotation of the main graph.
        rest: The model without those.
    """

    pieces: tuple[bytes, ...]
    rest: bytes

    @classmethod
    def of(cls, skeleton: onnx.ModelProto, similar: PackedModel | None) -> PackedModel:
        """Pack a skeleton, and consume it. What it has in common with a ``similar`` model takes no new memory."""
        known = {piece: piece for piece in (*similar.pieces, similar.rest)} if similar else {}
        pieces = []
        for name in _LONG_LISTS:
            number = onnx.GraphProto.DESCRIPTOR.fields_by_name[name].number
            for item in getattr(skeleton.graph, name):
                data = item.SerializeToString()
                piece = field_header(number, len(data)) + data
                pieces.append(known.get(piece, piece))
            skeleton.graph.ClearField(name)
        rest = skeleton.SerializeToString()
        return cls(tuple(pieces), known.get(rest, rest))

    def skeleton(self) -> onnx.ModelProto:
        """Parse the skeleton. Protobuf merges the two parts of the graph."""
        lists = b"".join(self.pieces)
        return onnx.load_model_from_string(self.rest + field_header(GRAPH, len(lists)) + lists)

    def unpack(self, weights: Mapping[str, Weight]) -> ir.Model:
        """Make the model again, with the weights that its skeleton refers to."""
        with protos.collector_paused():
            model = protos.deserialize(self.skeleton())
        replace_tensors(model, lambda tensor: weights.get(str(getattr(tensor, "location", "")), tensor))
        return model
