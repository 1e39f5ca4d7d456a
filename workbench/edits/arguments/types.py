"""The types of edits' arguments. Each also accepts text, as typed into a form."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat, PlainValidator

from workbench.edits.arguments.arrays import as_values, dtype_from
from workbench.inputs.parsing import parse_list, parse_literal, split_keywords
from workbench.outlines.block import Block


def _name(given: Any) -> Any:
    """Let a node or a tensor stand for its name."""
    return getattr(given, "name", given)


def _names(given: Any) -> Any:
    if isinstance(given, str):
        return parse_list(given)
    items = [given] if hasattr(given, "name") else given
    if not isinstance(items, list | tuple):
        return items
    groups = (item.nodes if isinstance(item, Block) else [item] for item in items)
    return [name for group in groups for name in group]


def _sizes(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    text = re.sub(r"(?<=\d)\s*[xX×]\s*(?=-?\d)|\s*×\s*|(?<=\w)x(?=\d+(x|$))", ",", given.strip().strip("[]()"))
    return [_size(entry) for entry in re.split(r"[,;\s]+", text) if entry]


def _size(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if re.fullmatch(r"\s*-?\d+\s*", given):
        return int(given)
    if re.fullmatch(r"\s*[-+]?(\d+[.,]\d*|\.\d+|[\d.]+e[-+]?\d+)\s*", given, re.I):
        raise ValueError("a size is a whole number, or a name such as batch")
    return None if given == "?" else given.strip()


def _ratio(given: Any) -> Any:
    above, slash, below = given.partition("/") if isinstance(given, str) else ("", "", "")
    return float(above) / (float(below) or math.nan) if slash else given


def _floats(given: Any) -> Any:
    if isinstance(given, str):
        return [entry for entry in re.split(r"[,;\s]+", given.strip().strip("[]()")) if entry]
    return np.ravel(given).tolist()


def attribute_value(given: Any) -> Any:
    """Convert an attribute's value to a number, text, a list of those, or `Values`."""
    if isinstance(given, np.generic):
        return given.item()
    if isinstance(given, list | tuple):
        return [attribute_value(item) for item in given]
    return given if given is None or isinstance(given, int | float | str) else as_values(given)


def _attributes(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        given = {name: parse_literal(text) for name, text in split_keywords(given)}
    if not isinstance(given, Mapping):
        raise ValueError("it must be a dict such as {'axis': 1}")
    return {str(name): attribute_value(value) for name, value in given.items()}


def _operands(given: Any) -> tuple[Any, ...]:
    if isinstance(given, str):
        given = [parse_literal(entry) for entry in re.findall(r"(?:\[.*?\]+|[^,;\n])+", given) if entry.strip()]
    if not isinstance(given, list | tuple):
        raise ValueError("it must be a list of tensor names and constants")
    return tuple(item if item is None or isinstance(item, str) else as_values(item) for item in map(_name, given))


Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_names)]
Size = Annotated[int | str, BeforeValidator(_size)]
Shape = Annotated[tuple[int | str | None, ...], BeforeValidator(_sizes)]
Numbers = Annotated[tuple[int, ...], BeforeValidator(_sizes)]
Sides = Annotated[
    Numbers, BeforeValidator(lambda given: [given] if type(given) is int else given), Field(min_length=1, max_length=2)
]
Ratio = Annotated[FiniteFloat, BeforeValidator(_ratio)]  # also as in 1/255
Floats = Annotated[tuple[Ratio, ...], BeforeValidator(_floats), Field(min_length=1)]
AnyCase = BeforeValidator(lambda given: given.strip().lower() if isinstance(given, str) else given)
DType = Annotated[str, BeforeValidator(dtype_from)]
ArrayLike = Annotated[Any, PlainValidator(as_values)]
AttributeValue = Annotated[Any, PlainValidator(attribute_value)]
Attributes = Annotated[Any, PlainValidator(_attributes)]
Operands = Annotated[Any, PlainValidator(_operands)]  # tensor names, None for one that is left out, and constants
