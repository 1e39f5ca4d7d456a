"""The torch.fft family, stft and istft, written with transforms of one whole axis, which export as DFT; and windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.exporting.workarounds.translations.axes import (
    Size,
    as_float,
    is_traced,
    padded,
    per_axis,
    picked,
    positions,
    with_length,
)
from workbench.exporting.workarounds.translations.complex_numbers import conjugate, joined, parts
from workbench.exporting.workarounds.translations.elementwise import bessel_i0
from workbench.exporting.workarounds.translations.indexing import roll
from workbench.exporting.workarounds.translations.table import translates, translates_complex

_Transform = Callable[[Tensor, Size, int, str | None], Tensor]
_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _translates_both(name: str, function: Callable[..., Any]) -> None:
    translates(name)(function)
    translates_complex(name)(lambda _, *args, **kwargs: function(*args, **kwargs))


def _complex_of_length(x: Tensor, dim: int, length: Size) -> Tensor:
    if x.is_complex() and length is None:
        return x
    return joined(*(as_float(part if length is None else with_length(part, dim, length)) for part in parts(x)))


def _with_real_ends(spectrum: Tensor, dim: int, length: Size) -> Tensor:
    """Zero the imaginary part where a real signal's spectrum has none. Rounding there turns a phase of pi into -pi."""
    real, imaginary = parts(spectrum)
    frequencies = positions(real, dim)
    return joined(real, torch.where((frequencies == 0) | (2 * frequencies == length), 0, imaginary))


def _fft(input: Tensor, n: Size = None, dim: int = -1, norm: str | None = None) -> Tensor:
    result: Tensor = torch.fft.fft(_complex_of_length(input, dim, n), dim=dim, norm=norm)
    return result if input.is_complex() else _with_real_ends(result, dim, result.shape[dim])


def _ifft(input: Tensor, n: Size = None, dim: int = -1, norm: str | None = None) -> Tensor:
    result: Tensor = torch.fft.ifft(_complex_of_length(input, dim, n), dim=dim, norm=norm)
    return result


def _rfft(input: Tensor, n: Size = None, dim: int = -1, norm: str | None = None) -> Tensor:
    signal = as_float(input if n is None else with_length(input, dim, n))
    return _with_real_ends(torch.fft.rfft(signal, dim=dim, norm=norm), dim, signal.shape[dim])


