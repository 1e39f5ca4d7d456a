"""The immutable ONNX graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import onnx
import onnx_ir as ir

from workbench.display import card, count, file_size
from workbench.errors import EditError, InputError
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.graphs.draft import Change, Draft, Target
from workbench.graphs.formats.quantization import quantized_formats
from workbench.graphs.frozen_model import FrozenModel
from workbench.graphs.io import preview, protos, writer
from workbench.graphs.io.onnx_outputs import onnx_outputs
from workbench.graphs.io.sparse import restore_sparse
from workbench.graphs.nodes import Node, describe_node, describe_value
from workbench.graphs.operators import opset_of, stored_tensor
from workbench.graphs.outlining.onnx_flow import onnx_flow
from workbench.graphs.processing.record import steps_text
from workbench.graphs.provenance import drop_folders
from workbench.graphs.queries import select
from workbench.graphs.shapes.typical import usual_shapes
from workbench.graphs.tensors import Tensor, describe_tensor
from workbench.graphs.traversal import all_nodes, all_values, named_bodies
from workbench.graphs.validation import validate_draft
from workbench.inputs.axis_limits import AxisLimits
from workbench.inputs.batches import Batch
from workbench.inputs.processor import Processor
from workbench.inputs.tensors import TensorInfo, format_shape
from workbench.number_formats import precision_label
from workbench.outlines.block import Block
from workbench.outlines.modules import outline_of
from workbench.saving.rule import Output
from workbench.saving.transaction import saving

# Protobuf stops at 2 GiB, and the skeleton needs room too.
_SINGLE_FILE_BYTES = 2_000_000_000
UNVERIFIED_KEY = "onnx-workbench.unverified"  # in an ONNX model's metadata
NOT_VERIFIED = Finding(
    "export",
    "This graph was exported without a check, so it may not compute what the model does.",
    fix="Export it again with the check.",
    code="not-verified",
)


@dataclass(frozen=True)
class GraphMetadata:
    """What is known about a graph besides its ONNX model. Edited graphs inherit it.

    Attributes:
        external_data: Its file had the weights in a second file.
        annotated: Its file declared the shapes of inner tensors. If not, writing them would inflate it.
        batches: The inputs that the export was checked on, the example first.
        former_names: The original name of each renamed input and output, which pairs it with the model's.
        parts: The models that were joined to it, by the keys that its steps of processing have for them.
        processor: What the library of the exported model makes its inputs with.
        targets: The nodes and tensors that the last edits asked for by name. This is not inherited.
        made_for: The node that each node of the last edits was made for, both by name. Nor is this.
    """

    external_data: bool = False
    annotated: bool = True
    batches: tuple[Batch, ...] = ()
    former_names: Mapping[str, str] = field(default_factory=dict)
    parts: Mapping[str, object] = field(default_factory=dict)
    processor: Processor | None = None
    targets: tuple[Target, ...] = ()
    made_for: Mapping[str, str] = field(default_factory=dict)

    @property
    def renamed_batches(self) -> list[Batch]:
        """The batches, under the names that the inputs have now."""
        return [batch.renamed(self.former_names) for batch in self.batches]


class Graph:
    """An ONNX model that never changes: `apply` returns a new one, which shares its weights.

    Graphs come from `load` and `export`. The constructor is not public.

    Attributes:
        name: What the model is called.
        findings: Remarks from opening it, exporting it, or the edits that made it.
    """

    def __init__(
        self,
        model: ir.Model | FrozenModel,
        name: str,
        findings: Iterable[Finding] = (),
        metadata: GraphMetadata | None = None,
    ) -> None:
        self.name: Final = name
        self.findings: Final = tuple(findings)
        self._frozen: Final = model if isinstance(model, FrozenModel) else FrozenModel(model)
        self._metadata: Final = metadata or GraphMetadata()
        # Checking a step reads these of every earlier graph, which must not unpack them all.
        self._inputs: Final = _required_inputs(self._frozen.model)
        self._outputs: Final = tuple(map(describe_value, self._frozen.model.graph.outputs))
        self._processing: Final = steps_text(self._frozen.model)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every node in order, including those in If and Loop subgraphs and in local functions."""
        return self._frozen.lookup(_described_nodes)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that a caller must give. Those with a default value are left out."""
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The outputs."""
        return self._outputs

    @property
    def weights(self) -> tuple[Tensor, ...]:
        """The initializers, and the outputs of Constant nodes."""
        return self._frozen.lookup(_described_weights)

    @property
    def bodies(self) -> Mapping[str, tuple[Node, ...]]:
        """The nodes of each If or Loop body, as ``NODE/ATTRIBUTE``, and of each local function, as ``NAME()``."""
        return self._frozen.lookup(_described_bodies)

    @property
    def opset(self) -> int:
        """The version of the standard operators."""
        return opset_of(self._frozen.model)

    def node(self, name: str | Node) -> Node:
        """Return the node of that name, or raise InputError with similar names."""
        return describe_node(self._frozen.node(_name_of(name)))

    def tensor(self, name: str | Tensor | TensorInfo) -> Tensor:
        """Return the input, weight or node output of that name, or raise InputError with similar names."""
        return describe_tensor(self._frozen.model, self._frozen.value(_name_of(name)))

    def find(self, query: str) -> tuple[Node, ...]:
        """Return the nodes whose name, op type, module (or a parent of it) or ``file.py:LINE`` is ``query``.

        ``name:``, ``op:``, ``module:`` or ``source:`` in front picks one of those. Letter case doesn't matter, and
        ``*`` and ``?`` are wildcards.
        """
        return tuple(map(describe_node, select(self._frozen.model, query)))

    def around(self, node: str | Node, *, limit: int = 100) -> tuple[Node, ...]:
        """Return a node and the nodes nearest to it, at most ``limit`` in all."""
        return tuple(map(describe_node, preview.neighbourhood(self._frozen.node(_name_of(node)), limit)))

    @protos.collector_paused()
    def outline(self) -> Block:
        """Return the graph as a tree of blocks: its modules, its repeats, and groups of the nodes that have neither."""
        outlines = self._frozen.lookup(_outlines)
        shapes = typical_shapes_of(self)
        key = self.name, tuple(shapes.values())
        if key not in outlines:
            outlines[key] = outline_of(onnx_flow(self._frozen, self.name, shapes))
        return outlines[key]

    @protos.collector_paused()
    def apply(self, *edits: Change) -> Graph:
        """Make the edits as one step, and return the new graph.

        Only validity is checked; `Session.apply` and `compare` tell whether the numbers changed.

        Raises:
            EditError: An edit can't be made, or the result would be invalid.
        """
        draft = self._draft(edits, cautious=False)
        try:
            validate_draft(draft, self._frozen.model)
        except EditError as error:
            if not draft.has_choice:
                raise
            draft = self._draft(edits, cautious=True)
            validate_draft(draft, self._frozen.model)
            message = (
                "Only dead nodes (those that no output needs) were removed, because the fully simplified graph "
                "failed ONNX's checks. "
                f"{error.findings[0].message}"
            )
            draft.remark(message, code="cleanup-limited")
        metadata = dataclasses.replace(
            self._metadata,
            annotated=draft.annotated,
            batches=draft.batches,
            former_names=draft.former_names,
            parts={**self._metadata.parts, **draft.parts},
            targets=tuple(dict.fromkeys(draft.targets)),
            made_for=draft.made_for,
        )
        return Graph(FrozenModel(draft.model, may_pack=True), self.name, dict.fromkeys(draft.findings), metadata)

    def save(
        self, path: StrPath, *, external_data: bool | None = None, keep_paths: bool = False, overwrite: bool = False
    ) -> Path:
        """Write an ONNX file, whole or not at all, and return its path.

        Args:
            path: The file. Missing folders are made.
            external_data: Put the weights in ``PATH.data``. By default that is done above 2 GB, and for a graph that
                was opened from such a pair of files.
            keep_paths: Keep the folders of source files, and not just ``file.py:LINE``.
            overwrite: Replace a file that is no ONNX file too, or a ``PATH.data`` that belongs to something else.
        """
        path = as_path(path)
        outputs = graph_outputs(self, path, external_data=external_data)
        skeleton = self._frozen.skeleton()
        if not keep_paths:
            drop_folders(skeleton)
        if not self._metadata.annotated:
            writer.drop_inferable_shapes(skeleton)
        restore_sparse(skeleton, self._frozen.weights)
        with saving(outputs, overwrite=overwrite) as transaction:
            if len(outputs) == 1:
                writer.write_single_file(skeleton, self._frozen.weights, transaction.scratch_for(path))
            else:
                writer.write_with_weights_file(skeleton, self._frozen.weights, transaction, path, outputs[1].path)
        return path

    def preview(self, nodes: Iterable[Node] | None = None) -> bytes:
        """Serialize the graph, or some of its nodes, for a viewer such as Netron: all but the weights' values."""
        stripped = self._frozen.lookup(_stripped)
        shown = stripped if nodes is None else preview.part_of(stripped, {node.name for node in nodes})
        return bytes(shown.SerializeToString())

    def _draft(self, edits: Sequence[Change], *, cautious: bool) -> Draft:
        metadata = self._metadata
        draft = Draft(
            self._frozen.editable_copy(), dict(metadata.former_names), annotated=metadata.annotated, cautious=cautious
        )
        draft.batches = metadata.batches
        for index, edit in enumerate(edits):
            if not isinstance(edit, Change):
                message = f"{edit!r} is not an edit; make one like wb.edits.RemoveNode('name')."
                raise EditError(message, code="wrong-argument-type")
            draft.shapes_were_fresh = index == 0 or draft.shapes_are_fresh
            draft.shapes_are_fresh = False
            draft.apply(edit)
        return draft

    def __repr__(self) -> str:
        return f"<Graph {self.name}: {count(len(self._frozen.nodes), 'node')}>"

    def _repr_html_(self) -> str:
        title = f"ONNX graph {self.name}: {count(len(self._frozen.nodes), 'node')}"
        rows = [
            (role, tensor.name, tensor.dtype, format_shape(tensor.shape))
            for role, tensors in (("input", self.inputs), ("output", self.outputs))
            for tensor in tensors
        ]
        return card(title, self.findings, ("", "name", "type", "shape"), rows) + self.outline()._repr_html_()


