"""Finding the matrix products in ATen calls, where every linear layer, einsum and attention is one of a few ops."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

# The position of the left operand; the right one follows it.
_PLAIN_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm"), 0),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addmv", "_addmm_activation"), 1),
}
_FUSED_ATTENTION = re.compile(r"_scaled_dot_product_\w+")
_HIDES_PRODUCTS = re.compile(r"rnn|lstm|gru|trilinear|attention|conv|_mm\b|matmul|linear\b|cdist|euclidean|transformer")
_HARMLESS = re.compile(r"convert|upsample|_fused_\w+_cell")

Product = tuple[int, int, int, int]  # M, K, N and how many


@dataclass(frozen=True)
class Gemm:
    """All matrix products of one kind and shape: M×K times K×N.

    Attributes:
        kind: ``linear``, ``attention``, ``matmul``, ``einsum``, ``convolution`` or ``recurrent``.
        count: How many there are. Each head, group or item of a batched product counts as one.
        modules: The modules that run them.
    """

    kind: str
    m: int
    k: int
    n: int
    count: int
    modules: tuple[str, ...] = field(repr=False)

    @property
    def flops(self) -> int:
        """Two for each multiply-add, over all ``count`` products."""
        return 2 * self.m * self.k * self.n * self.count


def gemms_of(op: str, args: Sequence[Any], result: Any, function: str, module: str) -> list[Gemm] | None:
    """List the products of one ATen call, or return None if the op holds products that can't be counted.

    ``function`` is the torch function that dispatched to the op, and ``module`` the path of the module that ran it.
    """
    name = op.split(".")[1] if op.startswith("aten.") else op
    if name in _PLAIN_PRODUCTS:
        left, right = args[_PLAIN_PRODUCTS[name] :][:2]
        kind = _plain_kind(name, function)
        products = [_plain(left, right)]
    elif name == "_grouped_mm" and args[0].ndim == 2 and args[1].ndim == 3:  # each row is multiplied by one expert
        kind = "linear"
        products = [(args[0].shape[0], args[1].shape[1], args[1].shape[2], 1)]
    elif name in ("convolution", "_convolution"):
        kind = "convolution"
        products = [_convolution(args[0], args[1], result, transposed=args[6], groups=args[8])]
    elif _FUSED_ATTENTION.fullmatch(name):
        kind = "attention"
        products = _attention(*args[:3])
    elif name == "mkldnn_rnn_layer":
        steps, batch, features = args[0].shape
        gates, hidden = args[2].shape
        kind = "recurrent"
        products = [(steps * batch, features, gates, 1), (batch, hidden, gates, steps)]
    elif _HIDES_PRODUCTS.search(name) and not _HARMLESS.search(name):
        return None
    else:
        return []
    return [Gemm(kind, *product, (module,)) for product in products]


def grouped(gemms: Iterable[Gemm]) -> tuple[Gemm, ...]:
    """Merge products of the same kind and shape, in order of first use."""
    groups = defaultdict(list)
    for gemm in gemms:
        groups[gemm.kind, gemm.m, gemm.k, gemm.n].append(gemm)
    return tuple(
        Gemm(*key, sum(gemm.count for gemm in group), tuple(dict.fromkeys(gemm.modules[0] for gemm in group)))
        for key, group in groups.items()
    )


def _plain_kind(name: str, function: str) -> str:
    function = function.rpartition(".")[2]
    if function in ("lstm", "gru", "rnn_tanh", "rnn_relu") or function.endswith("_cell"):
        return "recurrent"
    if function == "scaled_dot_product_attention" or (function == "multi_head_attention_forward" and "bmm" in name):
        return "attention"
    if function in ("linear", "multi_head_attention_forward") or name == "addmm":
        return "linear"
    return "einsum" if function == "einsum" else "matmul"


def _plain(left: torch.Tensor, right: torch.Tensor) -> Product:
    m = left.shape[-2] if left.ndim > 1 else 1
    k = left.shape[-1]
    n = right.shape[-1] if right.ndim > 1 else 1
    batch = math.prod(left.shape[:-2])
    # A weight that is merely repeated along the batch makes one tall product, whatever the input's memory layout.
    return (batch * m, k, n, 1) if right.ndim == 3 and right.stride(0) == 0 else (m, k, n, batch)


def _convolution(
    x: torch.Tensor, weight: torch.Tensor, result: torch.Tensor, *, transposed: bool, groups: int
) -> Product:
    window = weight.shape[1] * math.prod(weight.shape[2:])
    filters = weight.shape[0] // groups
    if transposed:
        return x.numel() // max(x.shape[1], 1), filters, window, groups
    return result.numel() // max(result.shape[1], 1), window, filters, groups


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> list[Product]:
    heads = math.prod(query.shape[:-2])
    queries, width = query.shape[-2:]
    keys = key.shape[-2]
    return [(queries, width, keys, heads), (queries, keys, value.shape[-1], heads)]
