"""The edit that converts a graph to half precision, and the casts that it inserts."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import field

import numpy as np
import onnx_ir as ir

from workbench import jobs
from workbench.display import count
from workbench.edits.arguments.types import DType, Names
from workbench.edits.builder.wiring import graph_of
from workbench.edits.edit import Edit, edit
from workbench.edits.opsets import InlineFunctions
from workbench.edits.precision.constants import Limits, loss_of, to_half
from workbench.edits.precision.exact_nodes import exact_inputs
from workbench.edits.precision.plan import FOLLOW_READERS, FULL, TAKE_ANY_TYPE, HalfPlan, Slots
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft
from workbench.graphs.formats.dtypes import onnx_type, short_name
from workbench.graphs.operators import constant_of, opset_of, schema_of
from workbench.graphs.provenance import inherit_origin
from workbench.graphs.queries import select
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes, all_values, nodes_in, subgraphs_of
from workbench.number_formats import BF16, HALF_FORMATS

_KEPT = "workbench.kept"  # a mark in a node's metadata survives the inlining of functions, unlike its name

_Use = tuple[ir.Node, int]


@edit
class ConvertPrecision(Edit):
    """Convert the fp32 nodes and their weights to ``float16`` or ``bfloat16``. Local functions are inlined.

    Attributes:
        dtype: The half-precision type.
        keep: The nodes that stay in fp32, beside those that compute sizes, indices and positions.
        keep_io_types: Leave the inputs and outputs in fp32.
    """

    dtype: DType = "float16"
    keep: Names = field(default=(), kw_only=True)
    keep_io_types: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype not in HALF_FORMATS:
            raise EditError(f"Half precision is float16 or bfloat16, not {self.dtype}.", code="bad-edit-argument")

    def __str__(self) -> str:
        title = f"Convert to {HALF_FORMATS[self.dtype].short}"
        if not self.keep:
            return title
        kept = listing(self.keep) if len(self.keep) < 4 else count(len(self.keep), "node")
        return f"{title}, keeping {kept} in fp32"

    def _change(self, draft: Draft) -> None:
        kept = self._prepare(draft)
        _Conversion(draft, onnx_type(self.dtype)).run(kept, convert_io=not self.keep_io_types)

    def _prepare(self, draft: Draft) -> set[ir.Node]:
        """Make the model ready for conversion, and return the nodes to keep in fp32."""
        model = draft.model
        oldest = HALF_FORMATS[self.dtype].cast_opset
        if opset_of(model) < oldest:
            raise EditError(
                f"{self.dtype} needs opset {oldest} or later; use ConvertOpset first.", code="unknown-operator"
            )
        # A query that matches nothing yet may name a node that inlining will make.
        later = [query for query in self.keep if model.functions and not _names_something(draft, query)]
        for query in self.keep:
            if query not in later:
                for node in draft.nodes(query):
                    node.metadata_props[_KEPT] = "1"
        make_ready(draft)
        kept = {node for node in all_nodes(model) if node.metadata_props.pop(_KEPT, None)}
        kept.update(node for query in later for node in draft.nodes(query))
        return kept | {inner for node in kept for body in subgraphs_of(node) for inner in nodes_in(body)}


def _names_something(draft: Draft, query: str) -> bool:
    return bool(draft.node_named(query) or select(draft.model, query, ("name",)))


def make_ready(draft: Draft) -> None:
    """Prepare a model for a change of precision: inline its functions, and annotate each tensor's real type."""
    model = draft.model
    if model.functions:
        draft.remark(
            "The local functions were inlined, so that each call can have its own precision.", code="functions-inlined"
        )
        draft.apply(InlineFunctions())
    draft.sort()
    if not draft.shapes_were_fresh:
        SymbolicShapeInference.of(model, trust_names=True).annotate()
    fill_in_shapes(model)
    inference = SymbolicShapeInference.of(model)
    for value in all_values(model):
        dtype = inference[value].dtype
        if dtype is not None and dtype != value.dtype:
            value.type = ir.TensorType(dtype)
    draft.shapes_are_fresh = True