def ir_of(graph: Graph) -> FrozenModel:
    """Return the onnx_ir model behind a graph, with its lookups. This is how other folders read a graph."""
    return graph._frozen


def metadata_of(graph: Graph) -> GraphMetadata:
    """Return what is known about a graph besides its ONNX model."""
    return graph._metadata


def processing_of(graph: Graph) -> str:
    """Return the steps that edits have put before and after a graph's model, as `steps_text` writes them."""
    return graph._processing


def precision_of(graph: Graph) -> str:
    """Name the number formats that a graph computes in, as in ``int8 and fp16``."""
    return precision_label(ir_of(graph).float_types, ir_of(graph).lookup(quantized_formats))


def graph_outputs(graph: Graph, path: Path, *, external_data: bool | None = None) -> list[Output]:
    """List the files that `Graph.save` writes."""
    frozen = ir_of(graph)
    too_large = frozen.weight_bytes > _SINGLE_FILE_BYTES
    if too_large and external_data is False:
        raise InputError(f"{file_size(frozen.weight_bytes)} of weights don't fit in one ONNX file.", code="past-limit")
    if external_data is None:
        external_data = too_large or metadata_of(graph).external_data
    return onnx_outputs(path, has_weights_file=external_data and bool(frozen.weights))


def typical_shapes_of(graph: Graph) -> dict[str, tuple[int, ...]]:
    """Return a shape for each input: that of the export's example if there was one, or else a guess."""
    batches = metadata_of(graph).renamed_batches
    return usual_shapes(graph.inputs, batches[0].arrays if batches else {}, limits=axis_limits_of(graph))


