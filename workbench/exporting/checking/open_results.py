"""Noticing inputs for which PyTorch leaves the result open, so that runtimes may differ without being wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from workbench.errors import RunError
from workbench.exporting.checking.watcher import OpTest, Watcher
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.runners.runner import Runner


def has_only_real_boxes(reference: Runner, inputs: Arrays) -> bool:
    """Return whether every box that a PyTorch model suppresses on some inputs has a width and a height."""
    return not _occurs(_suppresses_impossible_box, reference, inputs)


def has_ties(reference: Runner, inputs: Arrays) -> bool:
    """Return whether a PyTorch model has to choose between equal values in a sort that is not stable."""
    return _occurs(_sorts_equal_values, reference, inputs)


def antialiases_to_one_column(reference: Runner, inputs: Arrays) -> bool:
    """Return whether a PyTorch model resizes in a way that makes its CPU kernel repeat the first row."""
    return _occurs(_resizes_to_one_column, reference, inputs)


def _resizes_to_one_column(name: str, args: Sequence[Any], _: Mapping[str, Any]) -> bool:
    if name not in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
        return False
    height, width = args[1]
    return bool(width == 1 and height not in (1, args[0].shape[-2]))


def _suppresses_impossible_box(name: str, args: Sequence[Any], _: Mapping[str, Any]) -> bool:
    return name == "nms" and bool((args[0][:, 2:] <= args[0][:, :2]).any())


def _sorts_equal_values(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if name == "topk":
        return _has_ties_among_best(*args[:4])
    if name == "sort" and not kwargs.get("stable"):
        return _has_ties_among_best(args[0], args[0].numel(), args[1] if len(args) > 1 else kwargs.get("dim", -1))
    if name in ("kthvalue", "median", "nanmedian", "mode") and args[0].dim():
        return _picks_among_equals(name, args)
    return False


def _picks_among_equals(name: str, args: Sequence[Any]) -> bool:
    picked = getattr(torch, name)(*args)
    if isinstance(picked, torch.Tensor):  # the median of all elements comes without an index
        return False
    settings = args[2:] if name == "kthvalue" else args[1:]
    dim = settings[0] if settings else -1
    values = picked.values if picked.values.dim() == args[0].dim() else picked.values.unsqueeze(dim)
    return bool(((args[0] == values).sum(dim) > 1).any())


def _has_ties_among_best(values: torch.Tensor, count: int, dim: int = -1, largest: bool = True) -> bool:
    if not values.dim():
        return False
    best = values.sort(dim, largest).values.movedim(dim, 0)[: count + 1]
    return bool((best[1:] == best[:-1]).any())


def _occurs(test: OpTest, reference: Runner, inputs: Arrays) -> bool:
    with ignoring(RunError, outcome="The operations until then count."), Watcher(test) as watcher:
        reference.run(inputs)
    return bool(watcher.has_seen)
