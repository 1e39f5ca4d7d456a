"""Loops over the experts that got a token: ``for number in mask.nonzero()``, or ``in choices.unique()``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

_MOST_ITEMS = 512
_RESHAPING = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "to", "cpu", "long", "int", "detach", "contiguous")


@dataclass(frozen=True)
class PresentItems:
    """The numbers at which a ``mask`` is true. Each has ``rank`` axes, and is a tensor unless ``is_list``."""

    mask: Tensor
    rank: int
    is_list: bool = False

    def rounds(self) -> Iterator[tuple[Any, Tensor]]:
        """Yield every number that may be there, with the test of whether it is."""
        for number in range(self.mask.shape[0]):
            item = [number] if self.rank else number
            yield item if self.is_list else torch.tensor(item), self.mask[number]


class IndexTracker:
    """Remembers which tensors list the true places of a mask, and which hold choices among a fixed number."""

    def __init__(self) -> None:
        # Holding a tensor keeps its id unique.
        self._masks: dict[int, tuple[Tensor, Tensor]] = {}
        self._counts: dict[int, tuple[Any, int]] = {}

    def present_items(self, items: Any) -> PresentItems | None:
        """Return what a loop over some object may get, if that is a known list of places."""
        if isinstance(items, PresentItems):
            return items
        if id(items) in self._masks and items.dim() in (1, 2):
            return PresentItems(self._masks[id(items)][1], items.dim() - 1)
        return None

    def number_of_choices(self, choice: Any) -> int | None:
        """Return among how many a tensor, or a number taken from one, chooses, if that is known."""
        return self._counts[id(choice)][1] if id(choice) in self._counts else None

    def as_list(self, tensor: Tensor) -> PresentItems | None:
        """Do as ``tensor.tolist()``, if it is a known list of places."""
        items = self.present_items(tensor)
        return items and replace(items, is_list=True)

    def follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Take note of an operation."""
        if not args or not isinstance(source := args[0], Tensor):
            return
        if name in ("nonzero", "argwhere") or (name == "where" and len(args) == 1 and not kwargs):
            if source.dim() == 1 and _is_few(source.shape[0]):
                places = result[0] if isinstance(result, tuple) else result
                self._masks[id(places)] = places, source
        elif name in ("argmax", "argmin", "max", "min", "topk", "argsort", "sort"):
            self._follow_choice(name, args, kwargs, result)
        elif name == "unique" and id(source) in self._counts and isinstance(result, Tensor) and result.dim() == 1:
            numbers = torch.arange(self._counts[id(source)][1], device=source.device)
            self._masks[id(result)] = result, (source.reshape(-1, 1) == numbers).any(0)
        elif id(source) in self._counts and name in (*_RESHAPING, "__getitem__", "item"):
            self._counts[id(result)] = result, self._counts[id(source)][1]
        elif id(source) in self._masks and name in _RESHAPING and name != "unsqueeze":
            self._masks[id(result)] = result, self._masks[id(source)][1]

    def _follow_choice(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        place = 2 if name == "topk" else 1
        axis = (
            args[place] if len(args) > place else kwargs.get("dim", -1 if name in ("topk", "argsort", "sort") else None)
        )
        indices = result if name.startswith("arg") else getattr(result, "indices", None)
        if isinstance(indices, Tensor) and args[0].dim():
            count = args[0].numel() if axis is None else args[0].shape[axis]
            if _is_few(count):
                self._counts[id(indices)] = indices, count


def _is_few(size: Any) -> bool:
    return isinstance(size, int) and size <= _MOST_ITEMS
