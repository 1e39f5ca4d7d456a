"""An autoencoder, of which only ``decode`` is wanted. Its attention has one head, and room for surgery."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

METHOD = "decode"
LATENT, WIDTH = 4, 32


class Attention(nn.Module):
    """Attention between all pixels, written for any number of heads and used with one."""

    def __init__(self, heads: int = 1) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.GroupNorm(4, WIDTH)
        self.query, self.key, self.value, self.project = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        for layer in (self.query, self.key, self.value):
            nn.init.normal_(layer.weight, std=0.25)  # so that attention is far from uniform

    def split_heads(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens.view(tokens.shape[0], -1, self.heads, WIDTH // self.heads).transpose(1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, channels, height, width = x.shape
        tokens = self.norm(x).view(batch, channels, height * width).transpose(1, 2)
        query = self.split_heads(self.query(tokens))
        key = self.split_heads(self.key(tokens))
        value = self.split_heads(self.value(tokens))
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = self.project(attended.transpose(1, 2).reshape(batch, -1, channels))
        return x + tokens.transpose(1, 2).reshape(batch, channels, height, width)


class Autoencoder(nn.Module):
    """Turns pictures into latents of half the size, and back."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, WIDTH, 4, stride=2, padding=1), nn.SiLU(), nn.Conv2d(WIDTH, LATENT, 1)
        )
        self.widen = nn.Conv2d(LATENT, WIDTH, 3, padding=1)
        self.attention = Attention()
        self.norm = nn.GroupNorm(4, WIDTH)
        self.to_image = nn.Conv2d(WIDTH, 3, 3, padding=1)

    def decode(self, latent: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.attention(self.widen(latent))
        features = nn.functional.interpolate(features, scale_factor=2.0)
        return {"image": self.to_image(nn.functional.silu(self.norm(features)))}

    def forward(self, picture: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.decode(self.encoder(picture))


def create() -> tuple[nn.Module, dict[str, Any]]:
    """Make the model and its example arguments."""
    return Autoencoder(), {"latent": torch.randn(1, LATENT, 8, 8)}
