"""A transformer over several frames. Neither exporter takes it as it is, for reasons that real 3-D models share."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from workbench.models.demos.calibration import pictures

PATCH, WIDTH, HEADS = 4, 32, 2


class PatchPositions:
    """The row and column of each patch, cached in a plain dict that an export would fill with fake tensors."""

    def __init__(self) -> None:
        self.cache: dict[tuple[int, int], torch.Tensor] = {}

    def __call__(self, rows: int, columns: int, device: torch.device) -> torch.Tensor:
        if (rows, columns) not in self.cache:
            ys, xs = torch.arange(rows, device=device), torch.arange(columns, device=device)
            self.cache[rows, columns] = torch.cartesian_prod(ys, xs)
        return self.cache[rows, columns]


class Rotary(nn.Module):
    """Turns pairs of features by angles that grow with a patch's row and column."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[int, torch.Tensor] = {}

    def forward(self, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        size = int(positions.max()) + 1
        if size not in self.tables:
            speeds = 0.5 ** torch.arange(x.shape[-1] // 4, device=x.device)
            self.tables[size] = torch.arange(size, device=x.device)[:, None] * speeds
        angles = self.tables[size][positions].flatten(1)
        first, second = x.chunk(2, dim=-1)
        return torch.cat(
            [first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1
        )


class Block(nn.Module):
    """Attention with rotary positions, and then an MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.rotary = Rotary()
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        nn.init.normal_(self.qkv.weight, std=0.25)  # so that attention is far from uniform, and positions matter

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norm(tokens)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        query, key = self.rotary(query, positions), self.rotary(key, positions)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.project(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class MultiView(nn.Module):
    """Gives a depth map and a camera pose for each of ``images``: batch, frames, 3, height, width."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, WIDTH, PATCH, stride=PATCH)
        self.positions = PatchPositions()
        self.within_frame, self.across_frames = Block(), Block()
        self.depth_head = nn.ConvTranspose2d(WIDTH, 1, PATCH, stride=PATCH)
        self.pose_head = nn.Linear(WIDTH, 7)

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        batch, frames = images.shape[:2]
        patches = self.embed(2 * images.flatten(0, 1) - 1)
        rows, columns = patches.shape[-2:]
        positions = self.positions(rows, columns, images.device)
        tokens = self.within_frame(patches.flatten(2).transpose(1, 2), positions)
        tokens = self.across_frames(tokens.reshape(batch, -1, WIDTH), positions.repeat(frames, 1))
        tokens = tokens.reshape(batch * frames, rows, columns, WIDTH)
        depth = nn.functional.softplus(self.depth_head(tokens.permute(0, 3, 1, 2)))
        pose = self.pose_head(tokens.mean(dim=(1, 2)))
        return {"depth": depth.reshape(batch, frames, *depth.shape[-2:]), "pose": pose.reshape(batch, frames, 7)}


def create() -> tuple[nn.Module, dict[str, Any]]:
    """Make the model and its example arguments."""
    return MultiView(), {"images": pictures(3, 24)[None, ..., :16, :].contiguous()}
