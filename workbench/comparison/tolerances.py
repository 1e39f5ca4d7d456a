"""How far apart two tensors may be."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from workbench.errors import InputError, suggest
from workbench.inputs.tensors import Array
from workbench.number_formats import default_tolerance

_Parsed = float | Mapping[str, float] | None
Bound = _Parsed | str
_NOUNS = {"tolerance": "tolerance", "atol": "absolute tolerance"}


def elementwise_tolerance(relative_l2: float, dtype: str) -> float:
    """Convert a bound on the L2 error to one on single elements. Noise peaks at about five times its mean."""
    return max(default_tolerance(dtype), 5 * relative_l2)


@dataclass(frozen=True)
class Tolerances:
    """The tolerances that the user set. Each is one number for all tensors, numbers by output name, or None."""

    tolerance: _Parsed = None
    atol: _Parsed = None

    @classmethod
    def read(cls, tolerance: Bound, atol: Bound) -> Tolerances:
        """Make tolerances from numbers, or from text such as ``1e-3`` or ``logits=1e-3, boxes=0.1``."""
        return cls(_parsed("tolerance", tolerance), _parsed("atol", atol))

    def __post_init__(self) -> None:
        for argument, bound in (("tolerance", self.tolerance), ("atol", self.atol)):
            for number in _numbers_in(bound):
                if not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
                    raise InputError(
                        f"{argument} takes a number from 0 up, or such numbers by output, not {number!r}.",
                        code="bad-option",
                    )

    @property
    def keywords(self) -> dict[str, _Parsed]:
        """Those that are set, as keywords of `compare`."""
        return {name: bound for name, bound in vars(self).items() if bound is not None}

    def __str__(self) -> str:
        return " ".join(f"The {_NOUNS[name]} was set to {_written(bound)}." for name, bound in self.keywords.items())

    def check_names(self, outputs: Collection[str]) -> None:
        """Raise InputError if a tolerance is set for an output that doesn't exist."""
        for bound in (self.tolerance, self.atol):
            if not isinstance(bound, Mapping):
                continue
            for name in bound:
                if name not in outputs:
                    raise InputError(f"No output is named {name!r}. {suggest(str(name), outputs)}", code="unknown-name")

    def sets(self, name: str) -> bool:
        """Return whether the user has set a relative tolerance for a tensor."""
        return _number_for(name, self.tolerance) is not None

    def of(self, name: str, default: float, *arrays: Array | None, slack: float = 0.0) -> tuple[float, float]:
        """Return one tensor's relative and absolute tolerance.

        ``slack`` is an absolute error that is known to be rounding. It is allowed only if the user set no tolerance.
        """
        tolerance = _number_for(name, self.tolerance)
        atol = _number_for(name, self.atol)
        if tolerance is not None:
            return float(tolerance), float(atol or 0)
        own = default_tolerance(*(array.dtype.name for array in arrays if array is not None))
        return max(default, own), float(atol or 0) + slack


def _written(bound: _Parsed) -> str:
    if isinstance(bound, Mapping):
        return ", ".join(f"{number:g} for {name}" for name, number in bound.items())
    return f"{bound:g}"


def _numbers_in(bound: _Parsed) -> list[float]:
    if bound is None:
        return []
    return list(bound.values()) if isinstance(bound, Mapping) else [bound]


def _number_for(name: str, bound: _Parsed) -> float | None:
    return bound.get(name) if isinstance(bound, Mapping) else bound


def _parsed(argument: str, bound: Bound) -> _Parsed:
    if not isinstance(bound, str):
        return bound
    parts = [part.rpartition("=") for part in re.split(r"[,;\n]", bound) if part.strip()]
    try:
        by_name = {name.strip(): float(number) for name, _, number in parts}
    except ValueError:
        raise InputError(
            f"{argument} takes a number such as 1e-3, or OUTPUT=NUMBER, not {bound!r}.", code="bad-option"
        ) from None
    repeats_a_name = len(by_name) < len(parts)
    mixes_both_forms = "" in by_name and len(parts) > 1
    if repeats_a_name or mixes_both_forms:
        raise InputError(
            f"{argument} takes one number for all outputs, or one for each OUTPUT=. Write decimals with a point.",
            code="bad-option",
        )
    return by_name.get("", by_name or None)
