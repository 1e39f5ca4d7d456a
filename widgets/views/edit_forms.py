"""Which edits suit a selection, and what each asks for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import workbench as wb
from workbench import exploring
from workbench.number_formats import FP32, HALF_FORMATS, INPUT_FORMATS

from .form_fields import Choices, Field, Form, asks
from .processing_forms import forms_at, processing_forms

_MOST_CHOICES = 300
_NAME = Field("name", "New name")
_ATTRIBUTES = Field("attributes", "Attributes", "axis=1, mode='linear'", optional=True)
_DOMAIN = Field("domain", "Domain", "only for a plugin, such as trt.plugins", optional=True)
_VALUES = Field("values", "Values", "0.5, or [1, 2, 3], or a .npy file")
_DTYPE = Field(
    "dtype", "Type", choices=[(name, name) for name in sorted(INPUT_FORMATS, key=lambda name: name != FP32.name)]
)
_SHAPE = Field("shape", "Shape", "batch, 3, 224, 224")
_PRECISION_FIELDS = (
    Field("dtype", "Type", choices=[(name, name) for name in HALF_FORMATS]),
    Field("keep", "Keep in fp32", "names, op:Softmax, module:norm", optional=True),
    Field("keep_io_types", "Inputs and outputs", choices=[("stay fp32", True), ("are converted", False)]),
)
_CODE = "my_rules.py:name, which is run"


def forms_for(graph_map: exploring.GraphMap, selection: exploring.Selection) -> list[Form]:
    """List the edits of the selection, and then those of the whole graph."""
    graph = graph_map.graph
    assert graph is not None
    makers = {"node": _node_forms, "tensor": _tensor_forms}
    if not selection:
        return list(_graph_forms(graph))
    kind, name = selection
    own = makers[kind](graph, name) if kind in makers else _group_forms(graph_map, selection)
    return [*own, *_graph_forms(graph)]


def _named(names: Sequence[str]) -> Choices:
    return [(name, name) for name in names[:_MOST_CHOICES]]


def _group_forms(graph_map: exploring.GraphMap, selection: exploring.Selection) -> Iterator[Form]:
    kind, name = exploring.parts_of(selection)
    queries = graph_map.queries_for(selection)
    ends = graph_map.data_ends(graph_map.blocks[name]) if kind == "block" else {}
    if ends.get("outputs"):
        yield Form("Cut out this block", wb.edits.Extract, ends)
    if len(queries) == 1:
        yield from _query_forms(queries[0])
    fields = asks(*(item for item in _PRECISION_FIELDS if item.argument != "keep"))
    yield Form("Keep in fp32, convert the rest", wb.edits.ConvertPrecision, {"keep": queries}, fields)


def _query_forms(query: str) -> Iterator[Form]:
    yield Form("Remove these nodes", wb.edits.RemoveNode, {"node": query})
    yield _replacing("Replace them by one node", query)
    fields = asks(Field("name", "Attribute"), Field("value", "Value"))
    yield Form("Set an attribute of each", wb.edits.SetAttribute, {"node": query}, fields)


def _replacing(label: str, query: str) -> Form:
    inputs = Field("inputs", "Inputs", "as now, or tensors and constants: x, [1, -1]", optional=True)
    fields = asks(Field("op_type", "Operator"), inputs, _ATTRIBUTES, _DOMAIN)
    return Form(label, wb.edits.ReplaceNode, {"node": query}, fields)


def _node_forms(graph: wb.Graph, name: str) -> Iterator[Form]:
    edits = wb.edits
    node = graph.node(name)
    own = {"node": name}
    inputs = [(f"{at}: {tensor.name if tensor else '(left out)'}", at) for at, tensor in enumerate(node.inputs)]
    stand_ins = [("the first that is not a constant", None), *(item for item in inputs if node.inputs[item[1]])]

    def rewiring(given: Mapping[str, Any]) -> Sequence[Field]:
        tensors = edits.RewireInput.choices(graph, name, given.get("index", 0))[:_MOST_CHOICES]
        choices = [(str(tensor), tensor.name) for tensor in tensors]
        positions = list(inputs)
        if edits.RewireInput.choices(graph, name, len(inputs)):
            positions.append((f"{len(inputs)}: (one more)", len(inputs)))
        return Field("index", "Input", choices=positions), Field("tensor", "Read from", choices=choices)

    def setting(given: Mapping[str, Any]) -> Sequence[Field]:
        names = edits.SetAttribute.choices(graph, name)
        value = node.attributes.get(given.get("name") or next(iter(names), ""), "")
        which = Field("name", "Attribute", suggestions=names, choices=None if node.domain else _named(names))
        return which, Field("value", "Value", text=str(value))

    def changing(_: object) -> Sequence[Field]:
        return [Field("op_type", "Operator", choices=_named(edits.ChangeOp.choices(graph, name)))]

    keeping = [Field("keep_input", "Pass on", choices=stand_ins, optional=True)] if len(stand_ins) > 2 else []
    yield Form("Remove node", edits.RemoveNode, own, asks(*keeping))
    if inputs:
        yield Form("Rewire an input", edits.RewireInput, own, rewiring)
    if node.domain or edits.SetAttribute.choices(graph, name):
        yield Form("Set an attribute", edits.SetAttribute, own, setting)
    if node.attributes:
        which = Field("name", "Attribute", choices=_named(list(node.attributes)))
        yield Form("Remove an attribute", edits.SetAttribute, own | {"value": None}, asks(which))
    yield Form("Change the operator", edits.ChangeOp, own, changing)
    yield _replacing("Replace node", name)
    yield Form("Rename node", edits.RenameNode, own, asks(_NAME))


def _tensor_forms(graph: wb.Graph, name: str) -> Iterator[Form]:
    edits = wb.edits
    tensor = graph.tensor(name)
    readers = [("all that read it", None), *_named(tensor.readers)]
    has_several_uses = len(tensor.readers) + tensor.is_output > 1
    reader = [Field("reader", "For", choices=readers, optional=True)] if has_several_uses else []
    producer = graph.node(tensor.producer) if tensor.producer else None

    def inserting(_: object) -> Sequence[Field]:
        inputs = Field("inputs", "More inputs", "tensors and constants: x, 0.5, [1, -1]", optional=True)
        return (
            Field("op_type", "Operator", choices=_named(edits.InsertNode.choices(graph, name))),
            inputs,
            _ATTRIBUTES,
            *reader,
        )

    if tensor.is_weight:
        own = {"weight": name}
        perm = Field("perm", "Order of axes", "reversed, or 0, 2, 1", optional=True)
        yield Form("Set the values", edits.SetWeight, own, asks(_VALUES, *reader))
        yield Form("Scale", edits.ScaleWeight, own, asks(Field("factor", "Factor"), *reader))
        yield Form("Transpose", edits.TransposeWeight, own, asks(perm, *reader))
        yield Form("Reshape", edits.ReshapeWeight, own, asks(Field("shape", "Shape", "64, -1"), *reader))
    if tensor.is_input:
        yield from _input_forms(tensor)
    yield Form("Insert a node", edits.InsertNode, {"tensor": name}, inserting)
    plugin = asks(Field("op_type", "Operator"), Field("domain", "Domain", "trt.plugins"), _ATTRIBUTES, *reader)
    yield Form("Insert a plugin node", edits.InsertNode, {"tensor": name}, plugin)
    yield Form("Rename tensor", edits.RenameTensor, {"tensor": name}, asks(_NAME))
    if tensor.is_output and len(graph.outputs) > 1:
        yield Form("Remove the output", edits.RemoveOutput, {"name": name})
    if producer and not tensor.is_output:
        yield Form("Make it an output", edits.AddOutput, {"tensor": name})
        yield Form("Cut off what follows", edits.Extract, {"outputs": [name]})
        yield Form("Cut off what comes before", edits.Extract, {"inputs": [name]})
    if not (tensor.is_input or tensor.is_output):
        yield Form("Make it an input", edits.AddInput, {"name": name})
    yield from forms_at(tensor)
    if producer and producer.domain:
        yield Form("Declare its type and shape", edits.DeclareTensor, {"tensor": name}, asks(_DTYPE, _SHAPE))


def _input_forms(tensor: wb.Tensor) -> Iterator[Form]:
    axes = [(f"{axis} (now {size})", axis) for axis, size in enumerate(tensor.shape or ())]
    if axes:
        fields = asks(Field("axis", "Axis", choices=axes), Field("size", "Size", "a number, or a name such as batch"))
        yield Form("Fix or free an axis", wb.edits.SetDimension, {"input": tensor.name}, fields)
    yield Form("Change the type", wb.edits.SetInputType, {"input": tensor.name}, asks(_DTYPE))
    needed = [_VALUES] if tensor.readers and not tensor.is_weight else []
    yield Form("Remove the input", wb.edits.RemoveInput, {"name": tensor.name}, asks(*needed))


def _graph_forms(graph: wb.Graph) -> Iterator[Form]:
    edits = wb.edits
    name = Field("name", "Name")
    boundary = [
        Field(side, side.capitalize(), f"tensor names, or the model's {side}", optional=True)
        for side in ("inputs", "outputs")
    ]
    new_node = (
        Field("op_type", "Operator"),
        Field("inputs", "Inputs", "tensors and constants: x, [1, -1]"),
        Field("outputs", "Results", "names for them"),
    )
    forms: list[tuple[Any, ...]] = [
        ("simplify", edits.Simplify),
        ("simplify attention", edits.SimplifyAttention),
        ("remove dead nodes", edits.RemoveDeadNodes),
        ("fold constants", edits.FoldConstants),
        ("merge duplicates", edits.MergeDuplicates),
        ("repair shapes", edits.RepairShapes),
        ("inline functions", edits.InlineFunctions),
        ("convert the opset", edits.ConvertOpset, Field("opset", "Opset", f"now {graph.opset}")),
        ("convert the precision", edits.ConvertPrecision, *_PRECISION_FIELDS),
        ("apply a fix of the doctor's", edits.ApplyFix, Field("name", "Fix", choices=_named(edits.ApplyFix.choices()))),
        ("cut out a part", edits.Extract, *boundary),
        ("add a node", edits.AddNode, *new_node, _ATTRIBUTES, _DOMAIN),
        ("add a weight", edits.AddWeight, name, _VALUES, _DTYPE),
        ("add an input", edits.AddInput, name, _DTYPE, _SHAPE),
        ("apply a rewrite rule", edits.Rewrite, Field("pattern", "Rule", _CODE)),
        ("apply a function", edits.Transform, Field("function", "Function", _CODE)),
    ]
    for label, edit, *fields in forms:
        yield Form(f"Graph: {label}", edit, {}, asks(*fields), is_for_graph=True)
    yield from processing_forms()
