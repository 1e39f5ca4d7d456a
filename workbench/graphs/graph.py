"""The immutable ONNX graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import onnx
import onnx_ir as ir

from workbench.display import card, count, file_size
from workbench.errors import EditError, InputError, suggest
from workbench.files import StrPath
from workbench.findings import Finding
from workbench.graphs import preview
from workbench.graphs.draft import Draft, Target
from workbench.graphs.io import protos, writer
from workbench.graphs.io.lazy_weights import hold_by_reference
from workbench.graphs.io.sparse import restore_sparse
from workbench.graphs.nodes import Node, describe_node, describe_value
from workbench.graphs.operators import opset_of, stored_tensor
from workbench.graphs.provenance import drop_folders
from workbench.graphs.queries import select
from workbench.graphs.shapes.typical import usual_shapes
from workbench.graphs.tensors import Tensor, describe_tensor
from workbench.graphs.traversal import all_nodes, all_values, named_bodies
from workbench.graphs.validation import validate_draft
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import TensorInfo, format_shape

# Protobuf stops at 2 GiB, and the skeleton needs room too.
_SINGLE_FILE_BYTES = 2_000_000_000


class Change(Protocol):
    """What `Graph.apply` needs of an edit."""

    def _change(self, draft: Draft) -> None: ...


@dataclass(frozen=True)
class GraphMetadata:
    """What a graph hands down to its edits.

    Attributes:
        external_data: Its file had the weights beside it.
        annotated: Its file had the shapes of inner tensors. If not, writing them would inflate it.
        batches: What the export was checked on, the example first.
        former_names: The first name of each renamed input and output, to pair it with the model's.
    """

    external_data: bool = False
    annotated: bool = True
    batches: tuple[Batch, ...] = ()
    former_names: Mapping[str, str] = field(default_factory=dict)


class Graph:
    """An ONNX model that never changes: `apply` returns a new one, which shares its weights.

    Graphs come from `load` and `export`. The constructor is not public.

    Attributes:
        name: What the model is called.
        findings: Remarks from opening it, exporting it, or the edits that made it.
    """

    def __init__(
        self, model: ir.Model, name: str, findings: Iterable[Finding] = (), metadata: GraphMetadata | None = None
    ) -> None:
        self.name = name
        self.findings = tuple(findings)
        self._ir = model
        self._weights = hold_by_reference(model)
        self._metadata = metadata or GraphMetadata()
        self._targets: tuple[Target, ...] = ()  # what the edits that made it asked for by name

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

    @cached_property
    def weights(self) -> tuple[Tensor, ...]:
        """The initializers, and the results of Constant nodes."""
        values = self._values_by_name.values()
        return tuple(describe_tensor(self._ir, value) for value in values if stored_tensor(value) is not None)

    @cached_property
    def bodies(self) -> Mapping[str, tuple[Node, ...]]:
        """The nodes of each If or Loop body, as ``NODE/ATTRIBUTE``, and of each local function, as ``NAME()``."""
        return {name: tuple(map(describe_node, body)) for name, body in named_bodies(self._ir)}

    @property
    def opset(self) -> int:
        """The version of the standard operators."""
        return opset_of(self._ir)

    def node(self, name: str | Node) -> Node:
        """Give the node of that name, or raise InputError with the near ones."""
        return describe_node(self._node(name))

    def tensor(self, name: str | Tensor | TensorInfo) -> Tensor:
        """Give the input, weight or result of that name, or raise InputError with the near ones."""
        name = str(getattr(name, "name", name))
        if name not in self._values_by_name:
            raise InputError(f"No tensor is named {name!r}. {suggest(name, self._values_by_name)}")
        return describe_tensor(self._ir, self._values_by_name[name])

    def find(self, query: str) -> tuple[Node, ...]:
        """Give the nodes whose name, op type, module (or a parent of it) or ``file.py:LINE`` is ``query``.

        ``name:``, ``op:``, ``module:`` or ``source:`` in front picks one of those. Letter case doesn't matter, and
        ``*`` and ``?`` are wildcards.
        """
        return tuple(map(describe_node, select(self._ir, query)))

    def around(self, node: str | Node, *, limit: int = 100) -> tuple[Node, ...]:
        """Give a node and those nearest to it."""
        return tuple(map(describe_node, preview.neighbourhood(self._node(node), limit)))

    @protos.collector_paused()
    def apply(self, *edits: Change) -> Graph:
        """Make the edits as one step, and return the new graph.

        Only validity is checked; `Session.apply` and `compare` tell whether the numbers changed.

        Raises:
            EditError: An edit can't be made, or the result would be invalid.
        """
        draft = self._draft(edits, cautious=False)
        try:
            validate_draft(draft, self._ir)
        except EditError as error:
            if not draft.has_choice:
                raise
            draft = self._draft(edits, cautious=True)
            validate_draft(draft, self._ir)
            draft.remark(f"Only dead nodes were cleaned up, since ONNX objects to more. {error.findings[0].message}")
        metadata = dataclasses.replace(self._metadata, annotated=draft.annotated, former_names=draft.former_names)
        graph = Graph(draft.model, self.name, dict.fromkeys(draft.findings), metadata)
        graph._targets = tuple(dict.fromkeys(draft.targets))
        return graph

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
        if not self._metadata.annotated:
            writer.drop_inferable_shapes(skeleton)
        restore_sparse(skeleton, self._weights)
        if self._weights and (too_large or (self._metadata.external_data if external_data is None else external_data)):
            writer.write_with_weights_file(skeleton, self._weights, path)
        else:
            writer.write_single_file(skeleton, self._weights, path)
        return path

    def preview(self, nodes: Iterable[Node] | None = None) -> bytes:
        """Serialize the graph, or some of its nodes, for a viewer such as Netron: all but the weights' values."""
        shown = self._stripped if nodes is None else preview.part_of(self._stripped, {node.name for node in nodes})
        return bytes(shown.SerializeToString())

    @cached_property
    def _stripped(self) -> onnx.ModelProto:
        return preview.strip(self._skeleton())

    @cached_property
    def _values_by_name(self) -> dict[str, ir.Value]:
        return {value.name or "": value for value in all_values(self._ir)}

    def _node(self, name: str | Node) -> ir.Node:
        name = str(getattr(name, "name", name))
        if name not in self._nodes_by_name:
            raise InputError(f"No node is named {name!r}. {suggest(name, self._nodes_by_name)}")
        return self._nodes_by_name[name]

    @cached_property
    def _nodes_by_name(self) -> dict[str, ir.Node]:
        return {node.name or "": node for node in all_nodes(self._ir)}

    @property
    def _weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self._weights.values())

    def _usual_shapes(self) -> dict[str, tuple[int, ...]]:
        """Give a shape for each input: that of the example where there was one, or else a guess."""
        examples = (batch.renamed(self._metadata.former_names).arrays for batch in self._metadata.batches)
        return usual_shapes(self.inputs, next(examples, {}))

    def _skeleton(self) -> onnx.ModelProto:
        return protos.serialize(self._ir)

    def _draft(self, edits: Sequence[Change], *, cautious: bool) -> Draft:
        metadata = self._metadata
        draft = Draft(self._copy_ir(), dict(metadata.former_names), annotated=metadata.annotated, cautious=cautious)
        for index, edit in enumerate(edits):
            if isinstance(edit, type) or not hasattr(edit, "_change"):
                raise EditError(f"{edit!r} is not an edit; make one like wb.edits.RemoveNode('name').")
            draft.shapes_were_fresh, draft.shapes_are_fresh = draft.shapes_are_fresh or not index, False
            edit._change(draft)
        return draft

    def _copy_ir(self) -> ir.Model:
        model = self._ir.clone()
        for value in all_values(model):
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
