"""Sizes that are numbers, symbols, or products such as ``512*s1*s2``. Equal sizes are written alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

Size = int | str
Sizes = tuple[Size, ...]

_MAX_FACTORS = 12


def product(sizes: Iterable[Size]) -> Size | None:
    """Multiply sizes. Returns None for a negative multiple of a symbol, since a symbol stands for a size."""
    return _joined(*_factors(sizes))


def quotient(dividend: Iterable[Size], divisor: Iterable[Size]) -> Size | None:
    """Divide two products, or return None if there would be a remainder."""
    top_number, top_symbols = _factors(dividend)
    bottom_number, bottom_symbols = _factors(divisor)
    if bottom_number > 0 and top_number % bottom_number == 0 and bottom_symbols <= top_symbols:
        return _joined(top_number // bottom_number, top_symbols - bottom_symbols)
    return None


def broadcast(first: Sequence[Size], second: Sequence[Size]) -> list[Size | None]:
    """Return the shape that two shapes broadcast to."""
    rank = max(len(first), len(second))
    padded = ([*[1] * (rank - len(shape)), *shape] for shape in (first, second))
    return [_broadcast_size(a, b) for a, b in zip(*padded, strict=True)]


def _broadcast_size(a: Size, b: Size) -> Size | None:
    if a in (b, 1):
        return b
    if b == 1 or isinstance(a, int):
        return a
    return b if isinstance(b, int) else None


def _factors(sizes: Iterable[Size]) -> tuple[int, Counter[str]]:
    number = 1
    symbols = Counter[str]()
    for size in sizes:
        if isinstance(size, int):
            number *= size
            continue
        for factor in size.split("*"):
            if factor.isdigit():
                number *= int(factor)
            else:
                symbols[factor] += 1
    return number, symbols


def _joined(number: int, symbols: Counter[str]) -> Size | None:
    if abs(number) >= 2**63 or symbols.total() > _MAX_FACTORS or (symbols and number < 0):
        return None
    if not symbols or not number:
        return number
    text = "*".join(sorted(symbols.elements()))
    return text if number == 1 else f"{number}*{text}"