def _irfft(input: Tensor, n: Size = None, dim: int = -1, norm: str | None = None) -> Tensor:
    n = 2 * (input.shape[dim] - 1) if n is None else n
    result: Tensor = torch.fft.irfft(_with_real_ends(_complex_of_length(input, dim, n // 2 + 1), dim, n), n, dim, norm)
    return result


def _hfft(input: Tensor, n: Size = None, dim: int = -1, norm: str | None = None) -> Tensor:
    return _irfft(conjugate(None, as_float(input) if not input.is_complex() else input), n, dim, _OPPOSITE_NORM[norm])


def _ihfft(input: Tensor, n: Size = None, dim: int = -1, norm: str | None = None) -> Tensor:
    return conjugate(None, _rfft(input, n, dim, _OPPOSITE_NORM[norm]))


def _on_several_axes(
    last: _Transform, others: _Transform, input: Tensor, s: Any = None, dim: Any = None, norm: str | None = None
) -> Tensor:
    """Apply ``last`` to the last of the axes, and ``others`` to the rest while the tensor is complex."""
    if dim is None:
        dim = range(-(input.dim() if s is None else len(s)), 0)
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    sizes = [None] * len(dims) if s is None else list(s)
    # A size of -1 stands for the input's.
    sizes = [input.shape[axis] if isinstance(n, int) and n == -1 else n for axis, n in zip(dims, sizes, strict=True)]
    steps = [(last, sizes[-1], dims[-1]), *((others, n, axis) for n, axis in zip(sizes[:-1], dims[:-1], strict=True))]
    if last in (_irfft, _hfft):  # these give a real tensor
        steps.reverse()
    for transform, n, axis in steps:
        input = transform(input, n, axis, norm)
    return input


def _on_two_axes(
    last: _Transform, others: _Transform, input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: str | None = None
) -> Tensor:
    return _on_several_axes(last, others, input, s, dim, norm)


for _name, _last, _others in [
    ("fft", _fft, _fft),
    ("ifft", _ifft, _ifft),
    ("rfft", _rfft, _fft),
    ("irfft", _irfft, _ifft),
    ("hfft", _hfft, _fft),
    ("ihfft", _ihfft, _ifft),
]:
    _translates_both(f"fft_{_name}", _last)
    _translates_both(f"fft_{_name}2", functools.partial(_on_two_axes, _last, _others))
    _translates_both(f"fft_{_name}n", functools.partial(_on_several_axes, _last, _others))


def _shifted(sign: int, input: Tensor, dim: Any = None) -> Tensor:
    if input.is_complex():
        return joined(*(_shifted(sign, part, dim) for part in parts(input)))
    dims = list(range(input.dim())) if dim is None else per_axis(dim, 1)
    return roll(input, [sign * (input.shape[axis] // 2) for axis in dims], dims) if dims else input.clone()


_translates_both("fft_fftshift", functools.partial(_shifted, 1))
_translates_both("fft_ifftshift", functools.partial(_shifted, -1))


@translates("fft_fftfreq")
def _fftfreq(n: Size, d: float = 1.0, *, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    steps = torch.arange(n, **options)
    return torch.where(2 * steps < n, steps, steps - n).to(dtype or torch.get_default_dtype()) / n / d


@translates("fft_rfftfreq")
def _rfftfreq(n: Size, d: float = 1.0, *, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return torch.arange(n // 2 + 1, **options).to(dtype or torch.get_default_dtype()) / n / d


def _full_window(window: Tensor | None, win_length: int | None, n_fft: int, signal: Tensor) -> Tensor:
    """Return the window with zeros on both sides, so that it is as long as a frame."""
    if window is None:
        window = torch.ones(win_length or n_fft, dtype=signal.dtype.to_real(), device=signal.device)
    before = (n_fft - window.shape[0]) // 2
    return padded(window, 0, before, n_fft - window.shape[0] - before)


def _stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor | None:
    if is_traced(input) or (window is not None and window.is_complex()):
        return None  # the legacy exporter has no complex tensors, but an STFT of its own
    hop = hop_length or n_fft // 4
    weights = _full_window(window, win_length, n_fft, input)
    margin = (n_fft - (win_length or n_fft)) // 2 if align_to_window else 0

    def frames_of(signal: Tensor) -> Tensor:
        if center:
            signal = functional.pad(signal.unsqueeze(-2), [n_fft // 2] * 2, pad_mode).squeeze(-2)
        signal = padded(signal, -1, margin, margin)
        starts = torch.arange((signal.shape[-1] - n_fft) // hop + 1, device=input.device) * hop
        return picked(signal, -1, starts.unsqueeze(-1) + torch.arange(n_fft, device=input.device)) * weights

    frames = joined(*map(frames_of, parts(input))) if input.is_complex() else frames_of(input)
    transform = _fft if input.is_complex() or onesided is False else _rfft
    pairs = torch.view_as_real(transform(frames, norm="ortho" if normalized else None)).transpose(-2, -3).contiguous()
    return torch.view_as_complex(pairs) if return_complex or (return_complex is None and input.is_complex()) else pairs


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """Add up frames of [batch, count, length] that start ``hop`` apart. The result ends in less than a hop of zeros."""
    pieces = -(-frames.shape[-1] // hop)
    channels = with_length(frames, -1, pieces * hop).unflatten(-1, (pieces, hop)).transpose(1, 2)
    delays = torch.eye(pieces, dtype=frames.dtype, device=frames.device).reshape(pieces, 1, pieces, 1)
    return functional.conv_transpose2d(channels, delays).flatten(1)


def _istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size = None,
    return_complex: bool = False,
) -> Tensor | None:
    if window is not None and window.is_complex():
        return None
    hop = hop_length or n_fft // 4
    weights = _full_window(window, win_length, n_fft, input)
    spectra = joined(*((part if input.dim() == 3 else part[None]).mT for part in parts(input)))
    start = n_fft // 2 if center else 0
    kept = n_fft + hop * (input.shape[-1] - 1) - start
    envelope = _overlapped(weights.square().expand(1, input.shape[-1], n_fft), hop)
    envelope = torch.where(envelope == 0, 1, envelope)

    def signal_of(frames: Tensor) -> Tensor:
        signal = _overlapped(frames * weights, hop) / envelope
        if length is None:
            signal = signal.narrow(-1, start, kept - start)
        else:
            signal = with_length(signal.narrow(-1, start, kept), -1, length)
        return signal if input.dim() == 3 else signal[0]

    norm = "ortho" if normalized else None
    if return_complex:
        return joined(*map(signal_of, parts(_ifft(spectra, norm=norm))))
    return signal_of(_irfft(spectra, n_fft, norm=norm))


_translates_both("stft", _stft)
_translates_both("istft", _istft)


def _window(shape: Callable[[Tensor], Tensor], length: Size, periodic: bool, options: dict[str, Any]) -> Tensor:
    """Make a window from its shape, which is a function on -1 to 1."""
    dtype = options.pop("dtype", None) or torch.get_default_dtype()
    steps = torch.arange(length, dtype=torch.promote_types(dtype, torch.float32), **options)
    if isinstance(length, int) and length <= 1:
        return torch.ones_like(steps, dtype=dtype)
    return shape(2 * steps / (length if periodic else length - 1) - 1).to(dtype)


@translates("hamming_window")
def _hamming(length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any) -> Tensor:
    return _window(lambda x: alpha + beta * (math.pi * x).cos(), length, periodic, options)


@translates("hann_window")
def _hann(length: Size, periodic: bool = True, **options: Any) -> Tensor:
    return _hamming(length, periodic, 0.5, 0.5, **options)


@translates("blackman_window")
def _blackman(length: Size, periodic: bool = True, **options: Any) -> Tensor:
    def shape(x: Tensor) -> Tensor:
        return 0.42 + 0.5 * (math.pi * x).cos() + 0.08 * (2 * math.pi * x).cos()

    return _window(shape, length, periodic, options)


@translates("bartlett_window")
def _bartlett(length: Size, periodic: bool = True, **options: Any) -> Tensor:
    return _window(lambda x: 1 - x.abs(), length, periodic, options)


@translates("kaiser_window")
def _kaiser(length: Size, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    def shape(x: Tensor) -> Tensor:
        return bessel_i0(beta * (1 - x * x).clamp(min=0).sqrt()) / bessel_i0(x.new_full((), beta))

    return _window(shape, length, periodic, options)
