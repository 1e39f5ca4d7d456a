"""Complex arithmetic on the real and imaginary parts. The exporter handles little more than splitting and joining."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.elementwise import atan2, hypot
from workbench.exporting.workarounds.translations.indexing import roll
from workbench.exporting.workarounds.translations.matrices import inverse, is_stack_of_vectors, solve
from workbench.exporting.workarounds.translations.table import translates, translates_complex

_Function = Callable[..., Any]
_LARGEST_EXACT_POWER = 8


def parts(z: Any) -> tuple[Any, Any]:
    """Return the real and imaginary parts of a tensor or a number, which may be real."""
    if not isinstance(z, Tensor):
        return (z.real, z.imag) if isinstance(z, complex) else (z, 0.0)
    if not z.is_complex():
        return z, torch.zeros_like(z)
    pairs = torch.view_as_real(z.resolve_conj() if z.is_conj() else z)
    return pairs[..., 0], pairs[..., 1]


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    """Make a complex tensor of two parts of the same shape."""
    if not real.is_floating_point():
        real = real.to(imaginary.dtype)
    return torch.view_as_complex(torch.stack([real, imaginary.to(real.dtype)], -1).contiguous())


def copy_into(target: Tensor, source: Tensor) -> Tensor:
    """Overwrite a complex tensor."""
    torch.view_as_real(target).copy_(torch.stack(parts(source), -1))
    return target


def _is_complex(item: Any) -> bool:
    return isinstance(item, complex) or (isinstance(item, Tensor) and item.is_complex())


@translates_complex(
    *("__getitem__", "select", "narrow", "index_select", "gather", "take_along_dim", "split", "chunk", "unbind"),
    *("reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "broadcast_to", "repeat", "tile"),
    *("permute", "transpose", "swapaxes", "movedim", "moveaxis", "t", "T", "mT", "contiguous", "clone", "unfold"),
    *("flip", "repeat_interleave", "tril", "triu", "diagonal"),
    *("reshape_as", "view_as", "expand_as", "neg", "sum", "mean", "cumsum", "trace"),
)
def _on_each_part(func: _Function, z: Any, *args: Any, **kwargs: Any) -> Any:
    """Translate a function that is linear in its first argument."""
    if not _is_complex(z) or any(isinstance(item, torch.dtype) for item in (*args, *kwargs.values())):
        return None
    others = [parts(item)[0] if _is_complex(item) else item for item in args]  # these give only a shape
    real, imaginary = (func(part, *others, **kwargs) for part in parts(z))
    return joined(real, imaginary) if isinstance(real, Tensor) else tuple(map(joined, real, imaginary))


@translates_complex("roll")
def _roll(func: _Function, z: Tensor, *args: Any, **kwargs: Any) -> Any:
    return _on_each_part(roll, z, *args, **kwargs)


@translates_complex("pad")
def _pad(func: _Function, z: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    real, imaginary = parts(z)
    return joined(func(real, pad, mode, value), func(imaginary, pad, mode))


@translates_complex("cat", "concat", "concatenate", "stack")
def _concatenated(func: _Function, tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return joined(*(func(list(part), *args, **kwargs) for part in zip(*map(parts, tensors), strict=True)))


@translates_complex("add", "sub", "subtract", "__add__", "__radd__", "__sub__", "__rsub__")
def _sum(func: _Function, input: Any, other: Any, *, alpha: Any = None) -> Tensor:
    if alpha is not None:
        other = _product(torch.mul, other, alpha) if _is_complex(other) or _is_complex(alpha) else other * alpha
    return joined(*map(func, parts(input), parts(other)))


@translates_complex("where")
def _where(func: _Function, first: Any, second: Any, other: Any) -> Tensor:
    condition, input = (second, first) if func is Tensor.where else (first, second)
    return joined(*(torch.where(condition, *pair) for pair in zip(parts(input), parts(other), strict=True)))


@translates_complex("masked_fill")
def _masked_fill(func: _Function, input: Tensor, mask: Tensor, value: Any) -> Tensor:
    return _where(torch.where, mask, value, input)


@translates_complex("__setitem__")
def _set_item(func: _Function, z: Tensor, index: Any, value: Any) -> Tensor:
    results = [part.clone() for part in parts(z)]
    for result, part in zip(results, parts(value), strict=True):
        result[index] = part
    return copy_into(z, joined(*results))


@translates_complex("mul", "multiply", "__mul__", "__rmul__", "matmul", "__matmul__", "mm", "bmm", "mv", "dot")
@translates_complex("outer", "kron", "tensordot", "einsum")
def _product(func: _Function, *args: Any, **kwargs: Any) -> Tensor:
    """Multiply out a function that is linear in each argument: one term for each choice of their parts."""
    if isinstance(args[0], str) and isinstance(args[1], list | tuple):  # einsum's operands, as a list
        args = (args[0], *args[1])
    choices = [list(enumerate(parts(item))) if _is_complex(item) else [(0, item)] for item in args]
    sums: dict[int, Tensor] = {}
    for choice in itertools.product(*choices):
        powers, factors = zip(*choice, strict=True)
        is_negative, part = divmod(sum(powers) % 4, 2)  # the power of i
        term = -func(*factors, **kwargs) if is_negative else func(*factors, **kwargs)
        sums[part] = sums[part] + term if part in sums else term
    return joined(sums[0], sums[1])


@translates_complex("linear", *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)))
def _layer(func: _Function, input: Tensor, weight: Tensor, bias: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    (a, b), (c, d) = parts(input), parts(weight)
    real_bias, imaginary_bias = (None, None) if bias is None else parts(bias)
    real = func(a, c, real_bias, *args, **kwargs) - func(b, d, None, *args, **kwargs)
    return joined(real, func(a, d, imaginary_bias, *args, **kwargs) + func(b, c, None, *args, **kwargs))


def _as_real_matrix(matrix: Tensor) -> Tensor:
    """Return the matrix that acts on a real part above an imaginary part as a complex one does."""
    real, imaginary = parts(matrix)
    return torch.cat([torch.cat([real, -imaginary], -1), torch.cat([imaginary, real], -1)], -2)


@translates_complex("solve")
def _solve(func: _Function, A: Tensor, B: Tensor) -> Tensor:  # noqa: N803
    dim = -1 if is_stack_of_vectors(B, A) else -2
    return joined(*solve(_as_real_matrix(A), torch.cat(parts(B), dim)).chunk(2, dim))


@translates_complex("inv", "inverse")
def _inverse(func: _Function, input: Tensor) -> Tensor:
    return joined(*inverse(_as_real_matrix(input))[..., : input.shape[-1]].chunk(2, -2))


@translates_complex("reciprocal")
def _reciprocal(func: _Function, input: Tensor) -> Tensor:
    real, imaginary = parts(input)
    size = hypot(real, imaginary)
    return joined(real / size / size, -imaginary / size / size)


@translates_complex("div", "divide", "true_divide", "__truediv__")
def _quotient(func: _Function, input: Any, other: Any) -> Tensor:
    if not _is_complex(other):
        return joined(*(part / other for part in parts(input)))
    return _product(torch.mul, input, _reciprocal(func, other) if isinstance(other, Tensor) else 1 / other)


@translates_complex("__rdiv__", "__rtruediv__")
def _reversed_quotient(func: _Function, input: Tensor, other: Any) -> Tensor:
    return _product(torch.mul, _reciprocal(func, input) if input.is_complex() else 1 / input, other)


@translates_complex("abs", "absolute")
def _abs(func: _Function, input: Tensor) -> Tensor:
    return hypot(*parts(input))


@translates_complex("norm", "vector_norm")
def _norm(func: _Function, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_of_elements = func is not torch.linalg.norm or (not args and kwargs.get("ord") is None)
    return func(_abs(func, input), *args, **kwargs) if is_of_elements and kwargs.get("p") != "nuc" else None


@translates_complex("angle")
def _angle(func: _Function, input: Tensor) -> Tensor:
    real, imaginary = parts(input)
    return atan2(imaginary, real)


@translates_complex("sgn")
def _sgn(func: _Function, input: Tensor) -> Tensor:
    size = _abs(func, input)
    return _quotient(func, input, torch.where(size == 0, 1, size))


@translates_complex("conj", "conj_physical")
def conjugate(func: _Function | None, input: Tensor) -> Tensor:
    """Negate the imaginary part."""
    real, imaginary = parts(input)
    return joined(real, -imaginary)


@translates_complex("H", "mH", "adjoint")
def _adjoint(func: _Function, input: Tensor) -> Tensor:
    real, imaginary = parts(input)
    return joined(real.mT, -imaginary.mT)


@translates("polar")
def _polar(abs: Tensor, angle: Tensor) -> Tensor:
    return joined(abs * angle.cos(), abs * angle.sin())


@translates_complex("exp")
def _exp(func: _Function, input: Tensor) -> Tensor:
    real, imaginary = parts(input)
    return _polar(real.exp(), imaginary)


@translates_complex("sin")
def _sin(func: _Function, input: Tensor) -> Tensor:
    real, imaginary = parts(input)
    return joined(real.sin() * imaginary.cosh(), real.cos() * imaginary.sinh())


@translates_complex("cos")
def _cos(func: _Function, input: Tensor) -> Tensor:
    real, imaginary = parts(input)
    return joined(real.cos() * imaginary.cosh(), -real.sin() * imaginary.sinh())


@translates_complex("log")
def _log(func: _Function, input: Tensor) -> Tensor:
    return joined(_abs(func, input).log(), _angle(func, input))


@translates_complex("pow", "__pow__")
def _power(func: _Function, input: Any, exponent: Any) -> Tensor | None:
    if not isinstance(input, Tensor):
        return None
    if _is_complex(exponent):
        return _exp(func, _product(torch.mul, _log(func, input), exponent))
    if isinstance(exponent, int | float) and exponent in range(2, _LARGEST_EXACT_POWER + 1):
        return functools.reduce(functools.partial(_product, torch.mul), [input] * int(exponent))
    return _polar(_abs(func, input) ** exponent, _angle(func, input) * exponent)


translates_complex("square")(functools.partial(_power, exponent=2))
translates_complex("sqrt")(functools.partial(_power, exponent=0.5))


@translates_complex("to", "type", "type_as")
def _converted(func: _Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    given = [item.dtype if isinstance(item, Tensor) else item for item in (*args, *kwargs.values())]
    dtype = next((item for item in given if isinstance(item, torch.dtype)), None)
    if dtype is None:
        return None
    real, imaginary = parts(input)
    return joined(real.to(dtype.to_real()), imaginary) if dtype.is_complex else real.to(dtype)


@translates("cfloat")
def _cfloat(input: Tensor) -> Tensor:
    return joined(*parts(input.float()))


@translates_complex("zeros", "ones", "empty", "eye", "zeros_like", "ones_like", "empty_like")
@translates_complex("new_zeros", "new_ones", "new_empty")
def _made(func: _Function, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    dtype = dtype or args[0].dtype
    real = func(*(parts(item)[0] if _is_complex(item) else item for item in args), dtype=dtype.to_real(), **options)
    return joined(*parts(real)) if dtype.is_complex else real
