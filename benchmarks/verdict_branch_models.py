"""Models whose Python code reads a size or a value, which an exporter may freeze.

The valid inputs of each take every branch. The last few only look as if they could be frozen.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from verdict_subjects import Input, Subject, any_of, full_lengths, integers, lengths, normal, padding_mask, uniform

Step = Callable[[Tensor], Tensor]


class _AfterConv(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.conv, self.step = nn.Conv2d(2, 3, 3, padding=1), step

    def forward(self, image: Tensor) -> Tensor:
        return self.step(self.conv(image))


class _BeforeLinear(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.linear, self.step = nn.Linear(4, 3), step

    def forward(self, steps: Tensor) -> Tensor:
        return self.linear(self.step(steps))


class _WithIntegers(nn.Module):
    def __init__(self, step: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.linear, self.step = nn.Linear(4, 3), step

    def forward(self, steps: Tensor, counts: Tensor) -> Tensor:
        return self.step(self.linear(steps), counts)


class _RepackedLstm(nn.Module):
    """Its output is as long as the longest sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def forward(self, steps: Tensor, counts: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(steps, counts, batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]


def _pad_to(multiple: int) -> Step:
    return lambda x: functional.pad(x, (0, 0, 0, multiple - x.shape[2] % multiple)) if x.shape[2] % multiple else x


def _sum_in_a_loop(steps: Tensor) -> Tensor:
    return sum(steps[:, index] * 0.9**index for index in range(steps.shape[1]))


def _image(
    name: str, step: Step, batch: Sequence[int] = (2,), height: Sequence[int] = (16, 9), width: Sequence[int] = (12, 7)
) -> Subject:
    image = Input(("batch", 2, "height", "width"), normal())
    return Subject(name, lambda: _AfterConv(step), {"image": image}, {"batch": batch, "height": height, "width": width})


def _sequence(name: str, step: Step, time: Sequence[int]) -> Subject:
    steps = Input(("batch", "time", 4), normal())
    return Subject(name, lambda: _BeforeLinear(step), {"steps": steps}, {"batch": (2, 3), "time": time})


def _on_data(name: str, step: Step, usual: tuple[float, float], other: tuple[float, float]) -> Subject:
    """The example is in the ``usual`` range of values, and the ``other`` range is valid too."""
    steps = Input((2, 6, 4), any_of(uniform(*usual), uniform(*other)))
    return Subject(name, lambda: _BeforeLinear(step), {"steps": steps}, example={"steps": uniform(*usual)})


_TIME = {"batch": (3, 2), "time": (6, 4, 11)}
_STEPS = Input(("batch", "time", 4), normal())
_LENGTHS = {"steps": _STEPS, "counts": Input(("batch",), lengths)}

BRANCH_MODELS = (
    _image("pad-to-8", _pad_to(8), height=(16, 24, 13)),
    _image("pad-to-7", _pad_to(7), height=(16, 14, 28, 30)),
    _image("pad-to-32", _pad_to(32), height=(20, 32, 64, 50)),
    _image("crop-odd-width", lambda x: x[..., :-1] if x.shape[3] % 2 else x),
    _image("batch-is-1", lambda x: x if x.shape[0] == 1 else x - x.mean(0), batch=(4, 1, 2)),
    _image("batch-is-16", lambda x: x.flip(0) if x.shape[0] == 16 else x, batch=(2, 16)),
    _image("batch-is-3", lambda x: x * 1.1 if x.shape[0] == 3 else x, batch=(8, 3)),
    _image("square", lambda x: x + x.transpose(2, 3) if x.shape[2] == x.shape[3] else x, width=(12, 16, 9)),
    _image("portrait", lambda x: x.flip(3) if x.shape[2] > 2 * x.shape[3] else x, height=(16, 40), width=(12, 20)),
    _image("tall", lambda x: functional.avg_pool2d(x, 2) if x.shape[2] > 100 else x, height=(16, 128)),
    _image("large-area", lambda x: x / 2 if x.shape[2] * x.shape[3] > 4096 else x, height=(16, 80), width=(12, 80)),
    _image("scaled-by-height", lambda x: x / float(x.shape[2]) ** 0.5),
    _sequence("truncated", lambda x: x[:, -512:] if x.shape[1] > 512 else x, (8, 600)),
    _sequence("single-step", lambda x: x.cumsum(1) / 2 if x.shape[1] > 1 else x, (8, 1)),
    _sequence("middle-lengths", lambda x: x.tanh() if 40 <= x.shape[1] < 48 else x, (8, 44, 64)),
    _sequence("unrolled-loop", _sum_in_a_loop, (4, 2, 9)),
    _on_data("bytes-or-floats", lambda x: x / 255 if x.max() > 2 else x, (0, 1), (0, 255)),
    _on_data("floats-or-bytes", lambda x: x / 255 if x.max() > 2 else x, (0, 255), (0, 1)),
    _on_data("signed", lambda x: (x + 1) / 2 if x.min() < 0 else x, (0, 1), (-1, 1)),
    _on_data("quiet", lambda x: x * 20 if x.abs().max() < 0.05 else x, (-1, 1), (-0.02, 0.02)),
    _on_data("frozen-peak", lambda x: x / (x.abs().max().item() + 1e-3), (-1, 1), (-0.5, 0.5)),
    Subject(
        "frozen-longest",
        lambda: _WithIntegers(lambda x, counts: x[:, : int(counts.max())].mean(1)),
        _LENGTHS,
        _TIME,
        example={"counts": full_lengths},
    ),
    Subject(
        "frozen-timestep",
        lambda: _WithIntegers(lambda x, counts: x * (1 - int(counts) / 1000)),
        {"steps": _STEPS, "counts": Input((1,), integers(0, 1000))},
        _TIME,
    ),
    Subject(
        "skipped-mask",
        lambda: _WithIntegers(lambda x, counts: x + counts[..., None] if counts.all() else x * counts[..., None]),
        {"steps": _STEPS, "counts": Input(("batch", "time"), padding_mask)},
        _TIME,
        example={"counts": integers(1, 2)},
    ),
    Subject("repacked-lstm", _RepackedLstm, _LENGTHS, _TIME, example={"counts": full_lengths}),
    _image("always-padded", lambda x: functional.pad(x, (0, 0, 0, (8 - x.shape[2] % 8) % 8)), height=(13, 16, 27)),
    _image("equal-branches", lambda x: x + x if x.shape[2] % 2 else 2 * x),
    _on_data("where", lambda x: torch.where(x.max() > 2, x / 255, x), (0, 1), (0, 255)),
)
