"""The values that the user says an input can have."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import InputError, suggest
from workbench.inputs.tensors import Array, Arrays, is_float

_ENTRY = re.compile(r"(?P<name>.+?)\s*[=:]\s*(?P<low>\S*?)\s*\.\.\s*(?P<high>\S*)")


@dataclass(frozen=True)
class ValueRanges:
    """The smallest and the largest value of some inputs. An open end is infinite."""

    by_input: Mapping[str, tuple[float, float]]

    @classmethod
    def read(cls, given: Any, names: Mapping[str, str]) -> ValueRanges:
        """Read a dict, or text such as ``image=0..1``. ``names`` has the input that each possible key means."""
        pairs = _parse(given) if isinstance(given, str) else given or {}
        if not isinstance(pairs, Mapping):
            raise InputError("ranges must be a dict such as {'image': (0, 1)}.", code="bad-option")
        for key in pairs:
            if key not in names:
                raise InputError(f"No input is named {key!r}. {suggest(str(key), names)}", code="unknown-name")
        return cls({names[key]: _ends(key, ends) for key, ends in pairs.items()})

    def first_outside(self, arrays: Arrays) -> str | None:
        """Name an input that has a value outside its range."""
        outside = (
            name for name, (low, high) in self.by_input.items() if ((arrays[name] < low) | (arrays[name] > high)).any()
        )
        return next(outside, None)

    def clipped(self, arrays: Arrays) -> dict[str, Array]:
        """Move the values that lie outside their input's range to its ends."""
        changed = {name: _clipped(arrays[name], *ends) for name, ends in self.by_input.items()}
        return {**arrays, **changed}

    def spread_over(self, arrays: Arrays) -> dict[str, Array]:
        """Draw values from the whole of each range that has two ends, and clip the others."""
        rng = np.random.default_rng(0)
        spread = self.clipped(arrays)
        for name, (low, high) in self.by_input.items():
            if math.isfinite(high - low):
                values = rng.uniform(low, high, spread[name].shape)
                spread[name] = np.asarray(values if is_float(spread[name]) else np.round(values), spread[name].dtype)
        return spread


def _clipped(array: Array, low: float, high: float) -> Array:
    inside = (low <= array) & (array <= high)
    return np.where(inside, array, np.clip(array.astype(np.float64), low, high).astype(array.dtype))


def _parse(text: str) -> dict[str, tuple[str | None, str | None]]:
    pairs = {}
    for entry in filter(None, map(str.strip, re.split(r"[;\r\n]|,(?=\s*[^\W\d])", text))):
        match = _ENTRY.fullmatch(entry)
        if match is None:
            raise InputError(f"{entry!r} is no range; write INPUT=LOW..HIGH, as in image=0..1.", code="bad-option")
        pairs[match["name"]] = (match["low"] or None, match["high"] or None)
    return pairs


def _ends(name: str, given: Any) -> tuple[float, float]:
    message = f"The range of {name} takes its smallest value and then its largest, with a point for decimals."
    try:
        low, high = given
        ends = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
    except (TypeError, ValueError):
        raise InputError(message, code="bad-option") from None
    if not ends[0] <= ends[1]:
        raise InputError(message, code="bad-option")
    return ends
