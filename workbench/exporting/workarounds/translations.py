"""Functions that an exporter lacks, written with ones that it has. Most need their own axis to have a fixed size."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.logs import ignoring, log_ignored
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state

_LARGEST_MATRIX = 32
_BY_NAME: dict[str, Callable[..., Any]] = {}


class Translations(torch.overrides.TorchFunctionMode):
    """Replaces each call that has a translation for its arguments."""

    is_used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").removeprefix("special_").removeprefix("linalg_")
        translation = _BY_NAME.get(name)
        if translation and _accepts(translation, args, kwargs):
            result = translation(*args, **kwargs)
            if result is not None:
                self.is_used = True
                return result
        return func(*args, **kwargs)


def calls_translated_op(model: Model) -> bool:
    """Run a model, and return whether it makes any call that has a translation."""
    caller, mode = caller_of(model), Translations()
    with ignoring(Exception, outcome="A translation fails. The export with it reports why."):
        with guarded_state(caller.module), mode:
            caller.call_bare(caller.fresh_tensors())
        return mode.is_used
    return True


def _accepts(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        log_ignored("The translation doesn't take these arguments, so PyTorch's own function is called.")
        return False
    return True


def _translates(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function under torch's names. It returns None for a call that it leaves alone."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _BY_NAME.update(dict.fromkeys(names, function))
        return function

    return register


def _shifted(x: Tensor, step: int, dim: int, filling: Tensor | None = None) -> Tensor:
    """Shift a tensor along an axis. The first ``step`` positions get ``filling``, or else keep their values."""
    start = x.narrow(dim, 0, step)
    if filling is not None:
        start = filling.expand_as(start)
    return torch.cat([start, x.narrow(dim, 0, x.shape[dim] - step)], dim)


def _scan_steps(x: Tensor, dim: int) -> list[int]:
    """Return the shifts of a parallel prefix scan along an axis: 1, 2, 4 and so on."""
    return [2**power for power in range((int(x.shape[dim]) - 1).bit_length())]


def _indices_along(x: Tensor, dim: int) -> Tensor:
    later_axes = x.dim() - 1 - dim % x.dim()
    return torch.arange(x.shape[dim], device=x.device).reshape([-1] + [1] * later_axes).expand_as(x)


def _running_best(is_better: Callable[[Tensor, Tensor], Tensor], kind: Any, input: Tensor, dim: int) -> Any:
    """Compute cummax or cummin. As in PyTorch, a NaN beats every number."""
    values = input
    indices = _indices_along(input, dim)
    for step in _scan_steps(input, dim):
        earlier = _shifted(values, step, dim)
        wins = is_better(earlier, values) | (earlier.isnan() & ~values.isnan())
        values = torch.where(wins, earlier, values)
        indices = torch.where(wins, _shifted(indices, step, dim), indices)
    return kind((values, indices))


_BY_NAME["cummax"] = functools.partial(_running_best, torch.gt, torch.return_types.cummax)
_BY_NAME["cummin"] = functools.partial(_running_best, torch.lt, torch.return_types.cummin)


@_translates("cumprod")
def _cumprod(input: Tensor, dim: int) -> Tensor:
    for step in _scan_steps(input, dim):
        input = input * _shifted(input, step, dim, input.new_ones(()))
    return input


@_translates("sort")
def _sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    # ONNX's TopK is stable.
    return input.topk(input.shape[dim], dim, descending) if stable else None


@_translates("argsort")
def _argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor | None:
    return input.topk(input.shape[dim], dim, descending).indices if stable else None


@_translates("kthvalue")
def _kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    last = (item.narrow(dim, k - 1, 1) for item in input.topk(k, dim, largest=False))
    values, indices = (item if keepdim else item.squeeze(dim) for item in last)
    return torch.return_types.kthvalue((values, indices))


@_translates("median")
def _median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(input.flatten(), 0).values
    values, indices = _kthvalue(input, (input.shape[dim] + 1) // 2, dim, keepdim)
    if input.is_floating_point():
        values = values.masked_fill(input.isnan().any(dim, keepdim), math.nan)
    return torch.return_types.median((values, indices))


@_translates("searchsorted")
def _searchsorted(sorted_sequence: Tensor, input: Any, *, right: bool = False, side: str | None = None) -> Tensor:
    values = torch.as_tensor(input).unsqueeze(-1)
    edges = sorted_sequence if sorted_sequence.dim() == 1 else sorted_sequence.unsqueeze(-2)
    is_before = edges <= values if right or side == "right" else edges < values
    return is_before.long().sum(-1)


@_translates("cdist")
def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor | None:
    if p == 0:
        return None
    gaps = (x1.unsqueeze(-2) - x2.unsqueeze(-3)).abs()
    return gaps.amax(-1) if p == math.inf else gaps.pow(p).sum(-1).pow(1 / p)


@_translates("hypot")
def _hypot(input: Tensor, other: Tensor) -> Tensor:
    unit = torch.maximum(input.abs(), other.abs()).clamp(1e-30, 1e38)  # so that no square overflows
    return unit * ((input / unit).square() + (other / unit).square()).sqrt()


@_translates("copysign")
def _copysign(input: Tensor, other: Any) -> Tensor:
    other = torch.as_tensor(other).to(input.dtype)
    return torch.where((other < 0) | (1 / other < 0), -input.abs(), input.abs())  # 1 / -0.0 is negative


@_translates("fmax")
def _fmax(input: Tensor, other: Tensor) -> Tensor:
    return torch.where((input > other) | other.isnan(), input, other)


@_translates("fmin")
def _fmin(input: Tensor, other: Tensor) -> Tensor:
    return torch.where((input < other) | other.isnan(), input, other)


@_translates("expm1")
def _expm1(input: Tensor) -> Tensor:
    return torch.where(input.abs() < 0.01, input * (1 + input / 2 * (1 + input / 3)), input.exp() - 1)


@_translates("lgamma", "gammaln")
def _lgamma(input: Tensor) -> Tensor:
    """Use Stirling's series at x + 6, and the reflection formula below one half."""
    x = torch.where(input < 0.5, 1 - input, input)
    z = x + 6
    series = (z - 0.5) * z.log() - z + 0.5 * math.log(2 * math.pi) + (1 / 12 - 1 / (360 * z * z)) / z
    plain = series - sum((x + step).log() for step in range(6))
    return torch.where(
        input < 0.5, math.log(math.pi) - (math.pi * (input - input.round())).sin().abs().log() - plain, plain
    )


