"""A small residual network that exports and builds without trouble."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from workbench.models.demos.calibration import fit_batch_norms, pictures


class ResidualBlock(nn.Module):
    """Two convolutions and a shortcut around them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.norm(self.conv1(x))
        branch = self.conv2(torch.relu(branch))
        return torch.relu(x + branch)


class Classifier(nn.Module):
    """Scores an image for ten classes."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.block = ResidualBlock(16)
        self.head = nn.Linear(16, 10)

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.norm(self.stem(image))
        features = torch.relu(features)
        features = self.block(features)
        pooled = features.mean(dim=(2, 3))
        return {"logits": self.head(pooled)}


def create() -> tuple[nn.Module, dict[str, Any]]:
    """Make the model and its example arguments."""
    model = Classifier()
    fit_batch_norms(model, lambda: model(pictures(8, 32)))
    return model, {"image": pictures(1, 32)}
