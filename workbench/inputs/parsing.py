"""Example inputs as people type them: ``1x3x224x224``, ``ids=[1, 16]:int64; image=cat.jpg``."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass
from typing import Any

from workbench.errors import InputError
from workbench.findings import mention
from workbench.logs import ignoring, log_ignored
from workbench.number_formats import INPUT_FORMATS, format_named

MOST_ELEMENTS = 1_000_000_000
_SHAPE = re.compile(
    r"(?:torch\.Size)?[\[(\s]*(?P<sizes>-?\d+(?:(?:\s*[x×*,]\s*|\s+)-?\d+)*)[,\])\s]*(?::\s*(?P<dtype>[\w.]+))?", re.I
)
_ALMOST_A_SHAPE = re.compile(r"[\[(]?\s*(\w*\s*[x×,]\s*)+\d+(\s*[x×,]\s*\w*)*\s*[\])]?|\d+(\s*[x×,]\s*\w*)+", re.I)
_NAMED = re.compile(r"(?P<name>[A-Za-z_][\w.]*)\s*(?:=|:(?=\s*[\d\[(]))\s*(?P<value>.*)")
_BETWEEN_ENTRIES = re.compile(r"[;\r\n]|(?<=[\w\])])(?:\s*,\s*|\s+)(?=[A-Za-z_][\w.]*\s*(?:=|:\s*[\d\[(]))")


@dataclass(frozen=True)
class TypedShape:
    """A shape to fill with made-up values."""

    sizes: tuple[int, ...]
    dtype: str | None = None

    def __post_init__(self) -> None:
        if min(self.sizes, default=1) < 1:
            raise InputError(
                f"An example needs real sizes of 1 or more, not {list(self.sizes)}. "
                f"To let an axis vary, export with {mention('dynamic')}.",
                code="bad-example",
            )
        if math.prod(self.sizes) > MOST_ELEMENTS:
            raise InputError(
                f"The shape {list(self.sizes)} is past the limit of {MOST_ELEMENTS:,} elements.", code="past-limit"
            )


def parse_shape(text: str) -> TypedShape | None:
    """Read a shape, or return None for text that is not meant as one."""
    text = text.strip()
    if len(text) > 200:
        return None
    match = _SHAPE.fullmatch(text)
    if not match:
        if _ALMOST_A_SHAPE.fullmatch(text):
            raise InputError(f"{text!r} is not a shape; write whole numbers, as in 1x3x224x224.", code="bad-example")
        return None
    dtype = dtype_named(match["dtype"] or "")
    if match["dtype"] and not dtype:
        choices = ", ".join(INPUT_FORMATS)
        message = f"There is no type {match['dtype']!r}, which {text!r} asks for; choose from {choices}."
        raise InputError(message, code="bad-example")
    return TypedShape(tuple(map(int, re.findall(r"-?\d+", match["sizes"]))), dtype)


def dtype_named(text: str) -> str | None:
    """Return NumPy's name for a type that is written as ``fp16``, ``half`` or ``torch.float16``."""
    found = format_named(text)
    return found.name if found else None


def parse_list(text: str) -> list[str]:
    """Split names that are typed with commas, semicolons or line ends between them."""
    return [unquoted(entry) for entry in re.split(r"[,;\r\n]", text.strip().strip("[]")) if entry.strip()]


def parse_entries(text: str) -> tuple[list[str], dict[str, Any]]:
    """Split a typed example into its positional entries and its named ones."""
    positional = []
    named = {}
    for part in _BETWEEN_ENTRIES.split(text):
        entry = part.strip()
        if not entry:
            continue
        match = _NAMED.fullmatch(entry)
        if not match:
            positional.append(unquoted(entry))
        elif match["name"] in named:
            raise InputError(f"The example gives {match['name']} twice.", code="bad-example")
        else:
            named[match["name"]] = parse_scalar(match["value"])
    return positional, named


def parse_scalar(text: str) -> Any:
    """Read a number, a truth value or None. Anything else stays text."""
    text = text.strip()
    # Python would read the shape 0x3 as a hexadecimal number, and the shape (3) as 3.
    if len(text) >= 40 or text.lower().startswith(("0x", "(")):
        return unquoted(text)
    with ignoring(ValueError, SyntaxError, outcome="The text is not a number, a truth value or None; it stays text."):
        value = ast.literal_eval(text.capitalize())
        if value is None or isinstance(value, int | float):
            return value
    return unquoted(text)


def unquoted(text: str) -> str:
    """Drop the spaces and quotes that come along with a pasted path."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def parse_literal(text: str) -> Any:
    """Read a Python literal such as ``[1, -1]`` or ``-inf``. Anything else stays text."""
    text = text.strip()
    try:
        return ast.literal_eval(re.sub(r"(?<![\w'\"])inf(?![\w'\"])", "1e999", text))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        log_ignored("The text is not a Python literal, so it is read as a single value.")
        return math.nan if text.lower() == "nan" else parse_scalar(text)


def split_keywords(text: str) -> list[tuple[str, str]]:
    """Split ``width=64, blocks=[2, 2]`` into names and the text of their values."""
    start, *parts = re.split(r"(?:^|[,;\s])\s*([A-Za-z_]\w*)\s*=", text)
    if start.strip():
        raise ValueError(f"{start.strip()!r} is not of the form name=value")
    return list(zip(parts[::2], (value.strip(" \t\r\n,;") for value in parts[1::2]), strict=True))