class _Conversion:
    """Converts a draft. It first chooses the nodes to convert, then adds at most one cast or copy per tensor."""

    def __init__(self, draft: Draft, dtype: ir.DataType) -> None:
        self._draft = draft
        self._dtype = dtype
        self._short = short_name(dtype)
        self._limits = Limits.of(dtype)
        self._slots: dict[ir.Node, Slots] = {}
        self._converted_io: set[ir.Value] = set()  # the model's inputs and outputs that are converted too
        self._flushed: dict[str, int] = {}

    def run(self, kept: Collection[ir.Node], *, convert_io: bool) -> None:
        model = self._draft.model
        plan = HalfPlan(model, self._dtype)
        self._slots = {node: slots for node, slots in plan.slots.items() if node not in kept}
        if convert_io:
            interface = (*model.graph.inputs, *model.graph.outputs)
            self._converted_io = {value for value in interface if _is_full(value) and not _is_exact(value, plan.exact)}
        for node in reversed(list(all_nodes(model))):
            if node.op_type in FOLLOW_READERS and not (node.domain or node in kept or node in plan.exact):
                self._follow_readers(node)
        for value in dict.fromkeys(filter(_is_full, list(all_values(model)))):
            jobs.stop_if_cancelled()
            self._convert(value)
        for node in self._slots:
            if node.op_type == "Pad":
                self._clamp_padding(node)
        self._remark_on_result(plan, kept)

    def _clamp_padding(self, pad: ir.Node) -> None:
        filling = pad.attributes.get_float("value", 0.0)
        if abs(filling) > self._limits.most:
            fitted = self._to_half(ir.tensor(np.float32(filling)), "Its value", pad)
            pad.attributes["value"] = ir.AttrFloat32("value", float(fitted.numpy()))

    def _readers(self, value: ir.Value) -> tuple[list[_Use], list[_Use]]:
        """Return the uses of a value that need half precision, and those that need fp32."""
        half: list[_Use] = []
        full: list[_Use] = []
        for node, place in value.uses():
            if not node.domain and node.op_type in TAKE_ANY_TYPE:
                continue
            if node in self._slots and place in self._slots[node].inputs:
                half.append((node, place))
            else:
                full.append((node, place))
        return half, full

    def _is_full_output(self, value: ir.Value) -> bool:
        return value.is_graph_output() and value not in self._converted_io

    def _follow_readers(self, node: ir.Node) -> None:
        """Make a Cast or ConstantOfShape produce half precision, unless something needs its output in fp32."""
        (value,) = node.outputs
        _, full_uses = self._readers(value)
        feeds_other_cast = any(reader.op_type == "Cast" and reader not in self._slots for reader in value.consumers())
        if not _is_full(value) or full_uses or feeds_other_cast or self._is_full_output(value):
            return
        if node.op_type == "Cast":
            self._remark_on_integer_overflow(node)
        schema = schema_of(node.op_type, "", opset_of(self._draft.model))
        if schema is None or f"tensor({self._dtype.name.lower()})" not in schema.outputs[0].types:
            return
        self._slots[node] = Slots(outputs=[0])
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", self._dtype)
        else:
            filling = node.attributes.get_tensor("value") or ir.tensor(np.zeros(1, np.float32))
            node.attributes["value"] = ir.AttrTensor("value", self._to_half(filling, value.name, node))

    def _remark_on_integer_overflow(self, cast: ir.Node) -> None:
        value = cast.inputs[0]
        source = constant_of(self._draft.model, value)
        if value is None or source is None:
            return
        if source.dtype.is_integer() and loss_of(source, self._limits).clamped:
            message = f"{value.name} overflows {self._short}."
            self._draft.remark(message, cast, "Keep its readers in fp32.", code="constant-overflow")

    def _convert(self, value: ir.Value) -> None:
        half, full = self._readers(value)
        tensor = constant_of(self._draft.model, value)
        is_converted_io = value in self._converted_io
        if tensor is not None and not is_converted_io:
            if half:
                self._convert_constant(value, tensor, half)
        elif self._is_made_in_half(value):
            value.type = ir.TensorType(self._dtype)
            if value.const_value is not None and value.is_initializer():
                value.const_value = self._to_half(value.const_value, value.name, None)
            if full or self._is_full_output(value):
                self._cast(value, FULL, full, as_output=self._is_full_output(value))
        elif half or is_converted_io:
            self._cast(value, self._dtype, half, as_output=is_converted_io)

    def _is_made_in_half(self, value: ir.Value) -> bool:
        producer = value.producer()
        if producer is None:
            return value in self._converted_io
        return producer in self._slots and value.index() in self._slots[producer].outputs

    def _cast(self, value: ir.Value, dtype: ir.DataType, uses: list[_Use], *, as_output: bool) -> None:
        """Cast a value for some of its uses. With ``as_output``, the cast also replaces it as a graph output."""
        graph = graph_of(value)
        producer = value.producer()
        name = value.name
        result = ir.Value(type=ir.TensorType(dtype), shape=value.shape)
        if as_output:
            value.name = self._draft.tensor_names.like(f"{name}_{short_name(value.dtype or FULL)}")
            result.name = name
            graph.outputs[:] = [result if output is value else output for output in graph.outputs]
        else:
            result.name = self._draft.tensor_names.like(f"{name}_{short_name(dtype)}")
        node_name = self._draft.node_names.like(f"{name}_to_{short_name(dtype)}")
        cast = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=node_name)
        if producer:
            producer.append(cast)
            inherit_origin([cast], producer)
        else:
            graph.insert_before(graph[0], cast)
            if uses:
                inherit_origin([cast], uses[0][0])
        for node, place in uses:
            node.replace_input_with(place, result)

    def _convert_constant(self, value: ir.Value, tensor: ir.TensorProtocol, half: list[_Use]) -> None:
        """Convert a constant in place, or make a converted copy if it is needed in fp32 too."""
        producer = value.producer()
        graph = graph_of(value)
        data_uses = [use for use in value.uses() if use.node.op_type not in ("Shape", "Size")]
        if len(half) < len(data_uses) or value.is_graph_output():
            value = ir.Value(name=self._draft.tensor_names.like(f"{value.name}_{self._short}"), shape=value.shape)
            for node, place in half:
                node.replace_input_with(place, value)
        value.type = ir.TensorType(self._dtype)
        stored = self._to_half(tensor, value.name, half[0][0])
        if producer is None:
            value.const_value = stored
            graph.initializers[value.name or ""] = value
        elif value.producer() is producer:
            value.const_value = None
            producer.attributes.clear()
            producer.attributes["value"] = ir.AttrTensor("value", stored)
        else:
            name = self._draft.node_names.like(f"{producer.name}_{self._short}")
            copy = ir.node("Constant", [], {"value": stored}, outputs=[value], name=name)
            producer.append(copy)
            inherit_origin([copy], producer)

    def _to_half(self, tensor: ir.TensorProtocol, name: str | None, reader: ir.Node | None) -> ir.TensorProtocol:
        limits = self._limits
        loss = loss_of(tensor, limits)
        fix = "Keep this node in fp32 if that matters."
        if loss.clamped:
            message = f"{name} reaches {loss.peak:.3g}; {count(loss.clamped, 'value')} clamped to ±{limits.most:.5g}."
            self._draft.remark(message, reader, fix, code="constant-overflow")
        elif loss.vanishes:
            message = f"{name} is {loss.peak:.3g}, which is zero in {self._short}; raised to {limits.least:.2g}."
            self._draft.remark(message, reader, fix, code="constant-underflow")
        if loss.flushed and not loss.vanishes:
            self._flushed[name or ""] = loss.flushed
        return to_half(tensor, self._dtype, loss, name)

    def _remark_on_result(self, plan: HalfPlan, kept: Collection[ir.Node]) -> None:
        remark = self._draft.remark
        if self._flushed:
            total = count(sum(self._flushed.values()), "value")
            names = sorted(self._flushed, key=lambda name: -self._flushed[name])
            message = f"{total} below {self._limits.least / 2:.1g} flushed to zero, in {listing(names, 3)}."
            remark(message, code="constant-underflow")
        lacking = [node for node in plan.lacking if node not in kept]
        if lacking:
            operators = listing(dict.fromkeys(node.op_type for node in lacking))
            message = f"{count(len(lacking), 'node')} left in fp32: no {self._short} form of {operators} at this opset."
            fix = None
            if self._dtype == onnx_type(BF16.name) and opset_of(self._draft.model) < 22:
                fix = "Most operators take bf16 from opset 22; use ConvertOpset first."
            remark(message, lacking[0], fix, code="no-half-form")
        if not plan.slots and not plan.fixed:
            remark("The graph has no fp32 nodes to convert.", code="no-match")


def _is_full(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype == FULL


def _is_exact(value: ir.Value, exact: Collection[ir.Node]) -> bool:
    is_read = any(node in exact or place in exact_inputs(node) for node, place in value.uses())
    return is_read or value.producer() in exact
