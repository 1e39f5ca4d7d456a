"""A network whose inputs, weights and outputs all fit fp16, and whose squares don't."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

WIDTH = 32


class RootMeanSquareNorm(nn.Module):
    """Spelt out, as language models have it. A value above 256 overflows fp16 when it is squared."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        power = (x * x).mean(dim=-1, keepdim=True)
        return x / torch.sqrt(power + 1e-5)


class LoudNetwork(nn.Module):
    """Scores feature vectors, by way of activations in the hundreds."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(16, WIDTH)
        self.amplify = nn.Linear(WIDTH, WIDTH)
        self.norm = RootMeanSquareNorm()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.head = nn.Linear(WIDTH, 8)
        nn.init.normal_(self.amplify.weight, std=150.0)

    def forward(self, features: torch.Tensor) -> dict[str, torch.Tensor]:
        hidden = self.amplify(torch.tanh(self.embed(features)))
        hidden = self.norm(hidden)
        return {"scores": self.head(hidden + self.mlp(hidden))}


def create() -> tuple[nn.Module, dict[str, Any]]:
    """Make the model and its example arguments."""
    return LoudNetwork(), {"features": torch.randn(4, 16)}
