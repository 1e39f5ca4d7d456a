"""`ConvertPrecision`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import field

import numpy as np
import onnx_ir as ir

from workbench import jobs
from workbench.display import count
from workbench.edits.arguments.types import DType, Names
from workbench.edits.edit import Edit, edit
from workbench.edits.opsets import InlineFunctions
from workbench.edits.precision.constants import Limits, loss_of, to_half
from workbench.edits.precision.exact_nodes import exact_inputs
from workbench.edits.precision.plan import FOLLOW_READERS, FULL, TAKE_ANY_TYPE, HalfPlan, Slots
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft
from workbench.graphs.dtypes import onnx_type, short_name
from workbench.graphs.operators import constant_of, opset_of, schema_of
from workbench.graphs.provenance import inherit_origin
from workbench.graphs.queries import select
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes, all_values, nodes_in, subgraphs_of
from workbench.number_formats import HALF_FORMATS

_KEPT = "workbench.kept"  # metadata outlives the inlining of functions, and names don't

_Use = tuple[ir.Node, int]


@edit
class ConvertPrecision(Edit):
    """Convert the fp32 nodes and their weights to ``float16`` or ``bfloat16``. Local functions are inlined.

    Attributes:
        dtype: The type.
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
        kept = listing(self.keep) if len(self.keep) < 4 else count(len(self.keep), "node")
        return f"Convert to {HALF_FORMATS[self.dtype].short}" + f", keeping {kept} in fp32" * bool(self.keep)

    def _change(self, draft: Draft) -> None:
        kept = self._prepare(draft)
        _Conversion(draft, onnx_type(self.dtype)).run(kept, convert_ends=not self.keep_io_types)

    def _prepare(self, draft: Draft) -> set[ir.Node]:
        """Make the model ready, and give the nodes to keep."""
        model, oldest = draft.model, HALF_FORMATS[self.dtype].cast_opset
        if opset_of(model) < oldest:
            raise EditError(
                f"{self.dtype} needs opset {oldest} or later; use ConvertOpset first.", code="unknown-operator"
            )
        later = [query for query in self.keep if model.functions and not _names_something(draft, query)]
        for node in (node for query in self.keep if query not in later for node in draft.nodes(query)):
            node.metadata_props[_KEPT] = "1"
        make_ready(draft)
        kept = {node for node in all_nodes(model) if node.metadata_props.pop(_KEPT, None)}
        kept.update(node for query in later for node in draft.nodes(query))
        return kept | {inner for node in kept for body in subgraphs_of(node) for inner in nodes_in(body)}


def _names_something(draft: Draft, query: str) -> bool:
    return bool(draft.node_named(query) or select(draft.model, query, ("name",)))


def make_ready(draft: Draft) -> None:
    """Inline the functions, and give every tensor its true type."""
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
        if (dtype := inference[value].dtype) is not None and dtype != value.dtype:
            value.type = ir.TensorType(dtype)
    draft.shapes_are_fresh = True


