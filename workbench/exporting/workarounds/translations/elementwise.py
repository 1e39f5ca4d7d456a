"""Functions of single elements, and ranges of numbers."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations.axes import Size, as_float
from workbench.exporting.workarounds.translations.table import translates

_BESSEL_POINTS = 64


def _promoted(input: Tensor, other: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.result_type(input, 1 if isinstance(other, torch.SymInt) else other)
    return input.to(dtype), other.to(dtype) if isinstance(other, Tensor) else input.new_full((), other, dtype=dtype)


@translates("remainder", "__mod__")
def remainder(input: Tensor, other: Any) -> Any:
    """Take the remainder of a division by a number. The exporter fails if that number is a dynamic size."""
    if not isinstance(input, Tensor):
        return None
    return input.remainder(_promoted(input, other)[1] if isinstance(other, torch.SymInt) else other)


@translates("__rfloordiv__")
def _reversed_floor_quotient(input: Tensor, other: Any) -> Tensor:
    divisor, dividend = _promoted(input, other)
    return dividend // divisor


@translates("__rmod__")
def _reversed_remainder(input: Tensor, other: Any) -> Tensor:
    divisor, dividend = _promoted(input, other)
    return dividend % divisor


@translates("_is_all_true")
def _is_all_true(input: Tensor) -> Tensor:
    """Test the condition of ``torch._check_tensor_all``, with which transformers checks its inputs."""
    return input.all()


@translates("signbit")
def _signbit(input: Tensor) -> Tensor:
    if not input.is_floating_point():
        return input.long() < 0
    return (input < 0) | (1 / input < 0)  # 1 / -0.0 is negative


@translates("copysign")
def _copysign(input: Tensor, other: Any) -> Tensor:
    size, other = map(as_float, _promoted(input, other))
    # A product keeps the sign of a zero, which ONNX Runtime's Where drops.
    return size.abs() * (1 - 2 * _signbit(other).to(size.dtype))


@translates("atan2", "arctan2")
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of a point. The exporter's own gives -pi on the negative axis, where PyTorch gives pi."""
    y, x = map(as_float, _promoted(input, other))
    slope = torch.where(y == 0, 0, torch.where(y.abs() == x.abs(), 1, (y / x).abs()))
    return _copysign(torch.where(_signbit(x), math.pi - slope.atan(), slope.atan()), y)


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """Return the length of a vector, scaled so that no square overflows."""
    limits = torch.finfo(torch.result_type(input, other))
    unit = torch.maximum(input.abs(), other.abs()).clamp(limits.tiny, limits.max)
    return unit * ((input / unit).square() + (other / unit).square()).sqrt()


@translates("hypot")
def _hypot(input: Tensor, other: Tensor) -> Tensor:
    return torch.where((input.abs() == math.inf) | (other.abs() == math.inf), math.inf, hypot(input, other))


@translates("fmax")
def _fmax(input: Tensor, other: Tensor) -> Tensor:
    return torch.where((input > other) | as_float(other).isnan(), input, other)


@translates("fmin")
def _fmin(input: Tensor, other: Tensor) -> Tensor:
    return torch.where((input < other) | as_float(other).isnan(), input, other)


@translates("expm1")
def _expm1(input: Tensor) -> Tensor:
    return torch.where(input.abs() < 0.01, input * (1 + input / 2 * (1 + input / 3)), input.exp() - 1)


@translates("log1p")
def _log1p(input: Tensor) -> Tensor:
    return torch.where(input.abs() < 0.01, input * (1 - input * (1 / 2 - input / 3)), (1 + input).log())


@translates("log_sigmoid")
def _log_sigmoid(input: Tensor) -> Tensor:
    """The exporter takes the logarithm of a sigmoid, which is -inf from about -17 on."""
    return input.clamp(max=0) - _log1p((-input.abs()).exp())


@translates("logit")
def _logit(input: Tensor, eps: float | None = None) -> Tensor | None:
    if eps is None or eps <= 0.5:
        return None
    clamped = torch.where(input < eps, eps, input.clamp(max=1 - eps))
    return (clamped / (1 - clamped)).log()


@translates("frexp")
def _frexp(input: Tensor) -> Any:
    """Scale by powers of two, which is exact, until the size is between a half and one."""
    mantissa, exponent = input, torch.zeros_like(input, dtype=torch.int32)
    is_ordinary = (input != 0) & (input.abs() < math.inf)
    largest = int(math.log2(torch.finfo(input.dtype).max / 2)).bit_length() - 1
    for power in (largest, *range(largest, -1, -1)):
        step = 2**power
        is_large = is_ordinary & (mantissa.abs() >= 2.0 ** (step - 1))
        is_small = is_ordinary & (mantissa.abs() < 2.0**-step)
        mantissa = torch.where(is_large, mantissa * 2.0**-step, torch.where(is_small, mantissa * 2.0**step, mantissa))
        exponent = exponent + (is_large.int() - is_small.int()) * step
    return torch.return_types.frexp((mantissa, exponent))