def axis_limits_of(graph: Graph) -> AxisLimits:
    """Return the bounds that were stated for a graph's dynamic axes."""
    return AxisLimits.from_metadata(ir_of(graph).model.metadata_props)


def unverified_finding(graph: Graph) -> Finding | None:
    """Return the finding for a graph whose export was not checked. Its edits and its files carry that mark too."""
    return NOT_VERIFIED if UNVERIFIED_KEY in ir_of(graph).model.metadata_props else None


def with_findings(graph: Graph, findings: Iterable[Finding]) -> Graph:
    """Return the same graph with some more findings, which come first."""
    return Graph(ir_of(graph), graph.name, (*findings, *graph.findings), metadata_of(graph))


def _required_inputs(model: ir.Model) -> tuple[TensorInfo, ...]:
    return tuple(describe_value(value) for value in model.graph.inputs if not value.is_initializer())


def _described_nodes(model: ir.Model) -> tuple[Node, ...]:
    return tuple(map(describe_node, all_nodes(model)))


def _described_weights(model: ir.Model) -> tuple[Tensor, ...]:
    values = {value.name: value for value in all_values(model)}.values()
    return tuple(describe_tensor(model, value) for value in values if stored_tensor(value) is not None)


def _described_bodies(model: ir.Model) -> Mapping[str, tuple[Node, ...]]:
    return {name: tuple(map(describe_node, body)) for name, body in named_bodies(model)}


def _outlines(_: ir.Model) -> dict[object, Block]:
    """Make room for a model's outlines. Graphs that share the model may differ in their name and their example."""
    return {}


def _stripped(model: ir.Model) -> onnx.ModelProto:
    return preview.strip(protos.serialize(model))


def _name_of(part: object) -> str:
    return str(getattr(part, "name", part))
