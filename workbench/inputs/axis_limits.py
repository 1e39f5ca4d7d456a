"""The sizes that a dynamic axis may have: a step, as in ``8*h``, and bounds, as in ``8*h[32..1024]``."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.errors import InputError
from workbench.logs import ignoring

METADATA_KEY = "onnx-workbench.axes.1"  # of an ONNX model; its value is the bounds as JSON

_SYMBOL = r"[^\W\d]\w*"
_FORM = re.compile(rf"(?:(?P<step>[1-9]\d*)\*)?(?P<symbol>{_SYMBOL})(?:\*(?P<last_step>[1-9]\d*))?(?P<offset>[+-]\d+)?")
_BOUNDS = re.compile(r"(?P<axis>.*?)\s*\[\s*(?P<low>\d*)\s*\.\.\s*(?P<high>\d*)\s*\]?\s*")
_SUM = re.compile(r"\w+(\s*\+\s*\w+)+")
_CACHE = re.compile("past|cache", re.IGNORECASE)
_FILLED_ONCE = re.compile("encoder|cross", re.IGNORECASE)

Bounds = tuple[int | None, int | None]


class Form(NamedTuple):
    """An axis whose size is ``step * symbol + offset``."""

    symbol: str
    step: int = 1
    offset: int = 0

    @classmethod
    @functools.cache
    def of(cls, axis: str) -> Form:
        """Read an axis's name. One that is no such formula is a symbol of its own."""
        match = _FORM.fullmatch("".join(axis.split())) if re.search("[*+-]", axis) else None
        if match is None:
            return cls(axis)
        return cls(match["symbol"], int(match["step"] or 1) * int(match["last_step"] or 1), int(match["offset"] or 0))

    def size(self, value: int) -> int:
        """Return the size for a value of the symbol."""
        return self.step * value + self.offset

    def value(self, size: int, *, upwards: bool = False) -> int:
        """Return the symbol's value for a size, or for the next possible size below or above it."""
        return -((self.offset - size) // self.step) if upwards else (size - self.offset) // self.step


@dataclass(frozen=True)
class AxisLimits:
    """The smallest and largest value of each symbol. None stands for a bound that nobody has stated."""

    bounds: Mapping[str, Bounds] = field(default_factory=dict)

    @classmethod
    def stated_in(cls, texts: Iterable[str]) -> AxisLimits:
        """Collect the bounds of axes that are written like ``8*h[32..1024]``."""
        bounds: dict[str, Bounds] = {}
        for text in texts:
            match = _BOUNDS.fullmatch(text)
            if match:
                form = Form.of(match["axis"].strip())
                low = form.value(int(match["low"]), upwards=True) if match["low"] else None
                high = form.value(int(match["high"])) if match["high"] else None
                if low is not None and high is not None and low > high:
                    message = f"No size fits {text!r}. Write the smallest size first, and then the largest."
                    raise InputError(message, code="bad-option")
                if bounds.setdefault(form.symbol, (low, high)) != (low, high):
                    raise InputError(f"The axis {form.symbol} is given two different bounds.", code="bad-option")
            elif re.search(r"\[(.*\.\.|\s*\d+\s*[-:,])", text):
                message = f"The bounds in {text!r} can't be read; write whole numbers, as in batch[1..16]."
                raise InputError(message, code="bad-option")
        return cls(bounds)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> AxisLimits:
        """Read the bounds that an ONNX model carries."""
        with ignoring(ValueError, TypeError, AttributeError, outcome="The model's damaged bounds are not used."):
            stored = json.loads(metadata.get(METADATA_KEY, "{}"))
            return cls({symbol: (_whole(low), _whole(high)) for symbol, (low, high) in stored.items()})
        return cls()

    def as_metadata(self) -> dict[str, str]:
        """Return the entries for an ONNX model's metadata."""
        return {METADATA_KEY: json.dumps(dict(self.bounds))} if self.bounds else {}

    def of(self, axis: str) -> Bounds:
        """Return an axis's smallest and largest size."""
        form = Form.of(axis)
        low, high = self.bounds.get(form.symbol, (None, None))
        return None if low is None else form.size(low), None if high is None else form.size(high)

    def allows(self, axis: str, size: int) -> bool:
        """Return whether an axis may have a size."""
        form, (low, high) = Form.of(axis), self.of(axis)
        return form.size(form.value(size)) == size and (low or 0) <= size and (high is None or size <= high)

    def nearest(self, axis: str, size: int, *, upwards: bool = True) -> int:
        """Return the next size that an axis may have, in one direction unless a bound is in the way."""
        form, (low, high) = Form.of(axis), self.of(axis)
        least = form.size(form.value(1, upwards=True)) if low is None else low
        size = max(form.size(form.value(size, upwards=upwards)), least)
        return size if high is None else min(size, high)

    def text(self, axis: str) -> str:
        """Write an axis with its bounds."""
        low, high = ("" if bound is None else bound for bound in self.of(axis))
        return axis if low == high == "" else f"{axis}[{low}..{high}]"


def terms_of(axis: str) -> list[str]:
    """Return the terms of an axis such as ``past+sequence``. Other axes, and such as ``past+1``, have none."""
    is_sum = _SUM.fullmatch(axis) and Form.of(axis).symbol == axis
    return [term.strip() for term in axis.split("+")] if is_sum else []


def is_cache_axis(axis: str, places: Iterable[tuple[str, int]]) -> bool:
    """Return whether a cache grows along an axis, given the inputs that have it and its position in each."""
    is_in_caches = all(at > 0 and _CACHE.search(name) and not _FILLED_ONCE.search(name) for name, at in places)
    return "+" not in axis and bool(_CACHE.search(axis) or is_in_caches)


def without_bounds(text: str) -> str:
    """Return the name in ``8*h[32..1024]``."""
    match = _BOUNDS.fullmatch(text)
    return match["axis"].strip() if match else text


def _whole(bound: int | None) -> int | None:
    return None if bound is None else int(bound)
