"""Keeping the side of a branch that is not taken from failing on values that its test was there to keep away."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.control_flow.decisions import Decisions
from workbench.models.torch_private import is_constant

_DIVISION = re.compile(r"i?(floordiv|mod)|floor_divide|remainder|fmod|div")
_INDEX_PLACES = {
    **dict.fromkeys(("embedding", "one_hot"), 0),
    **dict.fromkeys(("getitem", "setitem", "take", "take_along_dim"), 1),
    **dict.fromkeys(("gather", "index_select", "scatter", "scatter_add", "index_add", "index_copy"), 2),
}


def with_safe_values(decisions: Decisions, name: str, args: Sequence[Any]) -> Sequence[Any]:
    """Where the path is not taken, give an operation 0 for its indices, and 1 for an integer divisor."""
    name = name.strip("_")
    if _DIVISION.fullmatch(name):
        place, harmless = 1, 1
    elif name in ("rfloordiv", "rmod"):
        place, harmless = 0, 1
    elif name in _INDEX_PLACES:
        place, harmless = _INDEX_PLACES[name], 0
    else:
        return args

    def safe(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(safe, item))
        if not isinstance(item, Tensor) or item.dtype not in (torch.int32, torch.int64) or is_safe(item):
            return item
        return torch.where(decisions.as_tensor(decisions.path).to(item.device), item, harmless)

    def is_safe(item: Tensor) -> bool:
        # Places that a mask selected are in range, and a constant index has to stay constant.
        return not harmless and (not decisions.samples.follows_from_sizes(item.numel()) or is_constant(item))

    return [safe(item) if index == place else item for index, item in enumerate(args)]
