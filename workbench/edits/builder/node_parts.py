"""Making nodes and attributes from plain data, with the types that ONNX wants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from workbench.edits.arguments.arrays import Values, as_values
from workbench.edits.builder.wiring import add_node, add_weight, visible_from
from workbench.errors import EditError, suggest
from workbench.graphs.draft import Draft
from workbench.graphs.formats.dtypes import DTYPES
from workbench.graphs.operators import opset_of, schema_of, standard_operators
from workbench.inputs.parsing import dtype_named, parse_literal

Schema = onnx.defs.OpSchema | None
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type")


def operator(draft: Draft, op_type: str, domain: str) -> Schema:
    """Look up an operator, and import its domain. A custom one has no schema."""
    model = draft.model
    if domain:
        version = model.opset_imports.setdefault(domain, 1)
        for function in model.functions.values():
            function.opset_imports.setdefault(domain, version)
        return schema_of(op_type, domain, version)
    opset = opset_of(model)
    schema = schema_of(op_type, "", opset)
    if schema and not schema.deprecated:
        return schema
    known = standard_operators(opset)
    if op_type in standard_operators(onnx.defs.onnx_opset_version()):
        message = f"{op_type} is newer than this model's opset {opset}; use ConvertOpset to raise the opset."
        raise EditError(message, code="unknown-operator")
    near = next((f"Did you mean {name!r}?" for name in known if name.lower() == op_type.lower()), None)
    raise EditError(
        f"ONNX has no operator {op_type!r}. {near or suggest(op_type, known)} A plugin needs a domain.",
        code="unknown-operator",
    )


def fitting_operators(opset: int, inputs: Sequence[ir.Value | None], outputs: int, *, more_inputs: bool) -> list[str]:
    """List the operators that take these inputs (or more, with ``more_inputs``) and have that many outputs."""
    return [
        name
        for name, schema in standard_operators(opset).items()
        if (more_inputs or schema.min_input <= len(inputs))
        and len(inputs) <= schema.max_input
        and schema.min_output <= outputs <= schema.max_output
        and all(_takes(schema, index, value) for index, value in enumerate(inputs))
        and not any(item.type == item.type.GRAPH for item in schema.attributes.values())
    ]


def _takes(schema: onnx.defs.OpSchema, index: int, value: ir.Value | None) -> bool:
    dtype = value.dtype if value is not None and isinstance(value.type, ir.TensorType) else None
    return dtype is None or f"tensor({dtype.name.lower()})" in _parameter(schema, index).types


def _parameter(schema: onnx.defs.OpSchema, index: int) -> Any:
    return schema.inputs[min(index, len(schema.inputs) - 1)]


def make_attributes(schema: Schema, given: Mapping[str, Any]) -> list[ir.Attr]:
    """Make a node's attributes from plain values, leaving out those that are None."""
    return [make_attribute(schema, name, value) for name, value in given.items() if value is not None]


def make_attribute(schema: Schema, name: str, value: Any) -> ir.Attr:
    """Make an attribute of the type that the operator declares, or else of the value's own."""
    if schema is None:
        plain = value.tensor() if isinstance(value, Values) else value
        try:
            return ir.convenience.convert_attribute(name, plain)
        except (TypeError, ValueError) as error:
            raise EditError(
                f"{name} can't be {value!r}: an attribute is a number, text, a list or an array.",
                code="bad-edit-argument",
            ) from error
    if name not in schema.attributes:
        raise EditError(
            f"{schema.name} has no attribute {name!r}. {suggest(name, schema.attributes)}", code="unknown-name"
        )
    kind = kind_of_attribute(schema, name)
    if isinstance(value, str) and kind != ir.AttributeType.STRING:
        as_type = DTYPES.get(dtype_named(value) or value) if name in _TYPE_ATTRIBUTES else None
        value = parse_literal(value) if as_type is None else int(as_type)
    try:
        return ir.Attr(name, kind, _converted(value, kind.name))
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise EditError(
            f"{name} of {schema.name} must be of the type {kind.name}, and {value!r} is not.", code="bad-edit-argument"
        ) from error


def kind_of_attribute(schema: onnx.defs.OpSchema, name: str) -> ir.AttributeType:
    """Return the type that an operator declares for an attribute."""
    return ir.AttributeType(schema.attributes[name].type.value)  # type: ignore[attr-defined]


def _converted(value: Any, kind: str) -> Any:
    if kind == "TENSOR":
        return as_values(value).tensor()
    if isinstance(value, Values):
        value = value.array.tolist()
    if kind.endswith("S"):
        items = value if isinstance(value, list | tuple) else [value]
        return [_converted(item, kind[:-1]) for item in items]
    converted = {"INT": int, "FLOAT": float, "STRING": str}[kind](value)
    if isinstance(value, str) != (kind == "STRING"):
        raise TypeError(value)
    if kind == "INT" and (not isinstance(value, int) or abs(value) >= 2**64):
        raise TypeError(value)
    return converted


def make_inputs(
    draft: Draft, graph: ir.Graph, schema: Schema, operands: Sequence[Any], near: ir.Node | None
) -> list[ir.Value | None]:
    """Return a node's inputs for some operands: names are looked up, and constants become weights."""
    found = [visible_from(draft, graph, item, near) if isinstance(item, str) else item for item in operands]
    for index, item in enumerate(found):
        if isinstance(item, Values):
            partner = _partner(schema, index, found)
            tensor = item.tensor(partner.dtype if partner else _only_type(schema, index))
            found[index] = add_weight(draft, graph, draft.tensor_names.like("constant"), tensor, near)
            if partner and partner.dtype is None and schema_of("CastLike", "", opset_of(draft.model)):
                cast = ir.node("CastLike", [found[index], partner])  # a function's types depend on its caller
                found[index] = add_node(draft, graph, cast, near).outputs[0]
    return found


def _partner(schema: Schema, index: int, operands: Sequence[Any]) -> ir.Value | None:
    """Return a tensor among the operands whose type the one at ``index`` must have."""
    if schema is None or not schema.inputs:
        return None
    kind = _parameter(schema, index).type_str
    alike = (item for at, item in enumerate(operands) if _parameter(schema, at).type_str == kind)
    return next((item for item in alike if isinstance(item, ir.Value)), None)


def _only_type(schema: Schema, index: int) -> ir.DataType | None:
    if schema is None or not schema.inputs:
        return None
    only, *others = _parameter(schema, index).types
    return None if others else ir.DataType.__members__.get(only.removeprefix("tensor(").rstrip(")").upper())
