"""A model that verdicts are measured on: how to initialise it, and how to draw its valid inputs."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import nn

Arrays = dict[str, np.ndarray]
Sizes = Mapping[str, int]
Values = Callable[[np.random.Generator, tuple[int, ...], Sizes], np.ndarray]
Exporter = Literal["default", "legacy"]


def seeded(seed: int, *names: str) -> np.random.Generator:
    """Return the generator for one purpose, so that no case depends on which others run."""
    return np.random.default_rng([seed, zlib.crc32("/".join(names).encode())])


@dataclass(frozen=True)
class Input:
    """One input's shape, in which a string names an axis, and its valid values."""

    shape: tuple[int | str, ...]
    values: Values

    def draw(self, random: np.random.Generator, sizes: Sizes) -> np.ndarray:
        shape = tuple(sizes[axis] if isinstance(axis, str) else axis for axis in self.shape)
        array = self.values(random, shape, sizes)
        return array.astype(np.float32) if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class Subject:
    """A model and its valid inputs.

    Attributes:
        name: The first part of its cases' names.
        build: Makes the module.
        inputs: The arguments of its ``forward``.
        sizes: Valid sizes of each named axis. The first is the example's.
        exporter: The exporter whose graph is edited.
        channel_axis: Where the channels are in outputs of rank 2 or 3. At higher ranks they are on axis 1.
        example: Other values for some of the example's inputs, where it shows only a part of what is valid.
    """

    name: str
    build: Callable[[], nn.Module]
    inputs: Mapping[str, Input]
    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    exporter: Exporter = "legacy"
    channel_axis: int = -1
    example: Mapping[str, Values] = field(default_factory=dict)

    @property
    def dynamic(self) -> dict[str, dict[int, str]]:
        """The ``dynamic`` option of an export."""
        axes = {
            name: {position: axis for position, axis in enumerate(item.shape) if isinstance(axis, str)}
            for name, item in self.inputs.items()
        }
        return {name: named for name, named in axes.items() if named}

    def draw_example(self, random: np.random.Generator) -> Arrays:
        """Draw a batch at the example's sizes."""
        sizes = {axis: valid[0] for axis, valid in self.sizes.items()}
        return {
            name: Input(item.shape, self.example.get(name, item.values)).draw(random, sizes)
            for name, item in self.inputs.items()
        }

    def draw_valid(self, random: np.random.Generator, at_least: int = 8) -> list[Arrays]:
        """Draw a batch for every combination of the valid sizes, and go round again if those are too few."""
        combinations = [dict(zip(self.sizes, sizes, strict=True)) for sizes in itertools.product(*self.sizes.values())]
        return [
            {name: item.draw(random, sizes) for name, item in self.inputs.items()}
            for sizes in itertools.islice(itertools.cycle(combinations), max(at_least, len(combinations)))
        ]

    def module(self, seed: int) -> nn.Module:
        """Build the module with weights that carry its inputs through, and with running statistics that fit them."""
        random = seeded(seed, self.name, "weights")
        torch.manual_seed(int(random.integers(2**31)))
        module = self.build()
        with torch.no_grad():
            for layer in module.modules():
                _initialise(layer)
            for batch in self.draw_valid(random):
                module(**tensors(batch))
        return module.eval().requires_grad_(False)


def tensors(batch: Arrays, dtype: torch.dtype = torch.float32) -> dict[str, torch.Tensor]:
    """Copy a batch to PyTorch, with its floats in the given type."""
    return {
        name: torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None) for name, array in batch.items()
    }


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        layer.momentum = None  # the plain mean of all batches
    for name, parameter in layer.named_parameters(recurse=False):
        if isinstance(layer, nn.Embedding):
            parameter.normal_()
        elif parameter.ndim > 1:
            parameter.normal_(std=1.2 * parameter[0].numel() ** -0.5)
        elif "bias" in name:
            parameter.normal_(std=0.2)
        else:
            parameter.uniform_(0.5, 1.5)


def normal(mean: float = 0, spread: float = 1) -> Values:
    """Normally distributed floats."""
    return lambda random, shape, _: random.normal(mean, spread, shape)


def uniform(low: float = 0, high: float = 1) -> Values:
    """Evenly distributed floats."""
    return lambda random, shape, _: random.uniform(low, high, shape)


def integers(low: int, high: int) -> Values:
    """Integers from ``low`` up to ``high``, which is left out."""
    return lambda random, shape, _: random.integers(low, high, shape)


def any_of(*choices: Values) -> Values:
    """One of several distributions for the whole array."""
    return lambda random, shape, sizes: choices[random.integers(len(choices))](random, shape, sizes)


def lengths(random: np.random.Generator, shape: tuple[int, ...], sizes: Sizes) -> np.ndarray:
    """The lengths of padded sequences, longest first."""
    return -np.sort(-random.integers(1, sizes["time"] + 1, shape))


def full_lengths(_: np.random.Generator, shape: tuple[int, ...], sizes: Sizes) -> np.ndarray:
    """Lengths of sequences that have no padding."""
    return np.full(shape, sizes["time"])


def padding_mask(random: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    """Rows of at least one 1, and then zeros."""
    return (np.arange(shape[1]) < random.integers(1, shape[1] + 1, (shape[0], 1))).astype(np.int64)


def padded_rows(random: np.random.Generator, shape: tuple[int, ...], sizes: Sizes) -> np.ndarray:
    """Sequences of normal vectors, which end in vectors of zeros."""
    return random.normal(size=shape) * padding_mask(random, shape[:2], sizes)[..., None]


def holes(random: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    """A float mask that hides a third of the pixels."""
    return (random.random(shape) > 1 / 3).astype(float)


def sound(random: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    """Tones in noise, from quiet to loud."""
    rows = (*shape[:-1], 1)
    tone = np.sin(random.uniform(0.05, 2, rows) * np.arange(shape[-1]))
    return (tone + random.normal(0, 0.3, shape)) * 10 ** random.uniform(-2, -0.4, rows)


def pixel_boxes(random: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    """Boxes as left, top, right and bottom, with a positive area."""
    corners = random.uniform(0, 200, (*shape[:-1], 2))
    return np.concatenate([corners, corners + random.uniform(20, 200, corners.shape)], -1)