@_translates("digamma", "psi")
def _digamma(input: Tensor) -> Tensor:
    x = torch.where(input < 0.5, 1 - input, input)
    z = x + 6
    plain = z.log() - 0.5 / z - (1 / 12 - 1 / (120 * z * z)) / (z * z) - sum(1 / (x + step) for step in range(6))
    return torch.where(input < 0.5, plain - math.pi / (math.pi * (input - input.round())).tan(), plain)


@_translates("erfinv")
def _erfinv(input: Tensor) -> Tensor:
    """Start from a closed-form guess that is good to 0.2%, and take two Newton steps."""
    log = ((1 - input) * (1 + input)).log()
    middle = 2 / (math.pi * 0.147) + log / 2
    guess = x = input.sign() * ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(2):
        x = x - (x.erf() - input) * (math.sqrt(math.pi) / 2) * (x * x).exp()
    return torch.where(input.abs() < 1, x, torch.where(input.abs() == 1, input * math.inf, guess))


@_translates("cartesian_prod")
def _cartesian_prod(*tensors: Tensor) -> Tensor:
    grids = torch.meshgrid(*tensors, indexing="ij")
    return tensors[0] if len(tensors) == 1 else torch.stack([grid.flatten() for grid in grids], 1)


@_translates("solve")
def _solve(A: Tensor, B: Tensor) -> Tensor | None:  # noqa: N803
    """Gauss-Jordan elimination, with the largest pivot that is left in each column."""
    size = int(A.shape[-1])
    if size > _LARGEST_MATRIX:
        return None
    is_vector = B.dim() == 1 or B.shape == A.shape[:-1]
    B = B.unsqueeze(-1) if is_vector else B  # noqa: N806
    rows = torch.cat([A + torch.zeros_like(B[..., :1]), B + torch.zeros_like(A[..., :1])], -1)
    numbers = torch.arange(size, device=A.device).unsqueeze(-1)
    for at in range(size):
        is_pivot = numbers == rows[..., at:, at : at + 1].abs().argmax(-2, keepdim=True) + at
        pivot = (rows * is_pivot).sum(-2, keepdim=True)
        rows = torch.where(is_pivot, rows[..., at : at + 1, :], rows)
        pivot = pivot / pivot[..., at : at + 1]
        rows = torch.where(numbers == at, pivot, rows - rows[..., at : at + 1] * pivot)
    return rows[..., size] if is_vector else rows[..., size:]


@_translates("inv", "inverse")
def _inverse(input: Tensor) -> Any:
    return _solve(input, torch.eye(int(input.shape[-1]), dtype=input.dtype, device=input.device).expand_as(input))


def _adaptive_pool(axes: int, reduce: Any, input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    if return_indices:
        return None
    sizes = output_size if isinstance(output_size, list | tuple) else [output_size] * axes
    for dim, size in zip(range(-axes, 0), sizes, strict=True):
        if size == 1:
            input = reduce(input, dim, keepdim=True)
        elif size is not None:
            length = int(input.shape[dim])
            windows = ((at * length // size, -(-(at + 1) * length // size)) for at in range(size))
            input = torch.cat(
                [reduce(input.narrow(dim, start, end - start), dim, keepdim=True) for start, end in windows], dim
            )
    return input


for _axes in (1, 2, 3):
    _BY_NAME[f"adaptive_max_pool{_axes}d"] = functools.partial(_adaptive_pool, _axes, torch.amax)
    _BY_NAME[f"adaptive_avg_pool{_axes}d"] = functools.partial(_adaptive_pool, _axes, torch.mean)
