"""Sizes that are numbers, symbols, or products such as ``512*s1*s2``. Equal sizes are written alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

Size = int | str
Sizes = tuple[Size, ...]

_MOST_FACTORS = 12


def product(sizes: Iterable[Size]) -> Size | None:
    """Multiply sizes. Gives None for a negative multiple of a symbol, since a symbol stands for a size."""
    return _joined(*_factors(sizes))


def quotient(dividend: Iterable[Size], divisor: Iterable[Size]) -> Size | None:
    """Divide two products, or give None if that doesn't come out even."""
    (top, over), (bottom, under) = _factors(dividend), _factors(divisor)
    return _joined(top // bottom, over - under) if bottom > 0 and top % bottom == 0 and under <= over else None


def broadcast(first: Sequence[Size], second: Sequence[Size]) -> list[Size | None]:
    """Give the shape that two broadcast to."""
    rank = max(len(first), len(second))
    padded = ([*[1] * (rank - len(shape)), *shape] for shape in (first, second))
    return [_broadcast_size(a, b) for a, b in zip(*padded, strict=True)]


def _broadcast_size(a: Size, b: Size) -> Size | None:
    if a in (b, 1):
        return b
    return a if b == 1 or isinstance(a, int) else b if isinstance(b, int) else None


def _factors(sizes: Iterable[Size]) -> tuple[int, Counter[str]]:
    number, symbols = 1, Counter[str]()
    for size in sizes:
        for factor in [size] if isinstance(size, int) else size.split("*"):
            if isinstance(factor, int) or factor.isdigit():
                number *= int(factor)
            else:
                symbols[factor] += 1
    return number, symbols


def _joined(number: int, symbols: Counter[str]) -> Size | None:
    if abs(number) >= 2**63 or symbols.total() > _MOST_FACTORS or (symbols and number < 0):
        return None
    if not symbols or not number:
        return number
    return "*".join([str(number)] * (number != 1) + sorted(symbols.elements()))
