"""An inpainting network with Fourier convolutions. It takes a dict, and TensorRT refuses its DFT nodes."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from workbench.models.demos.calibration import fit_batch_norms, pictures


class FourierUnit(nn.Module):
    """A 1x1 convolution over the spectrum, through which each pixel sees the whole picture."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(2 * channels, 2 * channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(2 * channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spectrum = torch.fft.rfftn(x, dim=(-2, -1), norm="ortho")
        parts = torch.cat([spectrum.real, spectrum.imag], dim=1)
        real, imaginary = torch.relu(self.norm(self.mix(parts))).chunk(2, dim=1)
        return torch.fft.irfftn(torch.complex(real, imaginary), s=x.shape[-2:], dim=(-2, -1), norm="ortho")


class FourierBlock(nn.Module):
    """A local branch and a global one, added to a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.spectral = FourierUnit(channels)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + torch.relu(self.norm(self.local(x) + self.spectral(x)))


class Inpainter(nn.Module):
    """Fills in the part of ``batch["image"]`` where ``batch["mask"]`` is 1."""

    def __init__(self, channels: int = 8) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(4, channels, 4, stride=2, padding=1), nn.BatchNorm2d(channels), nn.ReLU())
        self.blocks = nn.Sequential(FourierBlock(channels), FourierBlock(channels))
        self.up = nn.Sequential(nn.ConvTranspose2d(channels, 3, 4, stride=2, padding=1), nn.BatchNorm2d(3))

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        image, mask = batch["image"], batch["mask"]
        features = self.down(torch.cat([image * (1 - mask), mask], dim=1))
        predicted = torch.sigmoid(self.up(self.blocks(features)))
        return {"predicted": predicted, "inpainted": mask * predicted + (1 - mask) * image}


def _batch(count: int) -> dict[str, torch.Tensor]:
    mask = torch.zeros(count, 1, 32, 32)
    mask[..., 8:20, 10:26] = 1
    return {"image": pictures(count, 32), "mask": mask}


def create() -> tuple[nn.Module, dict[str, Any]]:
    """Make the model and its example arguments."""
    model = Inpainter()
    fit_batch_norms(model, lambda: model(_batch(8)))
    return model, {"batch": _batch(1)}