@translates("nextafter")
def _nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Add a little more than half of the gap to the next float, and let rounding do the rest."""
    input, other = _promoted(input, other)
    limits = torch.finfo(input.dtype)
    finite = input.clamp(limits.min, limits.max)
    step = (finite.abs() * (limits.eps / 2 * (1 + limits.eps))).clamp(min=limits.tiny * limits.eps)
    moved = torch.where(finite == input, finite + torch.where(other > input, step, -step), finite)
    return torch.where(input.isnan() | other.isnan(), math.nan, torch.where(input == other, other, moved))


@translates("i0")
def bessel_i0(input: Tensor) -> Tensor:
    """Average exp(x cos t) over half a turn, for which the midpoint rule converges exponentially."""
    x = as_float(input)
    angles = (torch.arange(_BESSEL_POINTS, dtype=x.dtype, device=x.device) + 0.5) * (math.pi / _BESSEL_POINTS)
    return (x.unsqueeze(-1) * angles.cos()).exp().mean(-1)


@translates("lgamma", "gammaln")
def _lgamma(input: Tensor) -> Tensor:
    """Use Stirling's series at x + 6, and the reflection formula below one half."""
    x = torch.where(input < 0.5, 1 - input, input)
    z = x + 6
    series = (z - 0.5) * z.log() - z + 0.5 * math.log(2 * math.pi) + (1 / 12 - 1 / (360 * z * z)) / z
    plain = series - sum((x + step).log() for step in range(6))
    return torch.where(
        input < 0.5, math.log(math.pi) - (math.pi * (input - input.round())).sin().abs().log() - plain, plain
    )


@translates("digamma", "psi")
def _digamma(input: Tensor) -> Tensor:
    x = torch.where(input < 0.5, 1 - input, input)
    z = x + 6
    plain = z.log() - 0.5 / z - (1 / 12 - 1 / (120 * z * z)) / (z * z) - sum(1 / (x + step) for step in range(6))
    reflected = plain - math.pi / (math.pi * (input - input.round())).tan()
    return torch.where((input < 0) & (input == input.round()), math.nan, torch.where(input < 0.5, reflected, plain))


@translates("erfinv")
def _erfinv(input: Tensor) -> Tensor:
    """Start from a closed-form guess that is good to 0.2%, and take two Newton steps."""
    log = ((1 - input) * (1 + input)).log()
    middle = 2 / (math.pi * 0.147) + log / 2
    guess = x = input.sign() * ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(2):
        x = x - (x.erf() - input) * (math.sqrt(math.pi) / 2) * (x * x).exp()
    return torch.where(input.abs() < 1, x, torch.where(input.abs() == 1, input * math.inf, guess))


@translates("arange")
def _arange(start: Any, end: Any, step: Any = 1, **options: Any) -> Tensor | None:
    """Count the elements in float64, as PyTorch does. ONNX counts in float32, which can give one more."""
    numbers, dtype = (start, end, step), options.pop("dtype", None) or torch.get_default_dtype()
    is_fixed = all(isinstance(number, int | float) for number in numbers)
    if not (is_fixed and dtype.is_floating_point) or all(float(number).is_integer() for number in numbers):
        return None
    steps = torch.arange(math.ceil((end - start) / step), dtype=torch.promote_types(dtype, torch.float32), **options)
    return (steps * step + start).to(dtype)


@translates("linspace")
def _linspace(start: Any, end: Any, steps: Size, *, dtype: torch.dtype | None = None, **options: Any) -> Tensor | None:
    """Count from the nearer end, as PyTorch does. The exporter's own fixes a dynamic number of steps."""
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point:
        return None
    counts = torch.arange(steps, dtype=torch.promote_types(dtype, torch.float32), **options)
    gaps = counts.new_ones(()) * (steps - 1)
    step = (counts.new_ones(()) * end - start) / gaps.clamp(min=1)
    return torch.where(2 * counts <= gaps, start + step * counts, end - step * (gaps - counts)).to(dtype)


def _power_of_two(exponent: Tensor) -> Tensor:
    """Look up 2 to the power of 0 to 63, wrapped as int64 is; and 0 for other exponents."""
    table = torch.tensor([*(2**power for power in range(63)), -(2**63), 0], device=exponent.device)
    return table[torch.where((exponent < 0) | (exponent > 63), 64, exponent).flatten()].reshape(exponent.shape)


@translates("bitwise_left_shift", "__lshift__")
def _shifted_left(input: Tensor, other: Any) -> Tensor | None:
    if not isinstance(input, Tensor) or input.is_floating_point():
        return None
    input, other = _promoted(input, other)
    product, limits = input.long() * _power_of_two(other.long()), torch.iinfo(input.dtype)
    if limits.bits < 64:  # a Cast needn't wrap
        product = (product - limits.min) % 2**limits.bits + limits.min
    return product.to(input.dtype)


@translates("bitwise_right_shift", "__rshift__")
def _shifted_right(input: Tensor, other: Any) -> Tensor | None:
    if not isinstance(input, Tensor) or input.is_floating_point():
        return None
    input, other = _promoted(input, other)
    wide, divisor = input.long(), _power_of_two(other.long())
    return torch.where(divisor > 0, wide // torch.where(divisor > 0, divisor, 1), -(wide < 0).long()).to(input.dtype)
