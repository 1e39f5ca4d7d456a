"""Stopping a run at a made-up size before a matrix product fills the memory, as attention over pixels soon does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from workbench.exporting.checking.watcher import Watcher

_MAX_ELEMENTS = 2**28


class ProductTooLarge(BaseException):
    """It is no Exception, so that it doesn't count as the model's refusal of the size."""


def product_limit() -> Watcher:
    """While the result is entered, a product or an attention with too many scores raises `ProductTooLarge`."""
    return Watcher(lambda name, args, _: _elements_of_product(name, args) > _MAX_ELEMENTS, ProductTooLarge)


def _elements_of_product(name: str, args: Sequence[Any]) -> int:
    if name.startswith("_scaled_dot_product"):  # PyTorch never holds all scores at once, but the graph does
        query, key = args[:2]
        return int(math.prod(query.shape[:-1]) * key.shape[-2])
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        left, right = args[-2:]
        return int(math.prod(left.shape[:-1]) * right.shape[-1])
    return 0