class _Conversion:
    """Decides first, from the types as they are, and then gives each tensor at most one twin of the other type."""

    def __init__(self, draft: Draft, dtype: ir.DataType) -> None:
        self._draft, self._dtype = draft, dtype
        self._short, self._limits = short_name(dtype), Limits.of(dtype)
        self._slots: dict[ir.Node, Slots] = {}
        self._ends: set[ir.Value] = set()  # the inputs and outputs that are converted too
        self._flushed: dict[str, int] = {}

    def run(self, kept: Collection[ir.Node], *, convert_ends: bool) -> None:
        model = self._draft.model
        plan = HalfPlan(model, self._dtype)
        self._slots = {node: slots for node, slots in plan.slots.items() if node not in kept}
        if convert_ends:
            ends = (*model.graph.inputs, *model.graph.outputs)
            self._ends = {value for value in ends if _is_full(value) and not _is_exact(value, plan.exact)}
        for node in reversed(list(all_nodes(model))):
            if node.op_type in FOLLOW_READERS and not (node.domain or node in kept or node in plan.exact):
                self._follow_readers(node)
        for value in dict.fromkeys(filter(_is_full, list(all_values(model)))):
            jobs.stop_if_cancelled()
            self._convert(value)
        for node in self._slots:
            if node.op_type == "Pad" and abs(filling := node.attributes.get_float("value", 0.0)) > self._limits.most:
                fitted = self._to_half(ir.tensor(np.float32(filling)), "Its value", node)
                node.attributes["value"] = ir.AttrFloat32("value", float(fitted.numpy()))
        self._sum_up(plan, kept)

    def _readers(self, value: ir.Value) -> tuple[list[_Use], list[_Use]]:
        """Split the uses that mind the type into those in half precision and those in fp32."""
        half, full = list[_Use](), list[_Use]()
        for node, place in value.uses():
            if node.domain or node.op_type not in TAKE_ANY_TYPE:
                (half if place in self._slots.get(node, Slots()).inputs else full).append((node, place))
        return half, full

    def _is_full_result(self, value: ir.Value) -> bool:
        return value.is_graph_output() and value not in self._ends

    def _follow_readers(self, node: ir.Node) -> None:
        (value,) = node.outputs
        casts = [reader for reader in value.consumers() if reader.op_type == "Cast"]
        needs_full = self._readers(value)[1] or self._is_full_result(value) or set(casts) - self._slots.keys()
        if _is_full(value) and not needs_full and self._can_make(node):
            self._slots[node] = Slots(outputs=[0])
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", self._dtype)
            else:
                filling = node.attributes.get_tensor("value") or ir.tensor(np.zeros(1, np.float32))
                node.attributes["value"] = ir.AttrTensor("value", self._to_half(filling, value.name, node))

    def _can_make(self, node: ir.Node) -> bool:
        schema = schema_of(node.op_type, "", opset_of(self._draft.model))
        value = node.inputs[0]
        source = constant_of(self._draft.model, value) if node.op_type == "Cast" else None
        if (
            value is not None
            and source is not None
            and source.dtype.is_integer()
            and loss_of(source, self._limits).clamped
        ):
            self._draft.remark(
                f"{value.name} overflows {self._short}.",
                node,
                "Keep its readers in fp32.",
                code="constant-overflow",
            )
        return schema is not None and f"tensor({self._dtype.name.lower()})" in schema.outputs[0].types

    def _convert(self, value: ir.Value) -> None:
        half, full = self._readers(value)
        maker = value.producer()
        if (tensor := constant_of(self._draft.model, value)) is not None and value not in self._ends:
            if half:
                self._convert_constant(value, tensor, half)
        elif value.index() in self._slots.get(maker, Slots()).outputs if maker else value in self._ends:
            value.type = ir.TensorType(self._dtype)
            if value.const_value is not None and value.is_initializer():
                value.const_value = self._to_half(value.const_value, value.name, None)
            if full or self._is_full_result(value):
                self._cast(value, FULL, full, as_result=self._is_full_result(value))
        elif half or value in self._ends:
            self._cast(value, self._dtype, half, as_result=value in self._ends)

    def _cast(self, value: ir.Value, dtype: ir.DataType, uses: list[_Use], *, as_result: bool) -> None:
        graph, maker, name = value.graph, value.producer(), value.name
        assert graph is not None
        twin = ir.Value(type=ir.TensorType(dtype), shape=value.shape)
        if as_result:
            value.name, twin.name = self._draft.tensor_names.like(f"{name}_{short_name(value.dtype or FULL)}"), name
            graph.outputs[:] = [twin if result is value else result for result in graph.outputs]
        else:
            twin.name = self._draft.tensor_names.like(f"{name}_{short_name(dtype)}")
        node_name = self._draft.node_names.like(f"{name}_to_{short_name(dtype)}")
        cast = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[twin], name=node_name)
        if maker:
            maker.append(cast)
        else:
            graph.insert_before(graph[0], cast)
        inherit_origin([cast], maker or (uses[0][0] if uses else cast))
        for node, place in uses:
            node.replace_input_with(place, twin)

    def _convert_constant(self, value: ir.Value, tensor: ir.TensorProtocol, half: list[_Use]) -> None:
        maker, graph = value.producer(), value.graph
        assert graph is not None
        minding = [use for use in value.uses() if use.node.op_type not in ("Shape", "Size")]
        if len(half) < len(minding) or value.is_graph_output():
            value = ir.Value(name=self._draft.tensor_names.like(f"{value.name}_{self._short}"), shape=value.shape)
            for node, place in half:
                node.replace_input_with(place, value)
        value.type = ir.TensorType(self._dtype)
        stored = self._to_half(tensor, value.name, half[0][0])
        if maker is None:
            value.const_value = stored
            graph.initializers[value.name or ""] = value
        elif value.producer() is maker:
            value.const_value = None
            maker.attributes.clear()
            maker.attributes["value"] = ir.AttrTensor("value", stored)
        else:
            name = self._draft.node_names.like(f"{maker.name}_{self._short}")
            maker.append(twin := ir.node("Constant", [], {"value": stored}, outputs=[value], name=name))
            inherit_origin([twin], maker)

    def _to_half(self, tensor: ir.TensorProtocol, name: str | None, reader: ir.Node | None) -> ir.TensorProtocol:
        loss, limits, fix = loss_of(tensor, self._limits), self._limits, "Keep this node in fp32 if that matters."
        if loss.clamped:
            message = f"{name} reaches {loss.peak:.3g}; {count(loss.clamped, 'value')} clamped to ±{limits.most:.5g}."
            self._draft.remark(message, reader, fix, code="constant-overflow")
        elif loss.vanishes:
            message = f"{name} is {loss.peak:.3g}, which is zero in {self._short}; raised to {limits.least:.2g}."
            self._draft.remark(message, reader, fix, code="constant-underflow")
        if loss.flushed and not loss.vanishes:
            self._flushed[name or ""] = loss.flushed
        return to_half(tensor, self._dtype, loss, name)

    def _sum_up(self, plan: HalfPlan, kept: Collection[ir.Node]) -> None:
        remark = self._draft.remark
        if flushed := self._flushed:
            total, names = count(sum(flushed.values()), "value"), sorted(flushed, key=lambda name: -flushed[name])
            remark(
                f"{total} below {self._limits.least / 2:.1g} flushed to zero, in {listing(names, 3)}.",
                code="constant-underflow",
            )
        if lacking := [node for node in plan.lacking if node not in kept]:
            operators = listing(dict.fromkeys(node.op_type for node in lacking))
            message = f"{count(len(lacking), 'node')} left in fp32: no {self._short} form of {operators} at this opset."
            is_old = self._dtype == ir.DataType.BFLOAT16 and opset_of(self._draft.model) < 22
            remark(
                message,
                lacking[0],
                "Most operators take bf16 from opset 22; use ConvertOpset first." * is_old or None,
                code="no-half-form",
            )
        if not plan.slots and not plan.fixed:
            remark("The graph has no fp32 nodes to convert.", code="no-match")


def _is_full(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype == FULL


def _is_exact(value: ir.Value, exact: Collection[ir.Node]) -> bool:
    is_read = any(node in exact or place in exact_inputs(node) for node, place in value.uses())
    return is_read or value.producer() in exact
