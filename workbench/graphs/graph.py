"""The immutable ONNX graph."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Protocol

import onnx
import onnx_ir as ir

from workbench.display import card, count, file_size
from workbench.errors import EditError, InputError, suggest
from workbench.files import StrPath
from workbench.findings import Finding
from workbench.graphs import preview, saving
from workbench.graphs.naming import name_nodes
from workbench.graphs.nodes import Node, describe_node, describe_value
from workbench.graphs.provenance import drop_folders
from workbench.graphs.sizes import usual_shapes
from workbench.graphs.validity import settle
from workbench.graphs.walking import all_graphs, all_nodes, own_values
from workbench.graphs.weights import hold_by_reference
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import TensorInfo, format_shape

# Protobuf stops at 2 GiB, and the skeleton needs room too.
_SINGLE_FILE_BYTES = 2_000_000_000


class Change(Protocol):
    """What `Graph.apply` needs of an edit."""

    def _change(self, model: ir.Model) -> None: ...


class Graph:
    """An ONNX model that never changes: `apply` returns a new one, which shares its weights.

    Graphs come from `load` and `export`. The constructor is not public.

    Attributes:
        name: What the model is called.
        findings: Remarks from opening or exporting it.
    """

    def __init__(
        self,
        model: ir.Model,
        *,
        name: str,
        findings: Iterable[Finding] = (),
        external_data: bool = False,
        batches: Iterable[Batch] = (),
        former_names: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.findings = tuple(findings)
        self._ir = model
        self._weights = hold_by_reference(model)
        self._external_data = external_data
        self._former_names = former_names or {}  # of renamed inputs and outputs, to pair them with the model's
        self._batches = tuple(batches)  # what the export was checked on, the example first

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node in order, those inside If and Loop bodies and local functions included."""
        return tuple(map(describe_node, all_nodes(self._ir)))

    @cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that a caller must give. Those with a default value are left out."""
        return tuple(describe_value(value) for value in self._ir.graph.inputs if not value.is_initializer())

    @cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The outputs."""
        return tuple(map(describe_value, self._ir.graph.outputs))

    def node(self, name: str) -> Node:
        """Give the node of that name, or raise InputError with the near ones."""
        if name not in self._nodes_by_name:
            raise InputError(f"No node is named {name!r}. {suggest(name, self._nodes_by_name)}")
        return describe_node(self._nodes_by_name[name])

    def find(self, query: str) -> tuple[Node, ...]:
        """Give the nodes whose name, op type, module (or a parent of it) or ``file.py:LINE`` is ``query``.

        Letter case doesn't matter, and ``*`` and ``?`` are wildcards.
        """
        query = query.strip().lower()
        return tuple(
            node
            for node in self.nodes
            if any(label == query or fnmatch.fnmatchcase(label, query) for label in _labels(node))
        )

    def apply(self, *edits: Change) -> Graph:
        """Make the edits as one step, and return the new graph.

        Only validity is checked; `Session.apply` and `compare` tell whether the numbers changed.

        Raises:
            EditError: An edit can't be made, or the result would be invalid.
        """
        model = self._copy_ir()
        for edit in edits:
            if isinstance(edit, type) or not hasattr(edit, "_change"):
                raise EditError(f"{edit!r} is not an edit; make one like wb.edits.RemoveNode('name').")
            edit._change(model)
        name_nodes(model)
        settle(model, self._ir)
        return Graph(
            model,
            name=self.name,
            external_data=self._external_data,
            batches=self._batches,
            former_names=self._former_names,
        )

    def save(self, path: StrPath, *, external_data: bool | None = None, keep_paths: bool = False) -> Path:
        """Write an ONNX file, whole or not at all, and return its path.

        Args:
            path: The file. Missing folders are made.
            external_data: Put the weights in ``PATH.data``. By default that is done above 2 GB, and for a graph that
                was opened from such a pair of files.
            keep_paths: Keep the folders of source files, and not just ``file.py:LINE``.
        """
        path = Path(path).expanduser()
        too_large = self._weight_bytes > _SINGLE_FILE_BYTES
        if too_large and external_data is False:
            raise InputError(f"{file_size(self._weight_bytes)} of weights don't fit in one ONNX file.")
        skeleton = self._skeleton()
        if not keep_paths:
            drop_folders(skeleton)
        if self._weights and (too_large or (self._external_data if external_data is None else external_data)):
            saving.write_with_weights_file(skeleton, self._weights, path)
        else:
            saving.write_single_file(skeleton, self._weights, path)
        return path

    def preview(self) -> bytes:
        """Serialize the graph for a viewer such as Netron: its structure and shapes, without the weights."""
        return preview.without_weights(self._skeleton())

    @cached_property
    def _nodes_by_name(self) -> dict[str, ir.Node]:
        return {node.name or "": node for node in all_nodes(self._ir)}

    @property
    def _weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self._weights.values())

    def _usual_shapes(self) -> dict[str, tuple[int, ...]]:
        """Give a shape for each input: that of the example where there was one, or else a guess."""
        return usual_shapes(
            self.inputs, self._batches[0].also_under(self._former_names).arrays if self._batches else {}
        )

    def _skeleton(self) -> onnx.ModelProto:
        return ir.serde.serialize_model(self._ir)

    def _copy_ir(self) -> ir.Model:
        model = self._ir.clone()
        for graph in all_graphs(model):
            for value in own_values(graph):
                # Clones share their type objects, and setting `value.dtype` writes into those.
                if isinstance(value.type, ir.TensorType):
                    value.type = ir.TensorType(value.type.dtype, denotation=value.type.denotation)
        return model

    def __repr__(self) -> str:
        return f"<Graph {self.name}: {count(len(self._nodes_by_name), 'node')}>"

    def _repr_html_(self) -> str:
        title = f"ONNX graph {self.name}: {count(len(self._nodes_by_name), 'node')}"
        rows = [
            (role, tensor.name, tensor.dtype, format_shape(tensor.shape))
            for role, tensors in (("input", self.inputs), ("output", self.outputs))
            for tensor in tensors
        ]
        return card(title, self.findings, ("", "name", "type", "shape"), rows)


def _labels(node: Node) -> Iterator[str]:
    yield node.name.lower()
    yield node.op_type.lower()
    if node.source:
        yield str(node.source).lower()
    module = (node.module or "").lower()
    while module:
        yield module
        module = module.rpartition(".")[0]
